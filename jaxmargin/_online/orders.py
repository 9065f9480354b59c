"""Random orders that are computed from a key, piece by piece, instead of being stored.

A Feistel network permutes a rectangle of slots slightly larger than n. Dropping the slots that land at n or
beyond leaves an order of the rows, as uniform as the permutation was.
"""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.typing import ArrayLike

from .._backend import hardware, indexing, lanes, programs
from .._backend.hardware import Hardware
from .._checks import arguments


class Rectangle(NamedTuple):
    """The slots for so many rows. Its numbers may be traced."""

    rows: Any
    lines: Any
    # The bits that count along a line.
    bits: Any

    @classmethod
    def of(cls, rows: int) -> Rectangle:
        bits = max(2, (rows - 1).bit_length() // 2)
        return cls(rows, max(4, indexing.tiles_in(rows, 1 << bits)), bits)

    def traced(self) -> Rectangle:
        return Rectangle._make(map(np.int32, self))

    @property
    def slots(self) -> Any:
        return self.lines << self.bits


def _scramble(value: jax.Array) -> jax.Array:
    value = (value ^ (value >> 16)) * np.uint32(0x21F0AAAD)
    return (value ^ (value >> 15)) * np.uint32(0x735A2D97)


def no_seeds(n: int) -> np.ndarray:
    # Narrow halves mix slowly.
    return np.zeros(16 if n <= 256 else 10 if n <= 4096 else 6, np.uint32)


def seeds(key: jax.Array, n: int) -> jax.Array:
    """All that the orders of n rows take from `key`: one word per Feistel round."""
    key = arguments.key(key)
    draw = functools.partial(jax.random.bits, shape=no_seeds(n).shape, dtype=jnp.uint32)
    # Under vmap, the "rbg" generators would draw every lane's bits from the first lane's key.
    return draw(key) if "threefry" in str(jax.random.key_impl(key)) else sequential_vmap(draw)(key)


def rows_at(words: jax.Array, rectangle: Rectangle, epoch: Any, slots: jax.Array) -> jax.Array:
    """The row that each of `slots` holds in `epoch`, or a number beyond the last row where it holds none."""
    lines, bits = (jnp.asarray(number).astype(jnp.uint32) for number in rectangle[1:])
    words = _scramble(words + _scramble(jnp.asarray(epoch).astype(jnp.uint32)))
    line, place = slots.astype(jnp.uint32) >> bits, slots.astype(jnp.uint32) & ((1 << bits) - 1)
    for k in range(0, words.shape[0], 2):
        line += ((_scramble(place * np.uint32(0x9E3779B1) + words[k]) >> 16) * lines) >> 16
        line = jnp.minimum(line, line - lines)  # Unsigned, so this wraps into the rectangle.
        place += _scramble(line * np.uint32(0x9E3779B1) + words[k + 1]) >> (32 - bits)
        place &= (1 << bits) - 1
    return jnp.where(slots < rectangle.slots, ((line << bits) | place).astype(jnp.int32), rectangle.rows)


def in_filled_slots(values: Any, rows: jax.Array, n: int, hardware: Hardware) -> Any:
    """`values`, one for each slot, without those of the slots whose entry in `rows` is no row."""
    filled = hardware.compact(rows < n)[0][:n]
    return jax.tree.map(lambda part: indexing.take(part, filled), values)


def whole_order(words: jax.Array, n: int, epoch: Any, hardware: Hardware) -> jax.Array:
    rectangle = Rectangle.of(n)
    rows = rows_at(words, rectangle, epoch, jnp.arange(rectangle.slots, dtype=jnp.int32))
    return in_filled_slots(rows, rows, n, hardware)


def order(key: jax.Array, n: int, epoch: ArrayLike = 0) -> jax.Array:
    """The permutation of `range(n)` that a Perceptron run with `key` follows in `epoch`.

    >>> import jax, jaxmargin as jm
    >>> sorted(jm.order(jax.random.key(0), 5).tolist())
    [0, 1, 2, 3, 4]
    """
    if operator.index(n) < 0:
        raise ValueError(f"n must not be negative, but is {n}.")
    return _order(key, int(n), arguments.count(epoch, "epoch"), hardware.current())


@programs.jit("n", "hardware")
def _order(key: jax.Array, n: int, epoch: jax.Array, hardware: Hardware) -> jax.Array:
    def draw(lane: tuple[jax.Array, jax.Array]) -> jax.Array:
        return whole_order(lane[0], n, lane[1], hardware)

    def draw_all(_: None, many: Any) -> jax.Array:
        return lanes.map_lanes(draw, many, hardware.side_by_side(lanes.count(many)))

    return lanes.run_sharing(draw_all, lambda _: 1, None, (seeds(key, n), epoch))
