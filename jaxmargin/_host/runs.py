"""Perceptron runs on the caller's rows, a few epochs at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._backend import hardware, lanes, loops, programs
from .._backend.indexing import round_up, tiles_in
from .._checks import faults
from .._checks.faults import Fault
from .._checks.status import Status
from .._matrices.kernels import LINEAR, BaseKernel
from .._matrices.rows import Rows
from .._online.orders import Rectangle
from .._online.plan import UNLIMITED, RunLane, RunPlan
from .._online.result import PerceptronResult
from .._online.runs import run as traced_run
from ..rules import BaseRule
from . import packing
from .progress import Progress, Slice
from .sizes import padded, run_class, size_class


@programs.jit("plan")
def _advance(
    X: Rows,
    kernel: BaseKernel,
    rule: BaseRule,
    steps: Any,
    state: Any,
    seed: Any,
    limits: Any,
    live: Rectangle,
    plan: RunPlan,
) -> Any:
    """A state is a run and whether it has ended. `limits` are the first epoch, how many to play, and the updates."""
    key, X = None if seed is None else jax.random.key(seed), jax.tree.map(lambda leaf: leaf[0], X)

    def play(lane: Any) -> Any:
        steps, (before, ended) = lane
        left = limits[2] - before.mistakes.astype(jnp.int32) if plan.until_clean else UNLIMITED
        inputs = RunLane(
            jnp.sign(steps), jnp.abs(steps), steps != 0, rule, key, limits[1], left, before, limits[0], live
        )
        run = traced_run(X, kernel, inputs, plan)[0].with_kernel(LINEAR)
        over = (run.status == int(Status.INVALID_INPUT)) | (plan.until_clean & (run.ok | (left == 0)))
        # A lane that has ended rides along with the others, but keeps the result that it ended with.
        return loops.select(ended, before, run), ended | over

    return lanes.map_lanes(play, (steps, state), lanes.count(steps))


def _shuffled_rows(rows: int) -> int:
    """The rows and the padding that are put in random order. Every seeded result depends on this number."""
    return size_class(rows, 512, least=64) if rows <= 512 else round_up(rows - 64, 1 << (rows.bit_length() - 4)) + 64


def play(
    X: Any,
    steps: Callable[[int], np.ndarray],
    start: PerceptronResult,
    progress: Progress,
    *,
    kernel: BaseKernel,
    rule: BaseRule,
    bias: bool,
    passes: int,
    seed: Any = None,
    max_updates: int | None = None,
) -> PerceptronResult:
    """Go on from a stack of runs in float64. `steps(k)` has each row's label, times its weight, for the k-th of them.

    Without a `seed` the rows are taken in order. With `max_updates`, a run also ends at that or at a clean pass.
    With a kernel, `coef` is on these rows, and the `w` of `start` holds the score of each without b.
    """
    linear, dtype = kernel.explicit, X.dtype.type
    packed = packing.choose(X, kernel, bias=False, once=linear)
    packed = packed.for_one_pass() if linear else packed
    average, count, passes = start.sums is not None, len(start), min(passes, int(UNLIMITED))
    updates = UNLIMITED if max_updates is None else min(max_updates, int(UNLIMITED))
    visited = X.shape[0] if seed is None else _shuffled_rows(X.shape[0])
    with packed.computing(dtype):
        plan = RunPlan(max_updates is not None, bias, average, False, 0, hardware.current(), keeps_scores=not linear)
        plan = dataclasses.replace(plan, goes_on=not linear and passes > 1)
        rows = run_class(visited, packed.row_entries(X), shuffled=seed is not None)
        # A kernel's values are computed for the padding too.
        rows = rows if linear else size_class(visited, 512, least=256)
        placed = jax.device_put(packed.stack([X], (rows, packed.padded_width(rows, X.shape[1], 16)), dtype))
        kernel, rule = kernel.checked(placed), rule.checked(dtype)
    length, padded_length = (X.shape[1], placed.shape[1]) if linear else (X.shape[0], rows)
    live = Rectangle.of(visited).traced()

    def learn(models: np.ndarray) -> Any:
        def pick(leaf: np.ndarray) -> np.ndarray:
            return leaf[models] if leaf.ndim == 1 else padded([leaf[k] for k in models], padded_length, leaf.dtype)

        def advance(state: Any, until: int) -> Slice:
            played, until = state[0], min(until, passes)
            limits = np.array([played, until - played, updates], np.int32)
            run, ended = _advance(placed, kernel, rule, signed, state[1], seed, limits, live, plan)
            return Slice((until, (run, ended)), 1 if np.asarray(ended).all() else until / passes)

        first = jax.tree.map(pick, start).resumed(dtype, average), np.zeros(len(models), bool)
        # Counts are 64-bit whatever the dtype of the rows.
        with packed.computing(dtype, x64=True):
            signed = padded([steps(k) for k in models], rows, dtype)
            signed = jax.device_put(signed) if passes > 1 else signed
            work = (32 if linear else X.shape[0] // 4 + 32) * X.shape[0] * (min(placed.shape[1], 1024) + 32)
            return jax.tree.map(np.asarray, progress.drive(advance, (0, first), len(models), work, 64)[1][0])

    def joined(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate([part if part.ndim == 1 else part[:, :length] for part in parts])

    # With a kernel, the runs of one call share its values.
    groups = np.array_split(np.arange(count), tiles_in(count, plan.hardware.side_by_side(count)) if linear else 1)
    runs = jax.tree.map(joined, *progress.map(learn, groups))
    if np.any(runs.status == Status.INVALID_INPUT):
        with packed.computing(dtype):
            faults.raise_for(faults.first({Fault.KERNEL: kernel.invalid(), Fault.RULE: rule.invalid()}))
        cause = "The scores overflow" if rule.ceiling() is not None else "The rule gave NaN, or the scores overflow"
        raise ValueError(f"{cause} {X.dtype}. Scale the features.")
    return runs.resumed(np.float64, average)
