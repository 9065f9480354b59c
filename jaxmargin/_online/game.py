"""One round of online learning, which every loop plays in the same way."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..rules import BaseRule

_STATIC = {"static": True}

# Gives ‖x‖². It is called only for a rule that needs it.
Norm = Callable[[], jax.Array]


class Model(NamedTuple):
    # With many classes, each has a line of w and an entry of b.
    w: Any
    b: jax.Array
    # Updates that may still be made. It goes negative if another is wanted after the last of them.
    allowance: jax.Array


class Rounds(NamedTuple):
    """One round, or a list of them."""

    rows: Any
    # The row's weight, times its label if that is ±1. A step of zero skips the round.
    steps: jax.Array
    # With many classes, the row's own.
    labels: Any = None


class Verdict(NamedTuple):
    # It is not finite if any score is not.
    margin: jax.Array
    # With many classes, the best of the others.
    rival: Any


class Played(NamedTuple):
    """What happened in a round, or in each of a list. The last two are None unless they are needed."""

    mistaken: jax.Array
    # τ times the step.
    moves: Any
    rivals: Any


def _classes(scores: jax.Array) -> jax.Array:
    return lax.broadcasted_iota(jnp.int32, scores.shape, 0)


def judge(now: Rounds, scores: jax.Array) -> Verdict:
    """With many classes, they are the first axis of `scores`. The lowest wins a tie."""
    if now.labels is None:
        return Verdict(jnp.where(now.steps < 0, -scores, scores), None)
    own = _classes(scores) == now.labels[None]
    others = jnp.where(own, -jnp.inf, jnp.where(jnp.abs(scores) < jnp.inf, scores, jnp.inf))
    best = jnp.max(others, axis=0)
    rival = jnp.min(jnp.where(others == best[None], _classes(scores), len(scores)), axis=0)
    return Verdict(jnp.sum(jnp.where(own, scores, 0), axis=0) - best, rival)


def by_class(classes: jax.Array, move: jax.Array, own: jax.Array, rival: jax.Array) -> jax.Array:
    """What a move adds to each of the `classes`."""
    return jnp.where(classes == own, move, jnp.where(classes == rival, -move, 0))


def along(row: jax.Array) -> Callable[..., jax.Array]:
    """For `learn`, if each line of w moves along this `row`."""

    def add(w: jax.Array, move: jax.Array, by_line: jax.Array) -> jax.Array:
        return w + lax.broadcast_in_dim(by_line, w.shape, range(by_line.ndim)) * jnp.broadcast_to(row, w.shape)

    return add


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Game:
    rule: BaseRule
    bias: bool = dataclasses.field(metadata=_STATIC)
    # Whether the caller needs each round's move, and not only the model that they add up to.
    needs_moves: bool = dataclasses.field(metadata=_STATIC)

    @property
    def writes_moves(self) -> bool:
        return self.needs_moves and not self.rule.plain

    def _noted(self, mistaken: jax.Array, move: jax.Array, rival: Any) -> Played:
        return Played(mistaken, move if self.writes_moves else None, rival if self.needs_moves else None)

    def blank(self, rounds: Rounds) -> Played:
        """Of rounds in which nothing happened."""
        rivals = None if rounds.labels is None else jnp.zeros_like(rounds.labels)
        return self._noted(jnp.zeros(rounds.steps.shape, bool), jnp.zeros_like(rounds.steps), rivals)

    def moves(self, rounds: Rounds, played: Played) -> jax.Array:
        return jnp.where(played.mistaken, rounds.steps, 0) if self.rule.plain else played.moves

    def _tau(self, verdict: Verdict, norm: Norm) -> jax.Array:
        if not self.rule.reads_norms:
            return self.rule(verdict.margin, None)
        q = norm() + 1 if self.bias else norm()
        return self.rule(verdict.margin, q if verdict.rival is None else 2 * q)

    def is_eventful(self, now: Rounds, verdict: Verdict, norm: Norm) -> jax.Array:
        """Whether `learn` may have anything to do or to note. That includes a margin that is not finite."""
        margin, ceiling = verdict.margin, self.rule.ceiling()
        calm = (margin > 0) & (self._tau(verdict, norm) == 0) if ceiling is None else margin > ceiling
        return (now.steps != 0) & ~(calm & (margin < jnp.inf))

    def learn(
        self, model: Model, now: Rounds, verdict: Verdict, norm: Norm, add: Callable[..., jax.Array]
    ) -> tuple[Model, Played]:
        """`add(w, move, the move of each line)` adds the row. A margin that is not finite turns b into NaN."""
        live, allowed, tau = now.steps != 0, model.allowance > 0, self._tau(verdict, norm)
        wanted = live & (tau != 0)
        move = by_line = jnp.where(wanted & allowed, tau * now.steps, 0)
        if now.labels is not None:
            by_line = by_class(_classes(model.b), move, now.labels, verdict.rival)
        # Pallas cannot negate a flag that each warp holds.
        sound = (now.steps == 0) | (jnp.abs(verdict.margin) < jnp.inf)
        b = jnp.where(sound, model.b + by_line if self.bias else model.b, jnp.nan)
        learned = Model(add(model.w, move, by_line), b, jnp.where(wanted, model.allowance - 1, model.allowance))
        return learned, self._noted(live & allowed & (verdict.margin <= 0), move, verdict.rival)

    def play_round(self, model: Model, x: jax.Array, now: Rounds) -> tuple[Model, Played]:
        """With no branch. If it is skipped, `x` must be finite. With two classes, all may have an axis of lanes."""
        verdict = judge(now, jnp.sum(jnp.broadcast_to(x, model.w.shape) * model.w, axis=-1) + model.b)
        return self.learn(model, now, verdict, lambda: jnp.sum(x * x, axis=-1), along(x))
