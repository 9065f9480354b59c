"""The loop over epochs that both Perceptrons share, and its book-keeping."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._backend import derivatives, indexing, lanes, loops, programs
from .._backend.hardware import Hardware
from .._backend.numerics import add_carefully
from .._checks import arguments, faults
from .._checks.faults import Fault
from .._checks.status import Status
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import orders
from .result import Carries, PerceptronResult
from .rounds import Model
from .spaces import Coefficients, Features, Space

_NO_DERIVATIVE = (
    "A Perceptron run cannot be differentiated, since it jumps with each mistake. Use svm, or hold the run fixed "
    "with jax.lax.stop_gradient."
)
_LEAST_CHUNK, _LIVE_CHUNKS = 256, 8
UNLIMITED = np.int32(np.iinfo(np.int32).max)


@dataclasses.dataclass(frozen=True)
class RunPlan:
    """What is settled about a run before any value is seen."""

    # The Perceptron proper: keep one order, and go on until an epoch is clean or the updates are spent.
    until_clean: bool
    bias: bool
    average: bool
    record: bool
    # The length of `mistaken`, in epochs.
    recorded_epochs: int
    hardware: Hardware


class RunLane(NamedTuple):
    """The inputs that runs on the same rows and kernel may differ in."""

    y: Any
    weights: Any
    where: Any
    # The key's words, or None for the given order.
    seeds: Any
    epochs: Any
    updates: Any = UNLIMITED
    init: PerceptronResult | None = None
    # For a run that is played in several calls.
    first_epoch: Any = np.int32(0)
    # If X is padded, the slots of the rows before that. No other is visited.
    live: orders.Rectangle | None = None


class _Tally(NamedTuple):
    model: Model
    mistakes: jax.Array
    rounds: jax.Array
    last_mistake: jax.Array
    coef: jax.Array | None
    sums: tuple[jax.Array, jax.Array] | None
    carries: Carries | None
    counts: jax.Array | None
    mistaken: jax.Array | None

    @property
    def vector(self) -> jax.Array:
        return self.model.w if self.coef is None else self.coef


def _add_counts(a: jax.Array, b: jax.Array) -> jax.Array:
    return a + jnp.minimum(b.astype(a.dtype), jnp.iinfo(a.dtype).max - a)


def _play_chunk(
    space: Space, tally: _Tally, rows: jax.Array, steps: jax.Array, first: Any, keyed: bool, plan: RunPlan
) -> _Tally:
    """Play the slots that hold `rows`, some of them empty. `first` is their first place in `mistaken`."""
    n = steps.shape[0]
    steps = jnp.where(rows < n, indexing.take(steps, rows), 0)
    model, updated = space.play(tally.model, jnp.minimum(rows, n - 1), steps, plan.bias, keyed)

    places, played = jnp.arange(rows.shape[0], dtype=jnp.int32), steps != 0
    last = jnp.max(jnp.where(updated, places, -1))
    count, through_last = (jnp.sum(mask, dtype=jnp.int32) for mask in (played, played & (places <= last)))
    moves = jnp.where(updated, steps, 0)
    new = tally._replace(
        model=model,
        mistakes=_add_counts(tally.mistakes, jnp.maximum(tally.model.allowance, 0) - jnp.maximum(model.allowance, 0)),
        rounds=_add_counts(tally.rounds, count),
        last_mistake=jnp.where(last >= 0, _add_counts(tally.rounds, through_last), tally.last_mistake),
    )
    if tally.coef is not None:
        new = new._replace(coef=tally.coef.at[rows].add(moves, mode="drop"))
    if tally.sums is not None and tally.carries is not None:
        # An update stays in w for its own round and each later one.
        lasting = moves * (count + 1 - jnp.cumsum(played, dtype=jnp.int32)).astype(moves.dtype)
        length = count.astype(moves.dtype)
        total = space.add_updates(length * tally.vector, rows, lasting)
        b_total = length * tally.model.b + (jnp.sum(lasting) if plan.bias else 0)
        uncounted = (count - (new.rounds - tally.rounds).astype(count.dtype)).astype(moves.dtype)
        w = add_carefully(tally.sums[0], tally.carries.w, total)
        b = add_carefully(tally.sums[1], tally.carries.b, b_total)
        carries = Carries(w[1], b[1], *add_carefully(*tally.carries[2:], uncounted))
        new = new._replace(sums=(w[0], b[0]), carries=carries)
    if tally.counts is not None:
        new = new._replace(counts=tally.counts.at[rows].add(updated.astype(tally.counts.dtype), mode="drop"))
    if tally.mistaken is not None:
        new = new._replace(mistaken=lax.dynamic_update_slice(tally.mistaken, updated, (first,)))
    return new


def _cycle(
    one_epoch: Callable[..., _Tally], tally: _Tally, epochs: jax.Array, rows: jax.Array
) -> tuple[_Tally, jax.Array]:
    """Repeat `one_epoch` until it makes no update, and say whether that came before a limit did."""

    def unsettled(carry: tuple[jax.Array, jax.Array, _Tally]) -> jax.Array:
        epoch, before, model = carry[0], carry[1], carry[2].model
        return (epoch < epochs) & (model.allowance != before) & (model.allowance >= 0) & ~jnp.isnan(model.b)

    def again(carry: tuple[jax.Array, jax.Array, _Tally]) -> tuple[jax.Array, jax.Array, _Tally]:
        epoch, _, tally = carry
        return epoch + 1, tally.model.allowance, one_epoch(epoch, tally)

    _, before, tally = loops.while_loop(unsettled, again, (jnp.int32(0), jnp.int32(-1), tally))
    settled, spent = tally.model.allowance == before, tally.model.allowance < 0
    # It has settled once every row has passed since the last mistake, wherever in the order that was.
    ending = _add_counts(tally.last_mistake, jnp.where(settled, rows, 0))
    return tally._replace(rounds=jnp.where(settled | spent, ending, tally.rounds)), settled


def _run_lane(space: Space, lane: RunLane, side_by_side: int, plan: RunPlan) -> tuple[PerceptronResult, jax.Array]:
    n, dtype = lane.y.shape[0], lane.y.dtype
    keyed = lane.seeds is not None
    used = lane.where & (lane.weights > 0)
    steps = jnp.where(used, lane.y * lane.weights, 0)
    rectangle = lane.live or orders.Rectangle.of(n)
    slots, chunk = rectangle.slots if keyed else rectangle.rows, plan.hardware.order_chunk // side_by_side
    chunk = max(min(chunk, n // _LIVE_CHUNKS) if lane.live else chunk, _LEAST_CHUNK)
    chunks = indexing.tiles_in(slots, chunk)
    chunk = chunk if lane.live else indexing.tiles_in(slots, chunks)

    zero = jnp.zeros((), arguments.count_dtype())
    blank = jnp.zeros(space.length, dtype), jnp.zeros((), dtype)
    init = lane.init or PerceptronResult(*blank, zero, zero, zero, jnp.int32(Status.CONVERGED), sums=blank)
    assert init.w is not None
    tally = _Tally(
        Model(init.w, init.b, lane.updates),
        init.mistakes,
        init.rounds,
        init.last_mistake,
        coef=space.first_coef(),
        sums=init.sums if plan.average else None,
        carries=(init.carries or Carries.none(*blank)) if plan.average else None,
        counts=jnp.zeros(n, zero.dtype) if plan.record else None,
        mistaken=jnp.zeros(plan.recorded_epochs * chunks * chunk, bool) if plan.recorded_epochs else None,
    )
    found = {
        Fault.WEIGHTS: faults.bad_weights(jnp.where(lane.where, lane.weights, 0)),
        Fault.LABELS: faults.bad_labels(lane.y, used),
        Fault.LIMIT: (lane.epochs < 1) | (lane.updates < 0),
        Fault.INIT: (init.status == int(Status.INVALID_INPUT)) | faults.not_finite((init.w, init.b)),
        **space.found(used),
    }

    def rows_at(epoch: Any, places: jax.Array) -> jax.Array:
        epoch = 0 if plan.until_clean else lane.first_epoch + epoch
        return orders.rows_at(lane.seeds, rectangle, epoch, places) if keyed else places

    def one_epoch(epoch: jax.Array, tally: _Tally) -> _Tally:
        def one_chunk(index: jax.Array, tally: _Tally) -> _Tally:
            def draw() -> jax.Array:
                return rows_at(epoch, index * chunk + jnp.arange(chunk, dtype=jnp.int32))

            rows = plan.hardware.apart(draw) if keyed else draw()
            return _play_chunk(space, tally, rows, steps, (epoch * chunks + index) * chunk, keyed, plan)

        if not plan.until_clean:
            tally = tally._replace(model=tally.model._replace(allowance=lane.updates))
        return loops.fori_loop(chunks, one_chunk, tally)

    status = jnp.int32(Status.CONVERGED)
    if plan.until_clean:
        tally, settled = _cycle(one_epoch, tally, lane.epochs, jnp.sum(used))
        status = jnp.where(settled, status, jnp.int32(Status.MAX_STEPS))
    else:
        tally = loops.fori_loop(lane.epochs, one_epoch, tally)

    mistaken = tally.mistaken
    if mistaken is not None:
        places = jnp.arange(chunks * chunk, dtype=jnp.int32)

        def without_empty_slots(flags: tuple[jax.Array, jax.Array]) -> jax.Array:
            return orders.in_filled_slots(flags[1], rows_at(flags[0], places), n, plan.hardware)

        epochs = jnp.arange(plan.recorded_epochs, dtype=jnp.int32)
        mistaken = lax.map(without_empty_slots, (epochs, mistaken.reshape(plan.recorded_epochs, -1))).ravel()

    overflow = faults.not_finite((tally.model.b, tally.vector))
    fault = faults.first({**found, Fault.OVERFLOW: found.get(Fault.OVERFLOW, False) | overflow})
    w = tally.model.w if tally.coef is None else None
    result = PerceptronResult(
        w, tally.model.b, tally.mistakes, tally.rounds, tally.last_mistake, status,
        coef=tally.coef, sums=tally.sums, counts=tally.counts, mistaken=mistaken, carries=tally.carries,
    )  # fmt: skip
    status = jnp.where(fault > 0, jnp.int32(Status.INVALID_INPUT), status)
    return dataclasses.replace(faults.spoil(result, fault > 0), status=status), fault


@programs.jit("plan")
def run(X: Rows, kernel: BaseKernel, lane: RunLane, plan: RunPlan) -> tuple[PerceptronResult, jax.Array]:
    """The result and its fault. `lane.seeds` is still the key."""
    hardware, (n, width), linear = plan.hardware, X.shape, kernel.explicit
    fits = n * n * X.dtype.itemsize <= hardware.memory

    def at_once(own_entries: int) -> int:
        entries = own_entries + (8 * _LEAST_CHUNK + 4 * width if linear else 3 * hardware.round_block * (n + width))
        return hardware.side_by_side(hardware.memory // (entries * X.dtype.itemsize))

    def run_all(shared: tuple[Any, BaseKernel], many: RunLane) -> tuple[PerceptronResult, jax.Array]:
        used, count = jnp.any(many.where & (many.weights > 0), axis=0), lanes.count(many)
        store = fits and count >= 3
        space = Features(shared[0], hardware) if linear else Coefficients.of(*shared, used, hardware, store=store)
        together = max(1, min(at_once(0), count))
        return lanes.map_lanes(lambda lane: _run_lane(space, lane, together, plan), many, together)

    def lists_at_once(length: int) -> int:
        stored = n * n if fits and not linear and length >= 3 else 0
        return at_once(stored + hardware.round_block * (hardware.round_block + width)) // length

    if lane.seeds is not None:
        lane = lane._replace(seeds=orders.seeds(lane.seeds, n))
    play = functools.partial(lanes.run_sharing, run_all, lists_at_once)
    result, fault = derivatives.without_derivative(_NO_DERIVATIVE, play, (X, kernel), lane)
    return dataclasses.replace(result, kernel=kernel), fault
