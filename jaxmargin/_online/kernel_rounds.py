"""A list of rounds with a kernel, a block at a time.

Every row has a score, but an update need not reach it at once. Updates wait in a list, and each block is scored against
that. In a run's last epoch they never leave it, which spares the kernel values of all the rows already played.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap

from .._backend import indexing, loops
from .._backend.lanes import in_any_lane
from .._backend.numerics import matmul
from .._backend.shards import UNSHARDED
from .._matrices.gram import Gram
from .game import Game, Model, Played, Rounds
from .rounds import eventful, in_blocks, resolve


class _Waiting(NamedTuple):
    """Updates that the scores lack. After the first `length`, the factors are zero."""

    ids: jax.Array
    factors: jax.Array
    length: jax.Array

    @classmethod
    def none(cls, gram: Gram, room: int, scores: jax.Array) -> _Waiting:
        return cls(
            jnp.full(room, gram.size, jnp.int32), jnp.zeros((room, *scores.shape[1:]), scores.dtype), jnp.int32(0)
        )

    def added_to(self, scores: jax.Array, gram: Gram, rows: jax.Array) -> jax.Array:
        size, against = gram.hardware.waiting_tile, gram.part(rows)

        def add(index: jax.Array, scores: jax.Array) -> jax.Array:
            ids, factors = (indexing.tile(part, index, size) for part in self[:2])
            return scores + matmul(against(jnp.where(ids < gram.size, ids, ids[0])), factors)

        return loops.fori_loop(indexing.tiles_in(self.length, size), add, scores)

    def with_block(self, gram: Gram, rows: jax.Array, factors: jax.Array, listed: jax.Array) -> _Waiting:
        # A row whose values overflow would spoil the lanes that do not use it.
        places, count = gram.hardware.compact(listed & jnp.isfinite(indexing.take(gram.diagonal, rows)))
        new = jnp.where(places < len(rows), indexing.take(rows, places), gram.size), UNSHARDED.take(factors, places)
        joined = (
            lax.dynamic_update_slice_in_dim(old, part, self.length, 0) for old, part in zip(self, new, strict=False)
        )
        return _Waiting(*joined, self.length + count)  # type: ignore[call-arg, arg-type]

    def settled(self, gram: Gram, scores: jax.Array, wanted: jax.Array, most: int) -> tuple[jax.Array, _Waiting]:
        """If it is `wanted`, move them all into the scores. They must then be at `most` so many."""
        ids, factors = self.ids[:most], self.factors[:most]
        scores = gram.add_listed(scores, ids, factors, jnp.where(wanted, self.length, 0))[0]
        factors = indexing.put_tile(self.factors, 0, jnp.where(wanted, 0, factors))
        return scores, _Waiting(self.ids, factors, jnp.where(wanted, 0, self.length))


def by_gram_blocks(
    gram: Gram, game: Game, model: Model, rounds: Rounds, more_to_come: jax.Array, *, shared_order: bool
) -> tuple[Model, Played]:
    """`model.w` is each row's score, which is left out of date unless there is `more_to_come`.

    Lanes that have a `shared_order` list their updates together, and so share their kernel values.
    """
    hardware, count = gram.hardware, len(rounds.steps)
    size, batch = indexing.even_size(count, hardware.round_block), gram.tile_rows
    most, play = indexing.round_up(batch + size, batch), functools.partial(resolve, hardware=hardware)
    play = sequential_vmap(play) if shared_order and hardware.visits_rows else play  # type: ignore[assignment]

    def one_block(carry: tuple[Model, Any], block: Rounds) -> tuple[tuple[Model, Any], Played]:
        (model, waiting), rows = carry, block.rows
        scores = indexing.take(model.w, rows)
        scored = model._replace(w=(scores if waiting is None else waiting.added_to(scores, gram, rows)).T)
        after, played, factors = loops.cond(
            in_any_lane(jnp.any(eventful(game, scored, block, indexing.take(gram.diagonal, rows))[0])),
            lambda: play(gram.block(rows), game, scored, block),
            lambda: (scored, game.blank(block), jnp.zeros_like(scored.w)),
        )
        if waiting is None:
            return (after._replace(w=gram.add_product(model.w, rows, factors.T)), None), played
        moved = indexing.nonzero_lines(factors.T)
        waiting = waiting.with_block(gram, rows, factors.T, in_any_lane(moved) if shared_order else moved)
        scores, waiting = waiting.settled(gram, model.w, more_to_come & (waiting.length >= batch), most)
        return (after._replace(w=scores), waiting), played

    room = indexing.round_up(count + most, hardware.waiting_tile)
    start = model, _Waiting.none(gram, room, model.w) if gram.recomputes else None
    (model, waiting), played = in_blocks(one_block, hardware.round_block, start, rounds)
    return model if waiting is None else model._replace(w=waiting.settled(gram, model.w, more_to_come, most)[0]), played
