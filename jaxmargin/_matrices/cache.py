"""Recomputed Gram rows, kept for the variables that are likely to move again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import fusing, indexing, loops, single_kernel
from .._backend.scratch import REUSED_BYTES, Unwritten
from .._backend.shards import UNSHARDED
from .gram import DEAR_ENTRY, Gram, Then

_DEARER_THAN_A_GATHER = 512
# Multiply-adds, with 64 for an exponential, under which computing a row again beats keeping track of it.
_CHEAP_ROW = 2**18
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
    # If it may grow, the slots that `values` has room for.
    room: jax.Array | None


def _usual_rows(gram: Gram, rows: Any) -> Any:
    """Fresh memory costs as much per entry as a kernel on 100 features, so a cache starts with a share of the rows."""
    return rows // (4 if gram.entry_cost > 32 else 6)


def _row_bytes(gram: Gram) -> int:
    return gram.diagonal.shape[0] * gram.diagonal.dtype.itemsize


def _usual_bytes(gram: Gram) -> int:
    """More where a miss is dearer and the whole is small."""
    whole, cost = gram.size * _row_bytes(gram), gram.entry_cost
    share = max(_usual_rows(gram, gram.size) * _row_bytes(gram), min(whole * 2 // 5, cost * 2**17), 2**24)
    return max(min(share, max(2**29, cost * 2**22)), whole // 2 if gram.has_long_rows else 0)


def slots_for(gram: Gram, memory: int, *, unwritten: bool) -> int:
    """How many rows may be worth keeping. Unless it is `unwritten`, room costs even if it is never used."""
    if not gram.worth_caching or gram.size * (gram.entry_cost + 64) <= _CHEAP_ROW:
        return 0
    share = _usual_bytes(gram)
    if unwritten:
        share = memory if gram.has_long_rows or share >= REUSED_BYTES else REUSED_BYTES
    slots = min(min(memory, share) // _row_bytes(gram), gram.size)
    return slots if slots >= gram.tile_rows else 0


def empty(gram: Gram, slots: int, *, unwritten: bool) -> RowCache:
    rows, dtype = gram.diagonal.shape[0], gram.diagonal.dtype
    shape = slots * rows // gram.tile_columns, gram.tile_columns
    most = slots if gram.live_tiles is None else min(4 * slots, rows)
    values = Unwritten(shape, dtype) if unwritten else jnp.zeros(shape, dtype)
    owner = jnp.full(max(most, slots), gram.size, jnp.int32)
    room = usual = jnp.asarray(shape[0] // _tiles(gram), jnp.int32)
    if grows := unwritten and not gram.has_long_rows:
        usual = jnp.minimum(room, _usual_bytes(gram) // (gram.tile_columns * dtype.itemsize) // _tiles(gram))
        if slots * _row_bytes(gram) > REUSED_BYTES:
            usual = jnp.minimum(usual, _usual_rows(gram, _tiles(gram) * gram.tile_columns))
    spare = jnp.where(jnp.arange(len(owner), dtype=jnp.int32) < usual, jnp.float32(jnp.inf), -jnp.inf)
    return RowCache(values, owner, spare, jnp.zeros(rows, jnp.int32), room if grows else None)


def _grown(gram: Gram, cache: RowCache) -> RowCache:
    """With twice as many slots in use as free variables hold, if there is room."""
    if cache.room is None:
        return cache
    vacant = cache.owner == gram.size
    wanted = jnp.minimum(2 * UNSHARDED.sum(~vacant & (cache.spare == -jnp.inf)), cache.room)
    return cache._replace(
        spare=jnp.where(vacant & (jnp.arange(len(vacant), dtype=jnp.int32) < wanted), jnp.inf, cache.spare)
    )


def _tiles(gram: Gram) -> Any:
    return 1 if gram.live_tiles is None else gram.live_tiles


def _is_in(gram: Gram, cache: RowCache, ids: jax.Array, slots: jax.Array) -> jax.Array:
    return (indexing.take(cache.owner, slots) == ids) & (ids < gram.size)


def holds(gram: Gram, cache: RowCache) -> jax.Array:
    """For each of this shard's rows, whether it is cached."""
    rows = len(cache.slot_of)
    return _is_in(gram, cache, gram.shards.first_id(rows) + jnp.arange(rows, dtype=jnp.int32), cache.slot_of)


def _is_worth_reading(gram: Gram) -> bool:
    return gram.has_dear_rows_here and gram.entry_cost >= _DEARER_THAN_A_GATHER


def block(gram: Gram, cache: RowCache, ids: jax.Array, others: jax.Array | None = None) -> jax.Array:
    """`gram.block`. Where values are dear, those of cached rows are read instead."""
    if not _is_worth_reading(gram):
        return gram.block(ids, others)
    held, real, size = indexing.take(cache.slot_of, ids), ids < gram.size, len(ids) // 4
    hit, others = _is_in(gram, cache, ids, held), ids if others is None else others
    lines, tiles, places = fusing.once((held * _tiles(gram), *divmod(others, gram.tile_columns)))
    values = cache.values.at[lines[:, None] + tiles[None, :], places[None, :]].get(
        mode="clip", wrap_negative_indices=False
    )
    missing, count = gram.hardware.compact(real & ~hit, size)

    def compute(index: jax.Array, values: jax.Array) -> jax.Array:
        some = indexing.tile(missing, index, size)
        return UNSHARDED.put(
            values, some, gram.block(indexing.take(ids, jnp.where(some < len(ids), some, some[0])), others)
        )

    known = jnp.where(hit[:, None] & (others < gram.size)[None, :], values, 0)
    return loops.fori_loop(indexing.tiles_in(count, size), compute, known)


