"""The vector u that a bound compares with, measured on the data with room for rounding error."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import indexing, loops, programs
from .._backend.hardware import Hardware
from .._backend.numerics import epsilon, matmul, tiny
from .._checks import faults
from .._checks.faults import Fault
from .._geometry import squared_radius
from .._matrices.rows import DenseRows
from .._models import Separator


class Measures(NamedTuple):
    """Each errs on the side that makes a bound larger. A bias counts as a constant feature 1."""

    # y (u·x + b), or with many classes the own score less the best other. It is infinite for the rows left out.
    margins: jax.Array
    squared_norm: jax.Array
    # With many classes it is doubled, since an update moves two lines.
    squared_radius: jax.Array
    fault: jax.Array


def outward(bound: jax.Array) -> jax.Array:
    """Cover the rounding of the few operations that combine the measures."""
    return bound * (1 + 8 * epsilon(bound))


def summing_error(terms: int, like: jax.Array) -> float:
    """A relative error that a sum of so many terms does not reach: their errors add like a random walk."""
    return (2 + terms**0.5) * epsilon(like)


@programs.jit("bias", "hardware")
def measure(X: jax.Array, y: jax.Array, u: Separator, used: jax.Array, bias: Any, hardware: Hardware) -> Measures:
    """`bias` is None to take it from whether u has one."""
    vector, b = jnp.where(u.absent, 0, u.vector), jnp.where(u.absent, 0, u.b)
    rows, u = DenseRows(X), u._replace(vector=vector)
    radius, fault = squared_radius(rows, u.kernel, used)
    scores, slack = u.sums(rows, rows, hardware), summing_error(X.shape[1], X)
    offset = jnp.broadcast_to(b, scores.shape)
    if u.kernel.explicit:
        norm = jnp.sum(vector**2) * (1 + summing_error(vector.size, X))
        errors = slack * (_absolute_products(X, vector, hardware) + jnp.abs(offset))
    else:
        support, roots = u.support, jnp.sqrt(jnp.abs(u.kernel.diagonal(rows)))
        roots, read = (lax.expand_dims(part, range(1, vector.ndim)) for part in (roots, support))
        # No kernel value exceeds the product of its two roots, and the errors of the terms are independent.
        spread = jnp.linalg.norm(jnp.where(read, vector * roots, 0))
        errors = (
            4 * slack * (spread * roots * u.kernel.magnification(rows, support) + jnp.abs(scores) + jnp.abs(offset))
        )
        norm = jnp.sum(jnp.where(read, vector * scores + jnp.abs(vector) * errors, 0))
    if vector.ndim == 1:
        margins, labels = y * (scores + b) - errors, {Fault.LABELS: faults.bad_labels(y, used)}
    else:
        own = y[:, None] == jnp.arange(vector.shape[1], dtype=y.dtype)[None, :]
        lowest, highest = scores + offset - errors, scores + offset + errors
        margins = jnp.sum(jnp.where(own, lowest, 0), axis=1) - jnp.max(jnp.where(own, -jnp.inf, highest), axis=1)
        labels = {Fault.CLASS_LABELS: jnp.any(used & faults.wrong_classes(y, vector.shape[1]))}
    found = {
        **labels,
        Fault.SEPARATOR: faults.not_finite((vector, b)),
        Fault.UNEXPECTED_BIAS: (bias is False) & jnp.any(b != 0),
        Fault.INDEFINITE: u.kernel.known_indefinite() | u.indefinite,
    }
    if not u.kernel.takes_features:
        found[Fault.FEATURES] = jnp.any(used & indexing.nonzero_lines(~jnp.isfinite(scores)))
    constant = jnp.any(b != 0) if bias is None else bias
    return Measures(
        margins=jnp.where(used, margins, jnp.inf),
        # The least terms stand for squares that underflowed.
        squared_norm=norm + jnp.sum(b**2) + (jnp.sum(vector != 0) + jnp.sum(b != 0)).astype(X.dtype) * tiny(X),
        squared_radius=vector.ndim * (radius * (1 + slack) + X.shape[1] * tiny(X) + jnp.where(constant, 1, 0)),
        fault=jnp.where(fault > 0, fault, faults.first(found)),
    )


def _absolute_products(X: jax.Array, w: jax.Array, hardware: Hardware) -> jax.Array:
    """`|X| @ |w|`, a block of rows at a time, which keeps it one product for all lanes without a copy of X."""
    X, w = lax.stop_gradient((X, jnp.abs(w)))
    size = max(1, min(X.shape[0], hardware.tile_bytes // 8 // X[0].nbytes))

    def add_block(index: jax.Array, sums: jax.Array) -> jax.Array:
        # The last block slides back to fit.
        return indexing.put_tile(sums, index, matmul(jnp.abs(indexing.tile(X, index, size)), w))

    return loops.fori_loop(indexing.tiles_in(X.shape[0], size), add_block, jnp.zeros((len(X), *w.shape[1:]), X.dtype))
