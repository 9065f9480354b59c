"""Recomputed Gram rows, kept for the variables that are likely to move again."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import indexing, loops
from .._backend.numerics import matmul
from .gram import Gram

# `spare` says how readily a slot is given away: it counts the rounds since its variable reached a bound. A free
# variable's row is never evicted. When there are more of them than slots, they are visited in a cycle, and
# replacing any would only make every look-up miss.
_KEEP, _SETTLED, _EMPTY = 0, 1, 2**24
# A variable that went straight to a bound seldom moves again. Its row is worth writing only at this cost.
_DEAR_ENTRY = 300


class RowCache(NamedTuple):
    values: jax.Array
    owner: jax.Array
    spare: jax.Array
    # One more than the slot of each of this shard's rows, so that zero means none.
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
    return slots if slots >= 2 * gram.tile_rows else 0


def empty(gram: Gram, slots: int) -> RowCache:
    rows = gram.diagonal.shape[0]
    return RowCache(
        values=jnp.zeros((slots, rows), gram.diagonal.dtype),
        owner=jnp.full(slots, gram.size, jnp.int32),
        spare=jnp.full(slots, _EMPTY, jnp.float32),
        slot_of=jnp.zeros(rows, jnp.int32),
    )


def add_product(
    gram: Gram,
    cache: RowCache,
    scores: jax.Array,
    ids: jax.Array,
    factors: jax.Array,
    free: jax.Array,
    urgency: jax.Array,
) -> tuple[jax.Array, RowCache]:
    """`gram.add_product`, reading the rows that are cached and keeping the others.

    `free` marks `ids`. A tile costs the same however empty it is, so the last is filled with the rows of
    highest `urgency` that are not cached yet.
    """
    shards, size, nowhere = gram.shards, gram.tile_rows, cache.owner.shape[0]
    slots = shards.take(cache.slot_of, ids) - 1
    hit = slots >= 0
    scores = gram.hardware.add_rows(scores, cache.values, jnp.maximum(slots, 0), jnp.where(hit, factors, 0))
    readiness = jnp.where(free, _KEEP, _SETTLED).astype(jnp.float32)
    spare = jnp.where(cache.spare > _KEEP, cache.spare + 1, _KEEP)
    spare = spare.at[jnp.where(hit, slots, nowhere)].set(readiness, mode="drop")

    missed = ~hit & (factors != 0)
    room = -jnp.sum(missed, dtype=jnp.int32) % size
    urgency = shards.put(jnp.where(cache.slot_of > 0, -jnp.inf, urgency), jnp.where(missed, ids, gram.size), -jnp.inf)
    extra = loops.cond(room > 0, lambda: shards.top(urgency, size), lambda: jnp.full(size, gram.size, jnp.int32))
    # The order in which rows get slots: free variables, the extra rows, variables at a bound.
    wanted = jnp.concatenate(
        [missed & free, (jnp.arange(size, dtype=jnp.int32) < room) & (extra < gram.size), missed & ~free]
    )
    places, count = indexing.compact_by_loop(wanted, size)

    def listed(for_ids: jax.Array, for_extra: jax.Array, filler: int) -> jax.Array:
        return jnp.concatenate([for_ids, for_extra, for_ids]).at[places].get(mode="fill", fill_value=filler)

    nothing = jnp.zeros(size, jnp.float32)
    ids, factors = listed(ids, extra, gram.size), listed(factors, nothing.astype(factors.dtype), 0)
    offers, offered = (
        indexing.pad_rows(part, ids.shape[0]) for part in lax.top_k(spare, min(nowhere, slots.shape[0] + size))
    )
    admitted = (ids < gram.size) & (offers > _KEEP)
    if gram.entry_cost < _DEAR_ENTRY:
        admitted &= places < slots.shape[0] + size
    targets = jnp.where(admitted, offered, nowhere)

    def compute(index: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        scores, values = carry
        rows = gram.rows(indexing.tile(ids, index, size))

        def keep(place: jax.Array, values: jax.Array) -> jax.Array:
            return indexing.put(values, indexing.at(targets, index * size + place), indexing.at(rows, place))

        values = loops.fori_loop(jnp.sum(indexing.tile(admitted, index, size), dtype=jnp.int32), keep, values)
        return scores + matmul(indexing.tile(factors, index, size), rows), values

    scores, values = loops.fori_loop(indexing.tiles_in(count, size), compute, (scores, cache.values))
    evicted = cache.owner.at[targets].get(mode="fill", fill_value=gram.size)
    slot_of = shards.put(shards.put(cache.slot_of, evicted, 0), jnp.where(admitted, ids, gram.size), targets + 1)
    spare = spare.at[targets].set(listed(readiness, nothing + _SETTLED, 0), mode="drop")
    return scores, RowCache(values, cache.owner.at[targets].set(ids, mode="drop"), spare, slot_of)
