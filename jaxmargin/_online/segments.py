"""A list of rounds, cut into segments that each end at a snapshot. The last one ends with the list."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend import fusing, indexing, lanes, loops
from .game import Model, Played, Rounds

# A running total over a whole list is slow on a CPU, so one is taken over lines of this many places, and within a few.
_LINE = 128


class Standing(NamedTuple):
    """A model on its way through a list. Without snapshots, the rest is None."""

    model: Model
    # For each segment, the place after its last, and the model that it ended with.
    ends: Any = None
    kept: Any = None

    @classmethod
    def at_start(cls, model: Model, ends: jax.Array) -> Standing:
        if len(ends) == 1:
            return cls(model)
        return cls(model, ends, jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(ends), *leaf.shape)), model))

    def later(self, places: int) -> Standing:
        """For the part of the list that begins after so many places."""
        return self if self.ends is None else self._replace(ends=self.ends - places)

    def models(self, ends: jax.Array) -> Model:
        """At the `ends` that it began with, once the whole list has been played."""
        last = lanes.single(self.model)
        return last if self.ends is None else loops.select_rows(ends < ends[-1], self.kept, last)


def play_spans(
    play: Callable[..., tuple[Model, Played]], standing: Standing, blank: Played, loop: Any = loops.while_loop
) -> tuple[Standing, Played]:
    """Call `play(model, played, start, stop)` on each segment that reaches into a list as long as `blank`."""
    size, ends = len(blank.mistaken), standing.ends
    first, last = (0, 0) if ends is None else (jnp.sum(ends <= limit, dtype=jnp.int32) for limit in (0, size - 1))

    def one_segment(index: jax.Array, carry: Any) -> Any:
        start, model, kept, played = carry
        stop = jnp.int32(size) if ends is None else jnp.minimum(indexing.at(ends, first + index), size)
        model, played = play(model, played, start, stop)
        if kept is not None:
            kept = jax.tree.map(lambda every, new: indexing.put(every, first + index, new), kept, model)
        return stop, model, kept, played

    count = 1 if ends is None else jnp.minimum(last + 1, len(ends)) - first
    start = jnp.int32(0), standing.model, standing.kept, blank
    _, model, kept, played = loops.fori_loop(count, one_segment, start, loop)
    return Standing(model, ends, kept), played


def play_masked(
    play: Callable[[Model, Rounds], tuple[Model, Played]], standing: Standing, rounds: Rounds, blank: Played
) -> tuple[Standing, Played]:
    """For a loop that can only take a whole list. It skips the rounds of the other segments."""
    if standing.ends is None:
        model, played = play(standing.model, rounds)
        return Standing(model), played
    places = jnp.arange(len(rounds.steps), dtype=jnp.int32)

    def span(model: Model, played: Played, start: jax.Array, stop: jax.Array) -> tuple[Model, Played]:
        inside = (places >= start) & (places < stop)
        model, new = play(model, rounds._replace(steps=jnp.where(inside, rounds.steps, 0)))
        return model, loops.select(inside, new, played)

    return play_spans(span, standing, blank)


def through(values: jax.Array, ends: jax.Array, reduce: Callable[..., jax.Array]) -> jax.Array:
    """`reduce(values[:end])` for each of `ends`, where zero changes no result."""

    def before(lines: jax.Array, limits: jax.Array) -> jax.Array:
        inside = jnp.arange(lines.shape[1], dtype=jnp.int32)[None, :] < limits[:, None]
        return reduce(jnp.where(inside, lines, jnp.zeros((), lines.dtype)), axis=1)

    if len(ends) == 1:
        # In one pass, without storing what is reduced.
        inside = jnp.where(jnp.arange(len(values), dtype=jnp.int32) < ends[0], values, jnp.zeros((), values.dtype))
        return (fusing.tallies if reduce is count else fusing.maxima)(inside)[0][None]
    lines = indexing.pad_rows(values, _LINE).reshape(-1, _LINE)
    whole, rest = before(reduce(lines, axis=1)[None], ends // _LINE), indexing.take(lines, ends // _LINE)
    return reduce(jnp.stack([whole, before(rest, ends % _LINE)]), axis=0)


def count(mask: jax.Array, axis: int) -> jax.Array:
    return jnp.sum(mask, axis, dtype=jnp.int32)


def ends_after(live: jax.Array, rounds: Any) -> jax.Array:
    """Of segments that end once each of these rising numbers of `live` places has passed, and of the last."""
    size = jnp.full(1, len(live), jnp.int32)
    if rounds is None:
        return size
    lines, rounds = indexing.pad_rows(live, _LINE).reshape(-1, _LINE), jnp.clip(rounds, 0, len(live) + 1)
    counts, rounds = count(lines, 1), rounds.astype(jnp.int32)
    passed = jnp.cumsum(counts, dtype=jnp.int32)[None, :] < rounds[:, None]
    line, left = count(passed, 1), rounds - count(jnp.where(passed, counts[None], 0), 1)
    within = count(jnp.cumsum(indexing.take(lines, line), axis=1, dtype=jnp.int32) < left[:, None], 1)
    return jnp.concatenate([jnp.where(rounds > 0, jnp.minimum(line * _LINE + within + 1, size), 0), size])