def part(gram: Gram, cache: RowCache, ids: jax.Array) -> Callable[..., Any]:
    """`gram.part`, for a list of places, in the same way."""
    if not _is_worth_reading(gram):
        return gram.part(ids)

    def at(places: jax.Array | None, then: Then) -> Any:
        values = block(gram, cache, ids, jnp.arange(gram.size, dtype=jnp.int32) if places is None else places)
        return gram.kernel.resolved(lambda kernel: then(kernel, values))

    return at


def add_product(
    gram: Gram,
    cache: RowCache,
    scores: jax.Array,
    ids: jax.Array,
    factors: jax.Array,
    free: jax.Array,
    urgency: jax.Array,
) -> tuple[jax.Array, RowCache]:
    """`gram.add_product`, reading the rows that are cached and keeping the others. `free` marks `ids`.

    A tile costs the same however empty it is, so the last is filled with the uncached rows of highest `urgency`, which
    must be -inf where the factor is not zero. A free variable's row is never evicted. When there are more of them than
    slots, they are visited in a cycle, and replacing any would only make every look-up miss.
    """
    shards, slots, tiles = gram.shards, len(cache.owner), _tiles(gram)
    extra = shards.top(jnp.where(holds(gram, cache), -jnp.inf, urgency), gram.tile_rows)
    is_extra, size = jnp.arange(len(ids) + len(extra)) >= len(ids), len(ids) + len(extra)
    ids, factors, free = (
        jnp.concatenate([ids, extra]),
        jnp.pad(factors, (0, len(extra))),
        jnp.pad(free, (0, len(extra))),
    )
    held, moved = shards.take(cache.slot_of, ids), factors != 0
    hit = _is_in(gram, cache, ids, held)
    idle = jnp.where(is_extra & (ids < gram.size), _SPARE, _IDLE)
    ranks = jnp.where(moved, jnp.where(hit, _HIT, jnp.where(free, _FREE, _SETTLED)), idle)
    ids, factors, free, held, ranks = fusing.once((ids, factors, free, jnp.where(hit, held, slots), ranks))
    # With nothing to leave out, XLA would compile a sort instead of calling its own top_k.
    ranks, order = lax.top_k(jnp.append(ranks.astype(jnp.float32), -1), size)
    hits, misses = fusing.tallies(ranks == _HIT, ranks > _SPARE)

    places = jnp.arange(size, dtype=jnp.int32)
    # A variable that went straight to a bound seldom moves again, so its row is worth writing only if it is dear.
    worthy = (ranks >= _SPARE) & ((ranks != _SETTLED) | (gram.entry_cost >= DEAR_ENTRY))
    admitted = worthy & (places < indexing.round_up(misses, gram.tile_rows))
    # The last pass is filled up with the first row, which unlike an arbitrary one has been written.
    found = jnp.where(places < hits, order[::-1], order[-1])
    listed, targets = indexing.take(ids, order), jnp.where(admitted, UNSHARDED.top(cache.spare, size), slots)
    seen = jnp.where(ranks < _SPARE, indexing.take(held, order), targets)
    readiness = jnp.where(indexing.take(free, order), -jnp.inf, jnp.float32(0))
    listed, targets, placed, seen, readiness, missed, lines, cached = fusing.once(
        (
            *(listed, targets, jnp.where(targets < slots, listed, gram.size), seen, readiness),
            jnp.where(places < misses, indexing.take(factors, order), 0),
            indexing.take(held, found) * tiles,
            jnp.where(places < hits, indexing.take(factors, found), 0),
        )
    )

    def write(values: jax.Array, down: jax.Array, across: Any, rows: jax.Array) -> jax.Array:
        def visit(place: jax.Array, values: jax.Array) -> jax.Array:
            slot = indexing.at(targets, down * len(rows) + place)

            def keep(_: jax.Array, values: jax.Array) -> jax.Array:
                return indexing.put(values, slot * tiles + across, indexing.at(rows, place))

            # A loop of no steps, unlike a cond, leaves the cache in place.
            return loops.fori_loop((slot < slots).astype(jnp.int32), keep, values)

        return loops.fori_loop(len(rows), visit, values, single_kernel.while_loop)

    scores = indexing.add_first_rows(scores, cache.values, lines, cached, hits, gram.live_tiles)
    scores, values = gram.add_listed(scores, listed, missed, misses, write, cache.values)
    owner, spare = UNSHARDED.put(cache.owner, targets, listed), UNSHARDED.put(cache.spare + 1, seen, readiness)
    return scores, _grown(gram, RowCache(values, owner, spare, shards.put(cache.slot_of, placed, targets), cache.room))
