"""The loop over the epochs of one run."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import indexing, loops
from .._checks import arguments, faults
from .._checks.faults import Fault
from .._checks.status import Status
from . import orders, segments
from .game import Game, Model, Rounds
from .plan import RunLane, RunPlan
from .result import Carries, History, PerceptronResult
from .spaces import Space
from .totals import Chunk, Totals, add_counts

LEAST_CHUNK, _LIVE_CHUNKS = 256, 8


class _Tally(NamedTuple):
    model: Model
    totals: Totals
    # With snapshots, in rising order: the rounds still to play before each, and its totals or the latest on the way.
    due: Any
    snapshots: Totals | None
    counts: jax.Array | None
    # For each slot of each epoch: whether it was a mistake, its move and its rival.
    trail: Any


def _play_chunk(space: Space, game: Game, tally: _Tally, rounds: Rounds, first: Any, more_to_come: jax.Array) -> _Tally:
    """`first` is its first place in the trail."""
    ends = segments.ends_after(rounds.steps != 0, tally.due)
    models, played = space.play(game, tally.model, rounds, ends, more_to_come)
    totals = Chunk(space, game, rounds, played, ends).totals(tally.totals, tally.model.allowance, models)
    new = tally._replace(**jax.tree.map(lambda leaf: leaf[-1], {"model": models, "totals": totals}))
    if tally.due is not None:
        taken = loops.select_rows(tally.due > 0, jax.tree.map(lambda leaf: leaf[:-1], totals), tally.snapshots)
        new = new._replace(due=jnp.maximum(tally.due - segments.count(rounds.steps != 0, 0), 0), snapshots=taken)
    if tally.counts is not None:
        new = new._replace(counts=tally.counts.at[rounds.rows].add(played.mistaken.astype(tally.counts.dtype)))
    if tally.trail is not None:
        played = played._replace(moves=game.moves(rounds, played))
        trail = jax.tree.map(lambda old, part: lax.dynamic_update_slice(old, part, (first,)), tally.trail, played)
        new = new._replace(trail=trail)
    return new


def _cycle(
    one_epoch: Callable[..., _Tally], tally: _Tally, epochs: jax.Array, rows: jax.Array
) -> tuple[_Tally, jax.Array]:
    """Repeat `one_epoch` until it makes no update, and say whether that came before a limit did."""

    def unsettled(carry: tuple[jax.Array, jax.Array, _Tally]) -> jax.Array:
        epoch, before, model = carry[0], carry[1], carry[2].model
        return (epoch < epochs) & (model.allowance != before) & (model.allowance >= 0) & ~jnp.isnan(model.b).any()

    def again(carry: tuple[jax.Array, jax.Array, _Tally]) -> tuple[jax.Array, jax.Array, _Tally]:
        epoch, _, tally = carry
        return epoch + 1, tally.model.allowance, one_epoch(epoch, tally)

    _, before, tally = loops.while_loop(unsettled, again, (jnp.int32(0), jnp.int32(-1), tally))
    settled, spent, totals = tally.model.allowance == before, tally.model.allowance < 0, tally.totals
    # It has settled once every row has passed since the last mistake, wherever in the order that was.
    ending = add_counts(totals.last_mistake, jnp.where(settled, rows, 0))
    return tally._replace(totals=totals._replace(rounds=jnp.where(settled | spent, ending, totals.rounds))), settled


def _chunks(space: Space, lane: RunLane, side_by_side: int, plan: RunPlan) -> tuple[Any, int]:
    """How many lists of rounds an epoch is played in, and their length."""
    n, rectangle, hardware = len(lane.y), lane.live or orders.Rectangle.of(len(lane.y)), plan.hardware
    slots, size = rectangle.rows if lane.seeds is None else rectangle.slots, hardware.order_chunk // side_by_side
    if not (space.explicit or plan.goes_on):
        # Between two lists, the score of every row would have to be brought up to date.
        size = n if lane.seeds is None else orders.Rectangle.of(n).slots
        return indexing.tiles_in(slots, size), size
    if lane.live:
        size = max(min(size, n // _LIVE_CHUNKS), LEAST_CHUNK)
        return indexing.tiles_in(slots, size), size
    if lane.snapshots is not None and not hardware.visits_rows:
        # There a list is played again for each snapshot in it.
        size = min(size, slots // (8 * len(lane.snapshots.ranks)))
    count = indexing.tiles_in(slots, max(size, LEAST_CHUNK))
    return count, indexing.tiles_in(slots, count)


def _first_totals(space: Space, lane: RunLane, plan: RunPlan) -> tuple[Model, Totals]:
    lines, zero = () if plan.classes is None else (plan.classes,), jnp.zeros((), arguments.count_dtype())
    w, b = jnp.zeros((*lines, space.length), lane.y.dtype), jnp.zeros(lines, lane.y.dtype)
    init: Any = lane.init or PerceptronResult(w, b, zero, zero, zero, zero, zero, coef=w, sums=(w, b))
    averages = (init.sums, init.carries or Carries.none(w, b)) if plan.average else (None, None)
    counts = init.mistakes, init.updates, init.rounds, init.last_mistake
    return Model(init.w, init.b, lane.updates), Totals(
        init.w if space.explicit else init.coef, init.b, *counts, *averages
    )


def _result(space: Space, totals: Totals, status: jax.Array, **more: Any) -> PerceptronResult:
    if not space.explicit and totals.b.ndim:
        # As in an SVM, coef has a column for each class.
        totals = jax.tree.map(jnp.transpose, totals)
    fields: dict[str, Any] = {"w": None, "w" if space.explicit else "coef": totals.vector} | totals._asdict() | more
    del fields["vector"]
    return PerceptronResult(**fields, status=status)


def run_lane(space: Space, lane: RunLane, side_by_side: int, plan: RunPlan) -> tuple[PerceptronResult, jax.Array]:
    n, keyed, used = len(lane.y), lane.seeds is not None, lane.where & (lane.weights > 0)
    wrong = faults.wrong_labels(lane.y) if plan.classes is None else faults.wrong_classes(lane.y, plan.classes)
    labels = None if plan.classes is None else jnp.where(wrong, 0, lane.y).astype(jnp.int32)
    steps = jnp.where(used, lane.y * lane.weights if labels is None else lane.weights, 0)
    game = Game(lane.rule, plan.bias, plan.average or bool(plan.recorded_epochs) or not space.explicit)
    rectangle, (chunks, size) = lane.live or orders.Rectangle.of(n), _chunks(space, lane, side_by_side, plan)

    model, start = _first_totals(space, lane, plan)
    tally = _Tally(model, start, None, None, jnp.zeros(n, start.rounds.dtype) if plan.record else None, None)
    if plan.recorded_epochs:
        zeros = jnp.zeros(plan.recorded_epochs * chunks * size, steps.dtype)
        blank = game.blank(Rounds(None, zeros, None if labels is None else zeros.astype(jnp.int32)))
        tally = tally._replace(trail=blank._replace(moves=zeros))
    if lane.snapshots is not None:
        copies = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(lane.snapshots.ranks), *leaf.shape)), start)
        tally = tally._replace(due=lane.snapshots.rising, snapshots=copies)

    def rows_at(epoch: Any, places: jax.Array) -> jax.Array:
        epoch = 0 if plan.until_clean else lane.first_epoch + epoch
        return orders.rows_at(lane.seeds, rectangle, epoch, places) if keyed else places

    def one_epoch(epoch: jax.Array, tally: _Tally) -> _Tally:
        def one_chunk(index: jax.Array, tally: _Tally) -> _Tally:
            def draw() -> jax.Array:
                return rows_at(epoch, index * size + jnp.arange(size, dtype=jnp.int32))

            rows = plan.hardware.apart(draw) if keyed else draw()
            own_steps, own_labels = jax.tree.map(lambda values: indexing.take(values, rows), (steps, labels))
            rounds = Rounds(jnp.minimum(rows, n - 1), jnp.where(rows < n, own_steps, 0), own_labels)
            more = (epoch + 1 < lane.epochs) | (lane.live is not None and index + 1 < chunks)
            more = jnp.bool(True) if plan.until_clean or plan.goes_on else more
            return _play_chunk(space, game, tally, rounds, (epoch * chunks + index) * size, more)

        if not plan.until_clean:
            tally = tally._replace(model=tally.model._replace(allowance=lane.updates))
        return loops.fori_loop(chunks, one_chunk, tally)

    status = jnp.int32(Status.CONVERGED)
    if plan.until_clean:
        tally, settled = _cycle(one_epoch, tally, lane.epochs, jnp.sum(used))
        status = jnp.where(settled, status, jnp.int32(Status.MAX_STEPS))
    else:
        tally = loops.fori_loop(lane.epochs, one_epoch, tally)

    fields: dict[str, Any] = {"counts": tally.counts} | ({"w": tally.model.w} if plan.keeps_scores else {})
    if tally.trail is not None:

        def without_empty_slots(epoch: tuple[jax.Array, Any]) -> Any:
            rows = rows_at(epoch[0], jnp.arange(chunks * size, dtype=jnp.int32))
            return orders.in_filled_slots(epoch[1], rows, n, plan.hardware)

        by_epoch = jax.tree.map(lambda values: values.reshape(plan.recorded_epochs, -1), tally.trail)
        trail = lax.map(without_empty_slots, (jnp.arange(plan.recorded_epochs, dtype=jnp.int32), by_epoch))
        mistaken, moves, rivals = jax.tree.map(jnp.ravel, trail)
        seeds = lane.seeds if keyed else orders.no_seeds(n)
        first = start.vector if space.explicit else None
        history = History(
            first, start.b, jnp.asarray(plan.bias, steps.dtype), jnp.bool(keyed), seeds, used, labels, moves, rivals
        )
        fields |= {"mistaken": mistaken, "history": history}

    found = space.found(used)
    overflow = faults.not_finite((tally.model.b, tally.totals.vector))
    found |= {
        Fault.WEIGHTS: faults.bad_weights(jnp.where(lane.where, lane.weights, 0)),
        Fault.LABELS if labels is None else Fault.CLASS_LABELS: jnp.any(used & wrong),
        Fault.LIMIT: (lane.epochs < 1) | (lane.updates < 0),
        Fault.RULE: lane.rule.invalid(),
        Fault.SNAPSHOTS: lane.snapshots is not None and lane.snapshots.rising[0] < 0,
        Fault.INIT: lane.init is not None
        and (lane.init.status == int(Status.INVALID_INPUT)) | faults.not_finite(model[:2]),
        Fault.OVERFLOW: found.get(Fault.OVERFLOW, False) | overflow,
    }
    fault = faults.first(found)

    def finished(totals: Totals, **more: Any) -> PerceptronResult:
        result = faults.spoil(_result(space, totals, status, **more), fault > 0)
        return dataclasses.replace(result, status=jnp.where(fault > 0, jnp.int32(Status.INVALID_INPUT), status))

    result = finished(tally.totals, **fields)
    if lane.snapshots is not None:
        in_given_order = jax.tree.map(lambda leaf: indexing.take(leaf, lane.snapshots.ranks), tally.snapshots)
        result = dataclasses.replace(result, snapshots=jax.vmap(finished)(in_given_order))
    return result, fault
