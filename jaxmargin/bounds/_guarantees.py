"""What a margin says about new data. The source is Mohri, Rostamizadeh and Talwalkar, Foundations of Machine
Learning, chapter 5."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .. import _models
from .._backend import hardware, meshes, programs
from .._backend.placement import placed
from .._checks import arguments, faults
from .._checks.faults import Fault
from .._checks.status import Status
from .._svm.result import SVMResult
from ._comparator import Measures, measure, outward, summing_error


def leave_one_out(fit: SVMResult) -> jax.Array:
    """A bound on the leave-one-out error of an SVM: support vectors / rows.

    Only the loss of a support vector can change the model. When none is free, the two rows that pin the bias
    can too, and they are counted. A fit that did not converge gives 1, and an invalid one NaN. An indefinite kernel
    is refused.

    For independent rows, and a kernel and C fixed beforehand, its expectation bounds the expected error of a fit on
    one row fewer. It promises nothing about the error of this one fit.

    >>> import jaxmargin as jm
    >>> fit = jm.max_margin([[0.0], [1.0], [3.0], [4.0]], [-1, -1, 1, 1])
    >>> print(f"{jm.bounds.leave_one_out(fit):.2f}")
    0.50
    """
    if not isinstance(fit, SVMResult):
        raise TypeError(f"fit must be the result of svm or max_margin, not {type(fit).__name__}.")
    if fit.problem not in ("svm", "multiclass_svm"):
        raise ValueError(f"leave_one_out does not hold for a fit of {fit.problem}.")
    return faults.conclude(*_leave_one_out(meshes.whole(fit)))


@programs.jit()
def _leave_one_out(fit: SVMResult) -> tuple[jax.Array, jax.Array]:
    # With several KKT points, leaving out any row can lead to another.
    indefinite = fit.indefinite
    pins = jnp.where(fit.bias & ~jnp.any(fit.free, axis=-1), 2, 0)
    share = (jnp.sum(fit.support, axis=-1) + pins).astype(fit.b.dtype) / fit.n_rows.astype(fit.b.dtype)
    bound = jnp.where(fit.ok, jnp.minimum(outward(share), 1), 1)
    invalid = indefinite | (fit.status == int(Status.INVALID_INPUT))
    return faults.spoil(bound, invalid), faults.first({Fault.INDEFINITE: jnp.any(indefinite)})


@placed
def generalization(
    fit: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    delta: ArrayLike = 0.05,
    radius: ArrayLike | None = None,
    rho: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """A bound on the error on new data that holds with probability 1 - `delta` over the n training rows:

        ρ-margin loss + 4r / (ρ√n) + √(log log₂(2r / ρ) / n) + √(log(2 / δ) / 2n).

    It holds for all ρ ≤ r at once, so ρ may be chosen after the fit. A value above 1 says nothing. The rows
    must be drawn independently from the distribution of the new data, and the kernel be fixed before they are seen.

    >>> import jax.numpy as jnp, jaxmargin as jm
    >>> y = jnp.tile(jnp.array([-1.0, 1.0]), 5000)
    >>> fit = jm.max_margin(y[:, None], y, bias=False)
    >>> print(f"{jm.bounds.generalization(fit, y[:, None], y, radius=1.0):.3f}")
    0.054

    Args:
        fit: A fit with any kernel, whose model is the one that `decision` uses; a vector w; or a pair (w, b). A
            bias counts as a constant feature 1.
        X: The training rows.
        y: Their labels.
        delta: The probability that the bound fails.
        radius: A bound on ‖x‖ for the whole distribution, known beforehand. Without it, r is the radius of the
            sample, and with m = n - 1 the bound is
            (n / m) loss + 4r / (ρ√m) + √(log log₂(2r / ρ) / m) + √(log(4 / δ) / 2m) + log(2 / δ) / n.
        rho: The margin at which to measure the loss. By default, the best of the fit's own and a fine grid.
        where: A mask of the rows to use.
    """
    if getattr(fit, "problem", "svm") in ("svr", "nu_svr", "one_class_svm"):
        raise ValueError(f"generalization is for a classifier, not for a fit of {fit.problem}.")
    X, y = arguments.examples(X, y)
    used, u = arguments.mask(where, len(y)), _models.given(fit, X, "fit")
    measures = measure(X, y, u, used, getattr(fit, "bias", None), hardware.current())
    numbers = {"delta": delta, "radius": radius, "rho": rho}
    given = {name: None if value is None else arguments.scalar(value, name, X.dtype) for name, value in numbers.items()}
    return faults.conclude(*_generalization(measures, used, getattr(fit, "bias", u.b != 0), **given))


@programs.jit()
def _generalization(
    measures: Measures, used: jax.Array, bias: Any, delta: jax.Array, radius: Any, rho: Any
) -> tuple[jax.Array, jax.Array]:
    n, r = jnp.sum(used).astype(delta.dtype), jnp.sqrt(measures.squared_radius)
    found = {Fault.CONFIDENCE: ~((delta > 0) & (delta < 1))}
    if radius is None:
        # Given the longest row, the others are a sample from within its ball, outside which little mass lies.
        rows, n = n, jnp.maximum(n - 1, 1)
        confidence = jnp.sqrt(jnp.log(4 / delta) / (2 * n)) + jnp.log(2 / delta) / rows
    else:
        known = jnp.sqrt(radius**2 + jnp.where(bias, 1, 0))
        found[Fault.RADIUS] = ~(jnp.isfinite(radius) & (radius >= 0) & (known * (1 + 1e-4) >= r))
        r, confidence = jnp.maximum(r, known), jnp.sqrt(jnp.log(2 / delta) / (2 * n))
    norm = jnp.sqrt(measures.squared_norm)
    distances = jnp.where(used, jnp.where(norm > 0, measures.margins / norm, 0), jnp.inf)
    if rho is None:
        # Below r / √n the second term alone exceeds 4.
        grid = r * n ** -jnp.linspace(0, 0.5, 126, dtype=n.dtype)
        candidates = jnp.append(grid, jnp.clip(jnp.stack([1 / norm, jnp.min(distances)]), grid[-1], r))
    else:
        found[Fault.RHO], candidates = ~((rho > 0) & (rho <= r)), rho[None]

    def bound(rho: jax.Array) -> jax.Array:
        loss = jnp.sum(jnp.clip(1 - distances / rho, 0, 1)) / n * (1 + summing_error(used.size, n))
        return loss + 4 * r / (rho * jnp.sqrt(n)) + jnp.sqrt(jnp.log(jnp.maximum(jnp.log2(2 * r / rho), 1)) / n)

    fault = jnp.where(measures.fault > 0, measures.fault, faults.first(found))
    best = jnp.where(r > 0, jnp.min(jax.lax.map(bound, candidates)), 1)
    return faults.spoil(outward(best + confidence), fault > 0), fault
