"""How many mistakes a Perceptron can make."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .. import _models
from .._backend import hardware, loops, programs
from .._backend.derivatives import without_derivative
from .._backend.hardware import Hardware
from .._backend.numerics import tiny
from .._backend.placement import placed
from .._backend.pytrees import public_pytree
from .._checks import arguments, faults
from .._checks.faults import Fault
from .._checks.status import HasStatus, Status
from .._matrices.kernels import LINEAR
from .._svm import fits
from .._svm.plan import arrange
from ._comparator import Measures, measure, outward, summing_error

_PATH_POINTS = 20
_REFINEMENTS = 10


def _measure(X: Any, y: Any, u: Any, bias: bool, where: Any) -> Measures:
    X, y = arguments.examples(X, y)
    if getattr(u, "bias", False) and not arguments.flag(bias, "bias"):
        faults.raise_for(Fault.UNEXPECTED_BIAS)
    return measure(
        X,
        y,
        _models.given(u, X, using="last"),
        arguments.mask(where, len(y)),
        arguments.flag(bias, "bias"),
        hardware.current(),
    )


@placed
def novikoff(X: ArrayLike, y: ArrayLike, u: Any, *, bias: bool = False, where: ArrayLike | None = None) -> jax.Array:
    """The most updates that either Perceptron makes, in any order and any number of epochs: ‖u‖² L².

    Here u is scaled so that min y u·x = 1, and the bound is infinite unless u separates. The source is
    Novikoff, "On convergence proofs on perceptrons", 1962.

    >>> import jax.numpy as jnp, jaxmargin as jm
    >>> int(jm.bounds.novikoff(3 * jnp.eye(3), jnp.ones(3), jnp.ones(3)))
    3

    Args:
        X: The rows.
        y: Labels, -1 or +1.
        u: A fit with any kernel, a vector w, or a pair (w, b).
        bias: Whether the Perceptron being bounded has a bias, which is a constant feature 1. If it has none,
            u must have none.
        where: A mask of the rows to use.
    """
    measures = _measure(X, y, u, bias, where)
    return faults.conclude(_novikoff(measures), measures.fault)


@programs.jit()
def _novikoff(measures: Measures) -> jax.Array:
    least = jnp.min(measures.margins)
    bound = jnp.where(least > 0, measures.squared_norm / least * measures.squared_radius / least, jnp.inf)
    return faults.spoil(outward(bound), measures.fault > 0)


def _hinge_terms(measures: Measures, counts: Any, scale: Any = 1) -> tuple[jax.Array, jax.Array]:
    """a² and H, for u times `scale`."""
    loss = jnp.sum(counts * jnp.maximum(1 - scale * measures.margins, 0))
    return scale**2 * measures.squared_norm * measures.squared_radius, loss * (
        1 + summing_error(measures.margins.size, loss)
    )


def _hinge_formula(squared_a: jax.Array, loss: jax.Array, tight: bool) -> jax.Array:
    if tight:
        return squared_a / 2 + jnp.sqrt(squared_a) / 2 * jnp.sqrt(squared_a + 4 * loss) + loss
    return squared_a + jnp.sqrt(squared_a) * jnp.sqrt(loss) + loss


@placed
def hinge(
    X: ArrayLike,
    y: ArrayLike,
    u: Any,
    counts: ArrayLike,
    *,
    bias: bool = False,
    tight: bool = False,
    where: ArrayLike | None = None,
) -> jax.Array:
    """A bound on the mistakes of one run that started at w = 0, on any data: a² + a√H + H.

    Here a = ‖u‖ L, and H is the hinge loss of u, unscaled, summed over the run's mistakes. `counts` is the
    run's mistakes per row, from `record=True`. With `tight`, the bound is a²/2 + (a/2)√(a² + 4H) + H, which is
    never larger. The other arguments are those of `novikoff`. The source is Mohri, Rostamizadeh and Talwalkar,
    Foundations of Machine Learning, chapter 8.

    >>> import jaxmargin as jm
    >>> X, y = [[1.0], [2.0], [-1.0]], [1, -1, -1]
    >>> run = jm.online_perceptron(X, y, record=True)
    >>> print(run.mistakes, f"{jm.bounds.hinge(X, y, [0.5], run.counts):.2f}")
    3 5.73
    """
    measures = _measure(X, y, u, bias, where)
    counts = arguments.array(counts, "counts")
    counts = arguments.vector(counts, "counts", measures.margins.shape[0], counts.dtype)
    return faults.conclude(*_hinge(measures, counts, arguments.flag(tight, "tight")))


@programs.jit("tight")
def _hinge(measures: Measures, counts: jax.Array, tight: bool) -> tuple[jax.Array, jax.Array]:
    counts = jnp.where(measures.margins == jnp.inf, 0, counts)
    spoiled = jnp.issubdtype(counts.dtype, jnp.integer) and jnp.any(counts == jnp.iinfo(counts.dtype).max)
    fault = jnp.where(
        measures.fault > 0, measures.fault, faults.first({Fault.COUNTS: faults.bad_weights(counts) | spoiled})
    )
    bound = _hinge_formula(*_hinge_terms(measures, counts.astype(measures.margins.dtype)), tight)
    return faults.spoil(outward(bound), fault > 0), fault


@public_pytree
@dataclasses.dataclass(frozen=True)
class BestHinge(HasStatus):
    """The least hinge bound that was found, and the u = (w, b) that gives it."""

    bound: jax.Array
    w: jax.Array
    b: jax.Array
    status: jax.Array


@placed
def best_hinge(
    X: ArrayLike,
    y: ArrayLike,
    *,
    epochs: ArrayLike = 1,
    bias: bool = False,
    tight: bool = False,
    where: ArrayLike | None = None,
) -> BestHinge:
    """The least hinge bound that holds for every order of `epochs` passes, before any run.

    It is `hinge` with H summed over all rounds, minimised over u. The best u lies on the regularisation path
    of the SVM without a bias, so this searches that path. The bound holds however well the search went.

    >>> import jaxmargin as jm
    >>> print(f"{jm.bounds.best_hinge([[1.0], [-1.0]] * 50, [1, -1] * 50).bound:.1f}")
    1.0
    """
    X, y = arguments.examples(X, y)
    options = arguments.flag(bias, "bias"), arguments.flag(tight, "tight"), hardware.current()
    given = X, y, arguments.mask(where, len(y)), arguments.count(epochs, "epochs")
    message = "best_hinge cannot be differentiated. Hold its w and b fixed, and differentiate hinge at them."
    return faults.conclude(*without_derivative(message, lambda *given: _best_hinge(*given, *options), *given))


@programs.jit("bias", "tight", "hardware")
def _best_hinge(
    X: jax.Array, y: jax.Array, used: jax.Array, epochs: jax.Array, bias: bool, tight: bool, hardware: Hardware
) -> tuple[BestHinge, jax.Array]:
    Z = jnp.concatenate([X, jnp.ones_like(y)[:, None]], axis=1) if bias else X
    passes, rows = epochs.astype(X.dtype), jnp.sum(used).astype(X.dtype)

    def measured(u: jax.Array) -> Measures:
        return measure(Z, y, _models.Separator(LINEAR, u, jnp.zeros_like(rows)), used, False, hardware)

    origin = measured(jnp.zeros(Z.shape[1], X.dtype))
    unit = 1 / jnp.maximum(origin.squared_radius, tiny(X) ** 0.5)
    # A solver leaves margins a little short of 1, and √H magnifies that: a slight stretch does better.
    stretches = 1 + jnp.asarray([0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3], X.dtype)

    def visit(index: jax.Array, carry: Any) -> Any:
        alpha, best = carry
        # The bound is concave in (a², H), so it can have several local minima: scan the path first. Then the
        # SVM whose C matches the slopes at the best point so far can only lower it.
        along = index.astype(X.dtype) / (_PATH_POINTS - 1)
        slopes = jax.grad(_hinge_formula, argnums=(0, 1))(best[2] + 1e-6, best[3] + 1e-6, tight)
        C = (
            unit
            * passes
            * jnp.where(along <= 1, rows**along / (rows * passes) ** (1 - along), slopes[1] / slopes[0] / 2)
        )
        arranged = arrange(
            Z, y, C=C, kernel=LINEAR, weights=used, tol=1e-4, solver="auto", init=alpha, max_steps=None, bias=False,
            hard=False, memory=None,
        )  # fmt: skip
        fit = fits.fit(*arranged)[0]
        assert fit.w is not None
        terms = jax.vmap(functools.partial(_hinge_terms, measured(fit.w), passes))(stretches)
        bounds = _hinge_formula(*terms, tight)
        pick = jnp.argmin(bounds)
        found = bounds[pick], stretches[pick] * fit.w, terms[0][pick], terms[1][pick]
        return fit.iterate, loops.select(found[0] < best[0], found, best)

    nothing = passes * rows, jnp.zeros(Z.shape[1], X.dtype), jnp.zeros_like(rows), passes * rows
    _, (bound, u, _, _) = loops.fori_loop(_PATH_POINTS + _REFINEMENTS, visit, (jnp.zeros_like(y), nothing))
    fault = jnp.where(origin.fault > 0, origin.fault, faults.first({Fault.LIMIT: epochs < 1}))
    w, b = (u[:-1], u[-1]) if bias else (u, jnp.zeros_like(bound))
    status = jnp.where(fault > 0, jnp.int32(Status.INVALID_INPUT), jnp.int32(Status.CONVERGED))
    return BestHinge(*faults.spoil((outward(bound), w, b), fault > 0), status), fault
