"""A small dense problem, solved by moving the best pair of variables at a time.

The pair is chosen with second-order information (Fan, Chen and Lin, JMLR 6, 2005). Without an equality, one
variable moves at a time, and with one for each sign they take turns. The step is written over `Access`, so that XLA and
Pallas run the same logic.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import indexing
from .._backend.hardware import Hardware
from .._backend.numerics import epsilon, tiny


class Subproblem(NamedTuple):
    """Its size is a power of two. `residual` is measured from the middle of its range, to keep its digits."""

    block: Any
    diagonal: Any
    coef: Any
    residual: Any
    lower: Any
    upper: Any
    target: Any


class Access(NamedTuple):
    """What XLA and Pallas do differently."""

    positions: jax.Array
    row: Callable[[jax.Array], jax.Array]
    entries: Callable[..., list[jax.Array]]
    largest: Callable[[jax.Array], jax.Array]


class Iterate(NamedTuple):
    coef: jax.Array
    residual: jax.Array
    steps_left: jax.Array


def best_of(gains: jax.Array, eligible: jax.Array, access: Access) -> tuple[jax.Array, jax.Array]:
    """Where the eligible gain is largest, and whether any is eligible.

    The position rides in the low bits of the gain, so that one integer maximum replaces an argmax.
    """
    integer, low_bits = access.positions.dtype, access.positions.shape[0] - 1
    bits, none = lax.bitcast_convert_type(gains, integer), jnp.iinfo(integer).min
    ordered = jnp.where(bits < 0, bits ^ jnp.iinfo(integer).max, bits)
    key = access.largest(jnp.where(eligible, (ordered & ~low_bits) | access.positions, none))
    return key & low_bits, key != none


def _at_least(value: jax.Array, least: Any) -> jax.Array:
    # Unlike jnp.maximum, this spends nothing on propagating NaN.
    return jnp.where(value > least, value, least)


def curvature_of(diagonal: jax.Array, off_diagonal: Any) -> jax.Array:
    """Kept positive, so that a flat or concave direction is followed to its bound."""
    return _at_least(diagonal - 2 * off_diagonal, epsilon(diagonal) * jnp.abs(diagonal) + tiny(diagonal) ** 0.5)


def exchange(wanted: jax.Array, rising: jax.Array, upper: jax.Array, falling: jax.Array, lower: jax.Array) -> Any:
    """How much of a move the bounds allow, and the two variables after it. One that reaches a bound equals it."""
    room_up, room_down = upper - rising, falling - lower
    length = jnp.minimum(wanted, jnp.minimum(room_up, room_down))
    return (
        length,
        jnp.where(length >= room_up, upper, jnp.minimum(rising + length, upper)),
        jnp.where(length >= room_down, lower, jnp.maximum(falling - length, lower)),
    )


def pair_step(sub: Subproblem, access: Access, now: Iterate, members: Any = None) -> Iterate:
    coef, residual, steps_left = now
    below, above = (able if members is None else able & members for able in (coef < sub.upper, coef > sub.lower))
    i, can_rise = best_of(residual, below, access)
    row_i = access.row(i)
    residual_i, diagonal_i, coef_i, upper_i = access.entries(i, residual, sub.diagonal, coef, sub.upper)
    slope, curvature = residual_i - residual, curvature_of(diagonal_i + sub.diagonal, row_i)
    j, can_fall = best_of(slope * slope / curvature, above & (slope > sub.target), access)
    row_j = access.row(j)
    residual_j, diagonal_j, coef_j, lower_j, cross = access.entries(j, residual, sub.diagonal, coef, sub.lower, row_i)

    moving = can_rise & can_fall
    wanted = jnp.where(moving, (residual_i - residual_j) / curvature_of(diagonal_i + diagonal_j, cross), 0)
    length, new_i, new_j = exchange(wanted, coef_i, upper_i, coef_j, lower_j)
    coef = jnp.where(access.positions == i, new_i, jnp.where(access.positions == j, new_j, coef))
    return Iterate(coef, residual - length * (row_i - row_j), jnp.where(moving, steps_left - 1, 0))


def step_in_each_sign(sub: Subproblem, access: Access, now: Iterate) -> Iterate:
    first = pair_step(sub, access, now, sub.upper > 0)
    second = pair_step(sub, access, first._replace(steps_left=now.steps_left), sub.lower < 0)
    return second._replace(steps_left=jnp.maximum(first.steps_left, second.steps_left))


def single_step(sub: Subproblem, access: Access, now: Iterate) -> Iterate:
    coef, residual, steps_left = now
    eligible = ((residual > sub.target) & (coef < sub.upper)) | ((residual < -sub.target) & (coef > sub.lower))
    i, moving = best_of(residual * residual / curvature_of(sub.diagonal, 0), eligible, access)
    residual_i, diagonal_i, coef_i, lower_i, upper_i = access.entries(
        i, residual, sub.diagonal, coef, sub.lower, sub.upper
    )
    wish = coef_i + jnp.where(moving, residual_i / curvature_of(diagonal_i, 0), 0)
    new_i = jnp.minimum(jnp.maximum(wish, lower_i), upper_i)
    residual = residual - (new_i - coef_i) * access.row(i)
    return Iterate(jnp.where(access.positions == i, new_i, coef), residual, jnp.where(moving, steps_left - 1, 0))


def iterate(sub: Subproblem, access: Access, max_steps: int, *, groups: int, loop: Callable[..., Iterate]) -> jax.Array:
    step: Any = (single_step, pair_step, step_in_each_sign)[groups]
    start = Iterate(sub.coef, sub.residual, jnp.int32(max_steps))
    return loop(lambda now: now.steps_left > 0, lambda now: step(sub, access, now), start).coef


def by_indexing(size: int, block: jax.Array, hardware: Hardware) -> Access:
    return Access(
        positions=jnp.arange(size, dtype=f"int{8 * block.dtype.itemsize}"),
        row=lambda index: indexing.at(block, index),
        entries=lambda index, *vectors: [indexing.at(vector, index) for vector in vectors],
        largest=hardware.largest,
    )


def solve(sub: Subproblem, max_steps: int, groups: int, hardware: Hardware) -> jax.Array:
    """The coef at which the violation is within `sub.target`, or after `max_steps`."""
    access = by_indexing(len(sub.coef), sub.block, hardware)
    return iterate(sub, access, max_steps, groups=groups, loop=hardware.tight_loop)
