"""Roots of piecewise linear functions, and the projection that is one of them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._backend import loops
from .._backend.numerics import epsilon
from .._backend.shards import Shards

# The value, the slope, and the size under which the value is only rounding error.
Line = Callable[[jax.Array], tuple[jax.Array, jax.Array, jax.Array]]


class _Search(NamedTuple):
    point: jax.Array
    low: jax.Array
    high: jax.Array
    tries: jax.Array
    found: jax.Array


def rising_root(line: Line, guess: jax.Array, low: jax.Array, high: jax.Array, unroll: int = 1) -> jax.Array:
    """The root of a rising piecewise linear function: Newton's method, bisecting when it leaves the bracket.

    `high` may be infinite if `guess` is positive.
    """

    def step(search: _Search) -> _Search:
        value, slope, noise = line(search.point)
        low = jnp.where(value < 0, search.point, search.low)
        high = jnp.where(value > 0, search.point, search.high)
        newton = search.point - value / slope
        middle = jnp.where(jnp.isinf(high), 4 * search.point, low / 2 + high / 2)
        point = jnp.where((newton > low) & (newton < high), newton, middle)
        found = ~(jnp.abs(value) > noise) | (newton == search.point) | (point <= low) | (point >= high)
        return _Search(jnp.where(found, search.point, point), low, high, search.tries + 1, found)

    start = _Search(jnp.clip(guess, low, high), low, high, jnp.int32(0), jnp.bool(False))
    return loops.while_loop(lambda search: ~search.found & (search.tries < 200), step, start, unroll).point


def project_to_zero_sum(
    point: jax.Array, lower: jax.Array, upper: jax.Array, guess: jax.Array, shards: Shards, unroll: int = 1
) -> tuple[jax.Array, jax.Array]:
    """The nearest point in the box whose entries sum to zero, and the shift that gives it.

    The projection is `clip(point - shift)`. The box must hold zero; `guess` is where the search starts.
    """

    def line(shift: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        moved = point - shift
        clipped = jnp.clip(moved, lower, upper)
        free = ((moved > lower) & (moved < upper)).astype(point.dtype)
        total, slope, size = shards.combine(jnp.stack([clipped, free, jnp.abs(clipped)]).sum(axis=1))
        return -total, slope, epsilon(point) / 8 * size

    # Past the largest entry nothing is positive, and before the smallest nothing is negative.
    reach = shards.max(jnp.where(upper > lower, jnp.abs(point), 0))
    shift = rising_root(line, guess, -reach, reach, unroll)
    return jnp.clip(point - shift, lower, upper), shift
