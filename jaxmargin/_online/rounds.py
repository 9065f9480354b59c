"""Ways to play a list of rounds on a weight vector. All make the same updates, but suit different hardware."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .._backend import indexing, loops, single_kernel
from .._backend.hardware import Hardware
from .._backend.numerics import inner
from .._matrices.rows import DenseRows, Rows
from . import segments
from .game import Game, Model, Played, Rounds, Verdict, along, judge
from .segments import Standing

_GATHERED_BYTES = 2**21


def in_lockstep(X: jax.Array, game: Game, model: Model, rounds: Rounds) -> tuple[Model, Played]:
    """For many lanes side by side, each in its own order."""

    def one_round(model: Model, now: Rounds) -> tuple[Model, Played]:
        return game.play_round(model, jnp.where(now.steps != 0, indexing.take(X, now.rows), 0), now)

    return loops.scan(one_round, model, rounds)


def _entry[T](lists: T, place: jax.Array) -> T:
    return jax.tree.map(lambda values: indexing.at(values, place), lists)


def _entered(played: Played, place: jax.Array, new: Played) -> Played:
    return jax.tree.map(lambda values, value: indexing.put(values, place, value), played, new)


def row_by_row(X: Rows, game: Game, standing: Standing, rounds: Rounds) -> tuple[Standing, Played]:
    """For a CPU: a tight loop skips to the next round in which anything happens, and only then is anything written.

    Without `rounds.rows`, they take the rows of X in order. The lines of w are end to end.
    """

    def round_at(place: jax.Array) -> Rounds:
        now = _entry(rounds, place)
        return now._replace(rows=place) if now.rows is None else now

    def look(model: Model, place: jax.Array) -> tuple[jax.Array, Verdict]:
        now = round_at(place)

        def score(line: jax.Array, scores: jax.Array) -> jax.Array:
            return indexing.put(scores, line, X.row_times(now.rows, model.w, line))

        sums = X.row_times(now.rows, model.w) if now.labels is None else loops.fori_loop(len(model.b), score, model.b)
        return place, judge(now, sums + model.b)

    def span(model: Model, played: Played, start: jax.Array, stop: jax.Array) -> tuple[Model, Played]:
        def calm(seen: tuple[jax.Array, Verdict]) -> jax.Array:
            now = round_at(seen[0])
            return (seen[0] < stop) & ~game.is_eventful(now, seen[1], lambda: X.row_norm(now.rows))

        def next_event(model: Model, place: jax.Array) -> tuple[jax.Array, Verdict]:
            return loops.while_loop(calm, lambda seen: look(model, seen[0] + 1), look(model, place))

        def update(carry: Any) -> Any:
            (place, verdict), model, played = carry
            now = round_at(place)

            def add(w: jax.Array, move: jax.Array, _: jax.Array) -> jax.Array:
                if now.labels is None:
                    return X.add_row(now.rows, move, w)
                return X.add_row(now.rows, -move, X.add_row(now.rows, move, w, now.labels), verdict.rival)

            model, new = game.learn(model, now, verdict, lambda: X.row_norm(now.rows), add)
            return next_event(model, place + 1), model, _entered(played, place, new)

        return loops.while_loop(lambda carry: carry[0][0] < stop, update, (next_event(model, start), model, played))[1:]

    return segments.play_spans(span, standing, game.blank(rounds), single_kernel.while_loop)


def gathered(X: Rows, game: Game, standing: Standing, rounds: Rounds) -> tuple[Standing, Played]:
    """For rows in random order on a CPU: all the cores fetch a block into the cache, then one plays it."""

    def one_block(standing: Standing, block: Rounds) -> tuple[Standing, Played]:
        standing, played = row_by_row(DenseRows(X.chosen(block.rows)), game, standing, block._replace(rows=None))
        return standing.later(len(block.rows)), played

    return in_blocks(one_block, max(1, _GATHERED_BYTES // (X.shape[1] * X.dtype.itemsize)), standing, rounds)


def by_feature_blocks(
    X: jax.Array, game: Game, model: Model, rounds: Rounds, hardware: Hardware
) -> tuple[Model, Played]:
    """For rounds in the given order on an accelerator."""

    def one_block(model: Model, block: Rounds) -> tuple[Model, Played]:
        Z = DenseRows(indexing.take(X, block.rows))
        finite = Z.finite()
        Z = Z.keep(finite)
        scores = Z.times(model.w.T).T
        scored = model._replace(w=jnp.where(jnp.broadcast_to(finite, scores.shape), scores, jnp.nan))
        resolved, played, factors = resolve(inner(Z.values, Z.values), game, scored, block, hardware)
        return resolved._replace(w=model.w + Z.combine(factors.T).T), played

    return in_blocks(one_block, hardware.round_block, model, rounds)


def in_blocks[T](
    play: Callable[[T, Rounds], tuple[T, Played]], most: int, start: T, rounds: Rounds
) -> tuple[T, Played]:
    count = len(rounds.steps)
    size = indexing.even_size(count, most)
    blocks = jax.tree.map(lambda values: indexing.pad_rows(values, size).reshape(-1, size), rounds)
    end, played = loops.scan(play, start, blocks)
    return end, jax.tree.map(lambda values: values.ravel()[:count], played)


def eventful(game: Game, model: Model, block: Rounds, norms: jax.Array) -> tuple[jax.Array, Verdict]:
    """For each round of a block whose scores are `model.w`, if no update came before it."""
    verdict = judge(block, model.w + model.b[..., None])
    return game.is_eventful(block, verdict, lambda: norms), verdict


def resolve(
    gram: jax.Array, game: Game, model: Model, block: Rounds, hardware: Hardware
) -> tuple[Model, Played, jax.Array]:
    """Play a block whose scores are `model.w`, jumping from one update to the next. Also gives each line's moves."""
    size, norms = len(gram), jnp.diagonal(gram)
    places = jnp.arange(size, dtype=jnp.int32)

    def next_event(model: Model, after: Any) -> tuple[jax.Array, Verdict]:
        events, verdict = eventful(game, model, block, norms)
        place = size - hardware.largest(jnp.where((places > after) & events, size - places, 0))
        return place, _entry(verdict, place)

    def update(carry: Any) -> Any:
        (place, verdict), model, played, factors = carry

        def add(both: tuple[jax.Array, jax.Array], *moves: jax.Array) -> Any:
            own = (places == place).astype(gram.dtype)
            return along(indexing.at(gram, place))(both[0], *moves), along(own)(both[1], *moves)

        norm = functools.partial(indexing.at, norms, place)
        model, new = game.learn(model._replace(w=(model.w, factors)), _entry(block, place), verdict, norm, add)
        model, factors = model._replace(w=model.w[0]), model.w[1]
        return next_event(model, place), model, loops.select(places == place, new, played), factors

    start = next_event(model, -1), model, game.blank(block), jnp.zeros_like(model.w)
    return hardware.tight_loop(lambda carry: carry[0][0] < size, update, start)[1:]
