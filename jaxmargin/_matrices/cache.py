"""Recomputed Gram rows, kept for the variables that are likely to move again."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import fusing, indexing, loops, single_kernel
from .._backend.memory import Unwritten
from .._backend.shards import UNSHARDED
from .gram import Gram

# A variable that went straight to a bound seldom moves again. Its row is worth writing only at this cost.
_DEAR_ENTRY = 300
# The order in which a working set is listed, from last to first.
_HIT, _IDLE, _SPARE, _SETTLED, _FREE = range(5)


class RowCache(NamedTuple):
    # A line for each tile of each slot. Where fewer tiles are live, there is room for more slots.
    values: Any
    owner: jax.Array
    # How readily each slot is given away: the rounds since its variable was last seen at a bound.
    spare: jax.Array
    # For each of this shard's rows, the slot that it was last given.
    slot_of: jax.Array


def slots_for(gram: Gram, memory: int) -> int:
    """How many rows are worth keeping. Fresh memory costs as much per entry as a kernel on 100 features."""
    if not gram.worth_caching:
        return 0
    row_bytes = gram.diagonal.shape[0] * gram.diagonal.dtype.itemsize
    whole, cost = gram.size * row_bytes, gram.entry_cost
    # Up to a share of the rows, which is larger where a miss is dearer and the whole is small.
    share = max(whole // (4 if cost > 32 else 6), min(whole * 2 // 5, cost * 2**17), 2**24)
    slots = min(min(memory, share, max(2**29, cost * 2**22)) // row_bytes, gram.size)
    return slots if slots >= gram.tile_rows else 0


def empty(gram: Gram, slots: int, *, unwritten: bool) -> RowCache:
    rows, dtype = gram.diagonal.shape[0], gram.diagonal.dtype
    shape = slots * rows // gram.tile_columns, gram.tile_columns
    most = slots if gram.live_tiles is None else min(4 * slots, rows // 2)
    values = Unwritten(shape, dtype) if unwritten else jnp.zeros(shape, dtype)
    owner = jnp.full(max(most, slots), gram.size, jnp.int32)
    usable = jnp.arange(len(owner), dtype=jnp.int32) < shape[0] // _tiles(gram)
    return RowCache(values, owner, jnp.where(usable, jnp.float32(jnp.inf), -jnp.inf), jnp.zeros(rows, jnp.int32))


def _tiles(gram: Gram) -> Any:
    return 1 if gram.live_tiles is None else gram.live_tiles


def add_product(
    gram: Gram, cache: RowCache, scores: jax.Array, ids: jax.Array, factors: jax.Array, free: jax.Array
) -> tuple[jax.Array, RowCache]:
    """`gram.add_product`, reading the rows that are cached and keeping the others. `free` marks `ids`.

    A free variable's row is never evicted. When there are more of them than slots, they are visited in a cycle, and
    replacing any would only make every look-up miss.
    """
    shards, size, slots = gram.shards, len(ids), len(cache.owner)
    tiles, width = _tiles(gram), gram.tile_columns
    held, moved = shards.take(cache.slot_of, ids), factors != 0
    hit = (indexing.take(cache.owner, held) == ids) | (ids == gram.size)
    # A tile costs the same however empty it is, so the last is filled with rows that have not moved yet.
    ranks = jnp.where(hit, jnp.where(moved, _HIT, _IDLE), jnp.where(moved, jnp.where(free, _FREE, _SETTLED), _SPARE))
    # With nothing to leave out, XLA would compile a sort instead of calling its own top_k.
    ranks, order = lax.top_k(jnp.append(ranks.astype(jnp.float32), -1), size)
    hits, misses = fusing.tallies(ranks == _HIT, ranks > _SPARE)

    places = jnp.arange(size, dtype=jnp.int32)
    worthy = (ranks >= _SPARE) & ((ranks != _SETTLED) | (gram.entry_cost >= _DEAR_ENTRY))
    admitted = worthy & (places < indexing.round_up(misses, gram.tile_rows))
    # The last pass is filled up with the first row, which unlike an arbitrary one has been written.
    found = jnp.where(places < hits, order[::-1], order[-1])
    listed, targets = indexing.take(ids, order), jnp.where(admitted, UNSHARDED.top(cache.spare, size), slots)
    seen = jnp.where((ranks < _SPARE) & (listed < gram.size), indexing.take(held, order), targets)
    readiness = jnp.where(indexing.take(free, order), -jnp.inf, jnp.float32(0))
    listed, targets, placed, seen, readiness, missed, lines, cached = fusing.once(
        (
            *(listed, targets, jnp.where(targets < slots, listed, gram.size), seen, readiness),
            jnp.where(places < misses, indexing.take(factors, order), 0),
            indexing.take(held, found) * tiles,
            jnp.where(places < hits, indexing.take(factors, found), 0),
        )
    )

    def read(across: Any, scores: jax.Array) -> jax.Array:
        own = indexing.tile(scores, across, width)
        sums = indexing.add_first_rows(own, cache.values, lines + across, cached, hits, single_kernel.while_loop)
        return indexing.put_tile(scores, across, sums)

    def write(values: jax.Array, down: jax.Array, across: Any, rows: jax.Array) -> jax.Array:
        def visit(place: jax.Array, values: jax.Array) -> jax.Array:
            slot = indexing.at(targets, down * len(rows) + place)

            def keep(_: jax.Array, values: jax.Array) -> jax.Array:
                return indexing.put(values, slot * tiles + across, indexing.at(rows, place))

            # A loop of no steps, unlike a cond, leaves the cache in place.
            return loops.fori_loop((slot < slots).astype(jnp.int32), keep, values)

        return loops.fori_loop(len(rows), visit, values, single_kernel.while_loop)

    scores, values = gram.add_listed(gram.over_tiles(read, scores), listed, missed, misses, write, cache.values)
    owner, spare = UNSHARDED.put(cache.owner, targets, listed), UNSHARDED.put(cache.spare + 1, seen, readiness)
    return scores, RowCache(values, owner, spare, shards.put(cache.slot_of, placed, targets))
