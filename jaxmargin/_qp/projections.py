"""Roots of piecewise linear functions, and the projection that is one of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend import fusing, loops
from .._backend.numerics import epsilon
from .._backend.shards import Shards

# The value, the slope, and the size under which the value is only rounding error.
Line = Callable[[jax.Array], tuple[jax.Array, jax.Array, jax.Array]]


class _Search(NamedTuple):
    point: jax.Array
    low: jax.Array
    high: jax.Array
    tries: jax.Array
    going: jax.Array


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
        going = ~found & (search.tries < 199)
        return fusing.once(_Search(jnp.where(found, search.point, point), low, high, search.tries + 1, going))

    start = _Search(jnp.clip(guess, low, high), low, high, jnp.int32(0), jnp.bool(True))
    return loops.while_loop(lambda search: search.going, step, start, unroll).point


def bisect[T](
    rising: Callable[[jax.Array, T], tuple[jax.Array, T]],
    low: jax.Array,
    high: jax.Array,
    halvings: Any,
    notes: T,
    tight_loop: Any = None,
) -> tuple[jax.Array, T]:
    """The least point at which `rising(point, notes)` holds, and the notes that it has kept. They are scalars.

    A `tight_loop` suits a test that is simple and short.
    """
    loop: Any = tight_loop or loops.while_loop
    together: Any = tuple if tight_loop else fusing.once

    def middle(low: jax.Array, high: jax.Array) -> jax.Array:
        return low / 2 + high / 2 if low.dtype.kind == "f" else low + ((high - low) >> 1)

    def halve(search: Any) -> Any:
        _, left, low, point, high, notes = search
        over, notes = rising(point, notes)
        low, high = loops.select(over, (low, point), (point, high))
        return together((left > 1, left - 1, low, middle(low, high), high, notes))

    left = jnp.asarray(halvings, jnp.int32)
    start = together((left > 0, left, low, middle(low, high), high, notes))
    return loop(lambda search: search[0], halve, start)[-2:]


def project_to_sum(
    point: jax.Array,
    lower: jax.Array,
    upper: jax.Array,
    guess: jax.Array,
    shards: Shards,
    unroll: int = 1,
    damping: Any = 1,
    total: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The nearest point in the box whose entries sum to `total`, or to zero, and the shift that gives it.

    The projection is `clip(damping * (point - shift))`. The box must hold zero; `guess` is where the search starts.
    """

    def line(shift: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        moved = damping * (point - shift)
        clipped = jnp.clip(moved, lower, upper)
        free = damping * ((moved > lower) & (moved < upper)).astype(point.dtype)
        reached, slope, size = shards.sums(clipped, free, jnp.abs(clipped))
        return -reached if total is None else total - reached, slope, epsilon(point) / 8 * size

    # Past the largest entry nothing is positive, and before the smallest nothing is negative.
    reach = shards.max(jnp.where(upper > lower, jnp.abs(point), 0))
    reach = reach if total is None else 2 * (reach + shards.max(upper - lower))
    shift = rising_root(line, guess, -reach, reach, unroll)
    return jnp.clip(damping * (point - shift), lower, upper), shift
