"""The vector u that a bound compares with, measured on the data with room for rounding error."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._core import arguments, faults, features, kernels, loops, programs
from .._core.expansion import expand
from .._core.faults import Fault
from .._core.kernels import BaseKernel, Linear, Precomputed
from .._core.numerics import epsilon, matmul, tiny
from .._core.status import Status
from .._core.tuning import Tuning
from .._decision import Fit, model_of
from .._geometry import squared_radius
from .._svm.result import SVMResult


class Comparator(NamedTuple):
    kernel: BaseKernel
    # w for the linear kernel, otherwise coef.
    weights: Any
    b: Any
    # Whether it stands for "there is no separator".
    absent: Any
    # Whether its fit found the kernel indefinite.
    indefinite: Any = False


class Measures(NamedTuple):
    """Each errs on the side that makes a bound larger. A bias counts as a constant feature 1."""

    # y (u·x + b), infinite for the rows left out.
    margins: jax.Array
    squared_norm: jax.Array
    squared_radius: jax.Array
    fault: jax.Array


def comparator(u: Any, X: Any, using: str | None = "last") -> Comparator:
    """From a fit, a vector w or a pair (w, b)."""
    weights: Any
    b: Any
    absent: Any
    indefinite: Any = False
    if isinstance(u, Fit):
        kernel, (weights, b) = u.kernel, model_of(u, using)
        absent = u.status == int(Status.NOT_SEPARABLE)
        if isinstance(u, SVMResult):
            indefinite = u.indefinite
    else:
        paired = isinstance(u, tuple | list) and len(u) == 2 and arguments.array(u[0], "w").ndim == 1
        kernel, (weights, b), absent = Linear(), u if paired else (u, 0), False
    length, per = (X.shape[1], "feature") if isinstance(kernel, Linear) else (X.shape[0], "row")
    weights = arguments.vector(weights, "u", length, X.dtype, per)
    return Comparator(kernels.checked(kernel, X), weights, arguments.scalar(b, "b", X.dtype), absent, indefinite)


def outward(bound: jax.Array) -> jax.Array:
    """Cover the rounding of the few operations that combine the measures."""
    return bound * (1 + 8 * epsilon(bound))


def summing_error(terms: int, like: jax.Array) -> float:
    """A relative error that a sum of so many terms does not reach: their errors add like a random walk."""
    return (2 + terms**0.5) * epsilon(like)


@programs.jit("bias", "tuning")
def measure(X: jax.Array, y: jax.Array, u: Comparator, used: jax.Array, bias: Any, tuning: Tuning) -> Measures:
    """`bias` is None to take it from whether u has one."""
    weights, b = jnp.where(u.absent, 0, u.weights), jnp.where(u.absent, 0, u.b)
    radius, fault = squared_radius(X, u.kernel, used)
    slack = summing_error(X.shape[1], X)
    if isinstance(u.kernel, Linear):
        scores, norm = matmul(X, weights), jnp.sum(weights**2) * (1 + slack)
        errors = slack * (_absolute_products(X, weights, tuning) + jnp.abs(b))
    else:
        support = weights != 0
        scores = expand(u.kernel, X, weights, X, tuning, support)
        roots = jnp.sqrt(jnp.abs(u.kernel.diagonal(X)))
        # No kernel value exceeds the product of its two roots, and the errors of the terms are independent.
        spread = jnp.linalg.norm(jnp.where(support, weights * roots, 0))
        errors = 4 * slack * (spread * roots * _magnification(u.kernel, X, support) + jnp.abs(scores) + jnp.abs(b))
        norm = jnp.sum(jnp.where(support, weights * scores + jnp.abs(weights) * errors, 0))
    found = {
        Fault.LABELS: faults.bad_labels(y, used),
        Fault.SEPARATOR: faults.not_finite((weights, b)),
        Fault.UNEXPECTED_BIAS: (bias is False) & (b != 0),
        Fault.INDEFINITE: u.kernel.known_indefinite() | u.indefinite,
    }
    if isinstance(u.kernel, Precomputed):
        found[Fault.FEATURES] = jnp.any(used & ~jnp.isfinite(scores))
    constant = (b != 0) if bias is None else bias
    return Measures(
        margins=jnp.where(used, y * (scores + b) - errors, jnp.inf),
        # The least terms stand for squares that underflowed.
        squared_norm=norm
        + b**2
        + jnp.sum(weights != 0).astype(X.dtype) * tiny(X)
        + jnp.where(b != 0, tiny(X), 0).astype(X.dtype),
        squared_radius=radius * (1 + slack) + X.shape[1] * tiny(X) + jnp.where(constant, 1, 0),
        fault=jnp.where(fault > 0, fault, faults.first(found)),
    )


def _absolute_products(X: jax.Array, w: jax.Array, tuning: Tuning) -> jax.Array:
    """`|X| @ |w|`, a block of rows at a time, which keeps it one product for all lanes without a copy of X."""
    X, w = lax.stop_gradient((X, jnp.abs(w)))
    size = max(1, min(X.shape[0], tuning.tile_bytes // 8 // X[0].nbytes))

    def add_block(index: jax.Array, sums: jax.Array) -> jax.Array:
        # The last block slides back to fit.
        return lax.dynamic_update_slice(sums, matmul(jnp.abs(loops.tile(X, index, size)), w), (index * size,))

    return loops.fori_loop(loops.tiles_in(X.shape[0], size), add_block, jnp.zeros(X.shape[0], X.dtype))


def _magnification(kernel: BaseKernel, X: jax.Array, support: jax.Array) -> Any:
    """How much more than a plain product the kernel's values can be off."""
    if not isinstance(kernel, kernels.ProductKernel):
        return 1
    if not kernel.shift_invariant:
        return max(getattr(kernel, "degree", 1), 1)
    centred = features.keep_rows(X - features.centre_of(X, support)[None, :], support)
    norm = jnp.max(kernel.careful_norms(features.squared_norms(kernel.scaled(centred))))
    return jnp.maximum(kernel.sensitivity(jnp.ones_like(norm), norm, norm) / 2, 1)
