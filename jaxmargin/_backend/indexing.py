"""Reading, writing and padding arrays without the checks and the wrapping that NumPy's indexing implies."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from . import loops, single_kernel

ROWS_PER_PASS = 8


def at(values: jax.Array, index: Any) -> jax.Array:
    """`values[index]` for an index known to be in range."""
    return lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)


def put(values: jax.Array, index: Any, value: Any) -> jax.Array:
    return lax.dynamic_update_index_in_dim(
        values, jnp.asarray(value, values.dtype), index, 0, allow_negative_indices=False
    )


def take(values: jax.Array, indices: jax.Array) -> jax.Array:
    """`values[indices]`. An index out of range gives the nearest row."""
    rest = tuple(range(indices.ndim, indices.ndim + values.ndim - 1))
    numbers = lax.GatherDimensionNumbers(rest, (0,), (0,))
    return lax.gather(values, lax.expand_dims(indices, (-1,)), numbers, (1, *values.shape[1:]), mode="clip")


def take_rows(matrix: jax.Array, indices: jax.Array) -> jax.Array:
    """`take`, kept apart from its neighbours: fused with them, XLA gathers entry by entry on a CPU."""
    return lax.optimization_barrier(take(matrix, lax.optimization_barrier(indices)))


def tile(values: jax.Array, index: Any, size: int) -> jax.Array:
    if size == len(values):
        return values
    return lax.dynamic_slice_in_dim(values, index * size, size, allow_negative_indices=False)


def put_tile(values: jax.Array, index: Any, new: jax.Array) -> jax.Array:
    if new.shape == values.shape:
        return new
    return lax.dynamic_update_slice_in_dim(values, new, index * len(new), 0, allow_negative_indices=False)


def where_rows(kept: jax.Array, values: jax.Array) -> jax.Array:
    """`values`, with zeros in the rows that are not `kept`."""
    return jnp.where(lax.expand_dims(kept, range(kept.ndim, values.ndim)), values, jnp.zeros((), values.dtype))


def nonzero_lines(values: jax.Array) -> jax.Array:
    return values.astype(bool) if values.ndim == 1 else values.astype(bool).any(axis=1)


def tiles_in(count: Any, size: int) -> Any:
    return (count + size - 1) // size


def even_size(count: int, most: int) -> int:
    """The size of the fewest equal tiles, of at `most` so many, that hold `count`."""
    return tiles_in(count, tiles_in(count, most))


def pad_rows(values: jax.Array, multiple: int, filler: Any = 0) -> jax.Array:
    if values.shape[0] % multiple == 0:
        return values
    widths = [(0, -values.shape[0] % multiple)] + [(0, 0)] * (values.ndim - 1)
    return jnp.pad(values, widths, constant_values=jnp.asarray(filler, values.dtype))


def add_first_rows(
    total: jax.Array, lines: jax.Array, rows: jax.Array, factors: jax.Array, count: jax.Array, tiles: Any = None
) -> jax.Array:
    """`total + factors @ lines[rows]`, a pass at a time until the first `count` are done.

    With `tiles`, a row goes on through that many lines, and is added to the start of `total`.
    """

    def add_pass(index: jax.Array, total: jax.Array) -> jax.Array:
        members = [index * ROWS_PER_PASS + k for k in range(ROWS_PER_PASS)]

        def add_tile(across: Any, total: jax.Array) -> jax.Array:
            terms = [at(factors, k) * at(lines, at(rows, k) + across) for k in members]
            return put_tile(total, across, tile(total, across, lines.shape[1]) + functools.reduce(operator.add, terms))

        return add_tile(0, total) if tiles is None else loops.fori_loop(tiles, add_tile, total)

    return loops.fori_loop(tiles_in(count, ROWS_PER_PASS), add_pass, total, single_kernel.while_loop)


@functools.partial(jax.jit, static_argnames="multiple")
def compact(chosen: jax.Array, multiple: int = 1) -> tuple[jax.Array, jax.Array]:
    """The indices where `chosen` holds and their number. The rest, up to a `multiple`, is out of range."""
    indices, places = _nowhere(chosen, multiple), jnp.cumsum(chosen, dtype=jnp.int32)
    targets = jnp.where(chosen, places - 1, len(indices))
    return indices.at[targets].set(jnp.arange(len(chosen), dtype=jnp.int32), mode="drop"), places[-1]


@functools.partial(jax.jit, static_argnames="multiple")
def compact_by_loop(chosen: jax.Array, multiple: int = 1) -> tuple[jax.Array, jax.Array]:
    """`compact`, one entry at a time."""

    def visit(index: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        indices, found = carry
        hit = at(chosen, index)
        return put(indices, found, jnp.where(hit, index, len(chosen))), found + hit.astype(jnp.int32)

    return loops.fori_loop(len(chosen), visit, (_nowhere(chosen, multiple), jnp.int32(0)))


def _nowhere(chosen: jax.Array, multiple: int) -> jax.Array:
    return jnp.full(round_up(len(chosen), multiple), len(chosen), jnp.int32)


def round_up(count: Any, multiple: int) -> Any:
    return tiles_in(count, multiple) * multiple
