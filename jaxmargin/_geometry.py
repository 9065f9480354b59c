"""Margins and radii."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from ._core import arguments, faults, features, kernels, programs
from ._core.faults import Fault
from ._core.kernels import BaseKernel, Linear, Precomputed
from ._core.numerics import matmul

_LINEAR = Linear()


def _checked(X: Any, y: Any, w: Any, b: Any, where: Any) -> tuple[Any, ...]:
    X, y = arguments.examples(X, y)
    w = arguments.vector(w, "w", X.shape[1], X.dtype, per="feature")
    return X, y, w, arguments.scalar(b, "b", X.dtype), arguments.mask(where, X.shape[0])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _per_row(function: Callable[..., jax.Array], X: jax.Array, kernel: BaseKernel, *parameters: Any) -> jax.Array:
    """`function(X, kernel, *parameters)`. Its derivative alone pays for a copy of X without the broken rows."""
    return function(X, kernel, *parameters)


@_per_row.defjvp
def _per_row_jvp(function: Callable[..., jax.Array], primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    finite = features.finite_rows(primals[0])

    def on_finite_rows(X: jax.Array, kernel: BaseKernel, *parameters: Any) -> jax.Array:
        return function(kernel.keep_rows(X, finite), kernel, *parameters)

    return _per_row(function, *primals), jax.jvp(on_finite_rows, primals, tangents)[1]


@programs.jit()
def _signed_scores(X: jax.Array, y: jax.Array, w: jax.Array, b: jax.Array, used: jax.Array) -> tuple[jax.Array, ...]:
    """y (w·x + b), infinite for the rows left out; ‖w‖; and the fault."""
    products = _per_row(lambda X, _, w: matmul(X, w), X, _LINEAR, w)
    scores = jnp.where(used, y, 0) * (jnp.where(used, products, 0) + b)
    found = {
        Fault.NO_ROWS: ~jnp.any(used),
        Fault.LABELS: faults.bad_labels(y, used),
        Fault.FEATURES: jnp.any(used & ~features.finite_rows_given(X, products)),
        Fault.SEPARATOR: faults.not_finite((w, b)),
    }
    fault = faults.first(found)
    # Scaled first, so that the squares neither overflow nor vanish.
    size = lax.stop_gradient(jnp.max(jnp.abs(w)))
    length = jnp.where(size > 0, size * jnp.linalg.norm(jnp.where(size > 0, w / size, 1)), 0)
    return faults.spoil(jnp.where(used, scores, jnp.inf), fault > 0), length, fault


@programs.jit()
def _distances(*checked: jax.Array) -> tuple[jax.Array, jax.Array]:
    scores, length, fault = _signed_scores(*checked)
    finite = jnp.isfinite(scores) & (scores != 0)
    return jnp.where(finite, jnp.where(finite, scores, 0) / length, scores), fault


@programs.jit()
def _least_distance(*checked: jax.Array) -> tuple[jax.Array, jax.Array]:
    distances, fault = _distances(*checked)
    return faults.spoil(jnp.min(distances), fault > 0), fault


@programs.jit()
def _canonical(*checked: jax.Array) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
    scores, _, fault = _signed_scores(*checked)
    least, (w, b) = jnp.min(scores), checked[2:4]
    fault = jnp.where((fault == 0) & ~(least > 0), jnp.int32(Fault.NO_SEPARATION), fault)
    return faults.spoil((w / least, b / least), fault > 0), fault


def margins(X: ArrayLike, y: ArrayLike, w: ArrayLike, b: ArrayLike = 0, *, where: ArrayLike | None = None) -> jax.Array:
    """The signed distance y (w·x + b) / ‖w‖ of each row from the hyperplane.

    A row on the hyperplane has distance 0, even if w = 0. A row left out by `where` has +inf.

    >>> import jaxmargin as jm
    >>> print(jm.margins([[3.0, 0.0], [1.0, 5.0]], [1, -1], [2.0, 0.0]))
    [ 3. -1.]
    """
    return faults.conclude(*_distances(*_checked(X, y, w, b, where)))


def margin(X: ArrayLike, y: ArrayLike, w: ArrayLike, b: ArrayLike = 0, *, where: ArrayLike | None = None) -> jax.Array:
    """The least of `margins`: positive only if (w, b) separates the rows.

    >>> import jaxmargin as jm
    >>> print(jm.margin([[3.0], [-1.0]], [1, -1], [2.0]))
    1.0
    """
    return faults.conclude(*_least_distance(*_checked(X, y, w, b, where)))


def canonical(
    X: ArrayLike, y: ArrayLike, w: ArrayLike, b: ArrayLike = 0, *, where: ArrayLike | None = None
) -> tuple[jax.Array, jax.Array]:
    """(w, b) rescaled so that min y (w·x + b) = 1, after which the margin is 1 / ‖w‖. It must separate.

    >>> import jaxmargin as jm
    >>> print(*jm.canonical([[4.0], [-2.0]], [1, -1], [3.0]))
    [0.5] 0.0
    """
    return faults.conclude(*_canonical(*_checked(X, y, w, b, where)))


@programs.jit()
def squared_radius(X: jax.Array, kernel: BaseKernel, used: jax.Array) -> tuple[jax.Array, jax.Array]:
    if isinstance(kernel, Precomputed):
        diagonal = kernel.diagonal(X)
        finite = jnp.isfinite(diagonal)
    else:
        diagonal = _per_row(lambda X, kernel: kernel.diagonal(X), X, kernel)
        finite = features.finite_rows_given(X, features.squared_norms(X))
    fault = faults.first(
        {
            Fault.NO_ROWS: ~jnp.any(used),
            Fault.FEATURES: jnp.any(used & ~finite),
            Fault.KERNEL: kernel.invalid(),
            Fault.OVERFLOW: jnp.any(used & ~jnp.isfinite(diagonal)),
        }
    )
    return faults.spoil(jnp.max(jnp.where(used, diagonal, 0)), fault > 0), fault


def radius(X: ArrayLike, kernel: BaseKernel = _LINEAR, *, where: ArrayLike | None = None) -> jax.Array:
    """L = max ‖x‖, or with a kernel, max √K(x, x).

    >>> import jaxmargin as jm
    >>> print(jm.radius([[3.0, 4.0], [1.0, 0.0]]))
    5.0
    """
    rows = arguments.matrix(X)
    squared, fault = squared_radius(rows, kernels.checked(kernel, rows), arguments.mask(where, rows.shape[0]))
    return faults.conclude(jnp.sqrt(squared), fault)
