"""Margins and radii."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from . import _models
from ._backend import hardware, programs
from ._backend.hardware import Hardware
from ._backend.placement import placed
from ._checks import arguments, faults
from ._checks.faults import Fault
from ._matrices import kernels
from ._matrices.kernels import LINEAR, BaseKernel
from ._matrices.rows import DenseRows, Rows
from ._models import Separator


def _checked(X: Any, y: Any, w: Any, b: Any, where: Any) -> tuple[Any, ...]:
    X, y = arguments.examples(X, y)
    if b is not None and isinstance(w, _models.Fit):
        raise TypeError("A fit has its own b. Pass either a fit, or w and b.")
    model = _models.given(w if b is None else (w, b), X, "w")
    return DenseRows(X), y, model, arguments.mask(where, X.shape[0]), hardware.current()


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _per_row(function: Callable[..., jax.Array], X: Rows, kernel: BaseKernel, *parameters: Any) -> jax.Array:
    """`function(X, kernel, *parameters)`. Its derivative alone pays for a copy of X without the broken rows."""
    return function(X, kernel, *parameters)


@_per_row.defjvp
def _per_row_jvp(function: Callable[..., jax.Array], primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    finite = primals[0].finite()

    def on_finite_rows(X: Rows, kernel: BaseKernel, *parameters: Any) -> jax.Array:
        return function(kernel.keep_rows(X, finite), kernel, *parameters)

    return _per_row(function, *primals), jax.jvp(on_finite_rows, primals, tangents)[1]


def _signed_scores(X: Rows, y: jax.Array, model: Separator, used: jax.Array, hardware: Hardware) -> tuple[Any, ...]:
    """y (w·x + b), infinite for the rows left out; ‖w‖; and the fault."""
    if model.kernel.explicit:
        sums = _per_row(lambda X, _, w: X.times(w), X, LINEAR, model.vector)
        finite = X.finite_given(sums)
        # Scaled first, so that the squares neither overflow nor vanish.
        size = lax.stop_gradient(jnp.max(jnp.abs(model.vector)))
        length = jnp.where(size > 0, size * jnp.linalg.norm(jnp.where(size > 0, model.vector / size, 1)), 0)
    else:
        sums = model.sums(X, model.kernel.keep_rows(X, used | model.support), hardware)
        finite, length = jnp.isfinite(sums), jnp.sqrt(jnp.sum(jnp.where(model.support, model.vector * sums, 0)))
    scores = jnp.where(used, y, 0) * (jnp.where(used, sums, 0) + model.b)
    found = {
        Fault.NO_ROWS: ~jnp.any(used),
        Fault.LABELS: faults.bad_labels(y, used),
        Fault.FEATURES: jnp.any(used & ~finite) & ~faults.not_finite(model.vector),
        Fault.SEPARATOR: faults.not_finite((model.vector, model.b)),
        Fault.NO_SEPARATOR: model.absent,
        Fault.INDEFINITE: model.kernel.known_indefinite() | model.indefinite,
    }
    fault = faults.first(found)
    return faults.spoil(jnp.where(used, scores, jnp.inf), fault > 0), length, fault


@programs.jit("hardware", "least")
def _distances(X: Rows, y: Any, model: Separator, used: Any, hardware: Hardware, least: bool) -> tuple[Any, Any]:
    scores, length, fault = _signed_scores(X, y, model, used, hardware)
    finite = jnp.isfinite(scores) & (scores != 0)
    distances = jnp.where(finite, jnp.where(finite, scores, 0) / length, scores)
    return faults.spoil(jnp.min(distances), fault > 0) if least else distances, fault


@programs.jit("hardware")
def _canonical(X: Rows, y: Any, model: Separator, used: Any, hardware: Hardware) -> tuple[Any, Any]:
    scores, _, fault = _signed_scores(X, y, model, used, hardware)
    least = jnp.min(scores)
    fault = jnp.where((fault == 0) & ~(least > 0), jnp.int32(Fault.NO_SEPARATION), fault)
    return faults.spoil((model.vector / least, model.b / least), fault > 0), fault


@placed
def margins(
    X: ArrayLike, y: ArrayLike, w: Any, b: ArrayLike | None = None, *, where: ArrayLike | None = None
) -> jax.Array:
    """The signed distance y (w·x + b) / ‖w‖ of each row from the hyperplane.

    A row on the hyperplane has distance 0, even if w = 0. A row left out by `where` has +inf.

    `w` may be a pair (w, b), or a fit, whose model is the one that `decision` uses. With a kernel, `X` must be the
    rows that it was fitted on, and the distances are those in the kernel's space.

    >>> import jaxmargin as jm
    >>> print(jm.margins([[3.0, 0.0], [1.0, 5.0]], [1, -1], [2.0, 0.0]))
    [ 3. -1.]
    """
    return faults.conclude(*_distances(*_checked(X, y, w, b, where), least=False))


@placed
def margin(
    X: ArrayLike, y: ArrayLike, w: Any, b: ArrayLike | None = None, *, where: ArrayLike | None = None
) -> jax.Array:
    """The least of `margins`: positive only if (w, b) separates the rows.

    >>> import jaxmargin as jm
    >>> print(jm.margin([[3.0], [-1.0]], [1, -1], [2.0]))
    1.0
    """
    return faults.conclude(*_distances(*_checked(X, y, w, b, where), least=True))


@placed
def canonical(
    X: ArrayLike, y: ArrayLike, w: Any, b: ArrayLike | None = None, *, where: ArrayLike | None = None
) -> tuple[jax.Array, jax.Array]:
    """(w, b) rescaled so that min y (w·x + b) = 1, after which the margin is 1 / ‖w‖. It must separate.

    For a fit with a kernel, it gives (coef, b).

    >>> import jaxmargin as jm
    >>> print(*jm.canonical([[4.0], [-2.0]], [1, -1], [3.0]))
    [0.5] 0.0
    """
    return faults.conclude(*_canonical(*_checked(X, y, w, b, where)))


@programs.jit()
def squared_radius(X: Rows, kernel: BaseKernel, used: jax.Array) -> tuple[jax.Array, jax.Array]:
    diagonal, finite = _per_row(lambda X, kernel: kernel.diagonal(X), X, kernel), kernel.finite_rows(X)
    fault = faults.first(
        {
            Fault.NO_ROWS: ~jnp.any(used),
            Fault.FEATURES: jnp.any(used & ~finite),
            Fault.KERNEL: kernel.invalid(),
            Fault.OVERFLOW: jnp.any(used & ~jnp.isfinite(diagonal)),
        }
    )
    return faults.spoil(jnp.max(jnp.where(used, diagonal, 0)), fault > 0), fault


@placed
def radius(X: ArrayLike, kernel: BaseKernel | _models.Fit = LINEAR, *, where: ArrayLike | None = None) -> jax.Array:
    """L = max ‖x‖, or with a kernel or a fit that has one, max √K(x, x).

    >>> import jaxmargin as jm
    >>> print(jm.radius([[3.0, 4.0], [1.0, 0.0]]))
    5.0
    """
    rows = arguments.matrix(X)
    kernel = kernels.checked(kernel.kernel if isinstance(kernel, _models.Fit) else kernel, rows)
    squared, fault = squared_radius(DenseRows(rows), kernel, arguments.mask(where, rows.shape[0]))
    return faults.conclude(jnp.sqrt(squared), fault)
