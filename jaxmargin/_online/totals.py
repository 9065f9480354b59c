"""A run's book-keeping: its counts and its sums, at the end of each segment of a list of rounds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import indexing, lanes
from .._backend.numerics import add_carefully
from . import segments
from .game import Game, Model, Played, Rounds
from .result import Carries
from .spaces import Space


class Totals(NamedTuple):
    """What a snapshot holds. With many classes, `vector` has a line for each."""

    # w or coef.
    vector: jax.Array
    b: jax.Array
    mistakes: jax.Array
    updates: jax.Array
    rounds: jax.Array
    last_mistake: jax.Array
    sums: tuple[jax.Array, jax.Array] | None
    carries: Carries | None


def add_counts(a: jax.Array, b: jax.Array) -> jax.Array:
    return a + jnp.minimum(b.astype(a.dtype), jnp.iinfo(a.dtype).max - a)


def _times(numbers: jax.Array, values: jax.Array) -> jax.Array:
    return lax.broadcast_in_dim(numbers.astype(values.dtype), values.shape, (0,)) * values


def _running(values: jax.Array) -> jax.Array:
    return values if len(values) == 1 else jnp.cumsum(values, axis=0)


class Chunk(NamedTuple):
    """A list of rounds that has been played."""

    space: Space
    game: Game
    rounds: Rounds
    played: Played
    ends: jax.Array

    @property
    def _places(self) -> jax.Array:
        return jnp.arange(len(self.rounds.steps), dtype=jnp.int32)

    @property
    def _segment(self) -> jax.Array:
        return segments.count(self.ends[:-1, None] <= self._places[None, :], 0)

    def _counted(self, mask: jax.Array) -> jax.Array:
        return segments.through(mask, self.ends, segments.count)

    def _by_segment(self, factors: jax.Array, classes: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
        """What each segment's updates add to the vector and to b, with these `factors` for their moves."""
        rows, lines, shape = self.rounds.rows, self._segment, (len(self.ends), *classes)
        if classes:
            rows, factors = jnp.tile(rows, 2), jnp.concatenate([factors, -factors])
            lines = jnp.concatenate([lines * classes[0] + own for own in (self.rounds.labels, self.played.rivals)])
        count = len(self.ends) * (classes[0] if classes else 1)
        b = jnp.zeros(count, factors.dtype)
        if self.game.bias:
            b = jnp.sum(jnp.where(jnp.arange(count, dtype=jnp.int32)[:, None] == lines[None, :], factors[None], 0), 1)
        return self.space.spread(rows, factors, lines, count).reshape(*shape, -1), b.reshape(shape)

    def totals(self, before: Totals, allowance: jax.Array, models: Model) -> Totals:
        """At each of the `ends`. `models` is what the space gave, from a model with this `allowance`."""
        live, before = self.rounds.steps != 0, lanes.single(before)
        rounds = self._counted(live)
        last = segments.through(jnp.where(self.played.mistaken, self._places + 1, 0), self.ends, jnp.max)
        if self.space.explicit:
            vector, b, updates = models.w, models.b, jnp.maximum(allowance, 0) - jnp.maximum(models.allowance, 0)
        else:
            moves = self.game.moves(self.rounds, self.played)
            vector, b = map(_running, self._by_segment(moves, before.b.shape[1:]))
            vector, b, updates = before.vector + vector, models.b - (b[-1:] - b), self._counted(moves != 0)
        through_last = add_counts(before.rounds, segments.through(live, last, segments.count))
        after = Totals(
            vector,
            b,
            add_counts(before.mistakes, updates if self.game.rule.plain else self._counted(self.played.mistaken)),
            add_counts(before.updates, updates),
            add_counts(before.rounds, rounds),
            jnp.where(last > 0, through_last, before.last_mistake),
            None,
            None,
        )
        return after if before.sums is None else self._averaged(before, after, rounds)

    def _averaged(self, before: Any, after: Any, rounds: jax.Array) -> Totals:
        # An update stays in w for its own round and each later one of its segment.
        later = indexing.take(rounds, self._segment) + 1 - jnp.cumsum(self.rounds.steps != 0, dtype=jnp.int32)
        moves, lengths = self.game.moves(self.rounds, self.played), jnp.diff(rounds, prepend=jnp.int32(0))
        added = self._by_segment(moves * later.astype(moves.dtype), before.b.shape[1:])
        w, b = (
            add_carefully(total, carried, _running(_times(lengths, jnp.concatenate([first, later[:-1]])) + new))
            for total, carried, first, later, new in zip(
                before.sums, before.carries, before, after, added, strict=False
            )
        )
        uncounted = (rounds - (after.rounds - before.rounds).astype(rounds.dtype)).astype(moves.dtype)
        return after._replace(
            sums=(w[0], b[0]),
            carries=Carries(
                w[1], b[1], *add_carefully(before.carries.rounds, before.carries.rounds_carried, uncounted)
            ),
        )
