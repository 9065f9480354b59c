"""A small dense problem whose rows each sum to zero, solved by moving the best pair of one row at a time.

Finding the best row would cost a pass over all the variables, so the rows are swept, in a new order each time.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import indexing
from .._backend.hardware import Hardware
from .pair_steps import Subproblem, best_of, by_indexing, curvature_of, exchange

_SWEEPS = 128


class _Sweeping(NamedTuple):
    coef: jax.Array
    # Indexed by column, so that a move changes two lines of it.
    residual: jax.Array
    sweep: jax.Array
    visit: jax.Array
    last_busy_sweep: jax.Array
    # The row to visit, its coef and its residual.
    next: tuple[jax.Array, ...] = ()


def solve(sub: Subproblem, hardware: Hardware) -> jax.Array:
    """`sub.block` has a line for each row, and the vectors an entry for each variable."""
    rows = len(sub.block)
    per_row = len(sub.coef) // rows
    size = 1 << (per_row - 1).bit_length()
    coef, residual, lower, upper = (
        jnp.pad(part.reshape(rows, per_row), ((0, 0), (0, size - per_row)))
        for part in (sub.coef, sub.residual, sub.lower, sub.upper)
    )
    access, curvatures = by_indexing(size, sub.block, hardware), curvature_of(2 * sub.diagonal[::per_row], 0)

    def arriving(now: _Sweeping) -> _Sweeping:
        # An odd stride reaches every row, since their number is a power of two.
        row = (now.visit * (2 * 40503 * now.sweep + 1) + now.sweep) & (rows - 1)
        # Read after the last visit's writes. Before this one's, XLA would copy the arrays to keep them apart.
        residual = lax.dynamic_index_in_dim(now.residual, row, 1, keepdims=False, allow_negative_indices=False)
        return now._replace(next=(row, indexing.at(now.coef, row), residual))

    def visit(now: _Sweeping) -> _Sweeping:
        row, coef, residual = now.next
        low, high, curvature = access.entries(row, lower, upper, curvatures)
        (i, can_rise), (j, can_fall) = best_of(residual, coef < high, access), best_of(-residual, coef > low, access)
        (residual_i, *rising), (residual_j, *falling) = (
            access.entries(i, residual, coef, high),
            access.entries(j, residual, coef, low),
        )
        moving = can_rise & can_fall & (residual_i - residual_j > sub.target)
        length, new_i, new_j = exchange(jnp.where(moving, (residual_i - residual_j) / curvature, 0), *rising, *falling)
        coef = jnp.where(access.positions == i, new_i, jnp.where(access.positions == j, new_j, coef))
        change = length * access.row(row)
        residuals = indexing.put(now.residual, i, indexing.at(now.residual, i) - change)
        residuals = indexing.put(residuals, j, indexing.at(residuals, j) + change)
        last = now.visit == rows - 1
        after = _Sweeping(
            indexing.put(now.coef, row, coef),
            residuals,
            now.sweep + last.astype(jnp.int32),
            jnp.where(last, 0, now.visit + 1),
            jnp.where(moving, now.sweep, now.last_busy_sweep),
        )
        return arriving(after)

    def unsettled(now: _Sweeping) -> jax.Array:
        return (now.sweep <= now.last_busy_sweep + 1) & (now.sweep <= _SWEEPS)

    start = _Sweeping(coef, residual.T, jnp.int32(1), jnp.int32(0), jnp.int32(0))
    return hardware.tight_loop(unsettled, visit, arriving(start)).coef[:, :per_row].ravel()
