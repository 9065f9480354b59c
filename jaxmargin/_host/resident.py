"""Rows on the device in one dtype, and the stages of `svm` run on them in slices."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from .._backend import lanes, programs
from .._checks.faults import Fault
from .._checks.status import Status
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from .._qp.driver import RUNNING
from .._qp.problem import FitPlan
from .._svm import stages
from .._svm.path import Start
from .._svm.plan import FitLane
from . import survey
from .progress import Progress, Slice
from .sizes import padded
from .tasks import Request, Solution, Task


def _each(function: Callable[..., Any], plan: FitPlan, *many: Any) -> Any:
    return lanes.map_lanes(lambda one: function(*one), many, plan.hardware.side_by_side(lanes.count(many)))


@programs.jit("plan", "fits")
def _prepare(X: Rows, kernel: BaseKernel, used: jax.Array, plan: FitPlan, fits: int) -> stages.Prepared:
    return _each(lambda X, used: stages.prepare(X, kernel, used, plan, fits), plan, X, used)


@programs.jit("plan")
def _begin(prepared: stages.Prepared, many: FitLane, plan: FitPlan) -> Any:
    return _each(functools.partial(stages.begin, plan=plan), plan, prepared, many)


@programs.jit(donate="state")
def _advance(prepared: stages.Prepared, posed: stages.Posed, state: Any, until: jax.Array) -> Any:
    def go(prepared: stages.Prepared, posed: stages.Posed, state: Any) -> Any:
        state = stages.advance(prepared, posed, state, until)
        return state, posed.problem.violation(state.point.coef, state.point.scores)

    return _each(go, posed.problem.plan, prepared, posed, state)


@programs.jit("repair")
def _finish(prepared: stages.Prepared, posed: stages.Posed, state: Any, repair: bool) -> stages.Outcome:
    return _each(functools.partial(stages.finish, repair=repair), posed.problem.plan, prepared, posed, state)


class _Fetched(NamedTuple):
    """The fields of a result that the host needs."""

    coef: Any
    free: Any
    b: Any
    w: Any
    status: Any
    primal: Any
    gap: Any
    steps: Any


class Attempt(NamedTuple):
    solutions: list[Solution]
    fault: int
    # The stacked result, still on the device, for the next attempt to start from.
    fit: Any = None


class Resident:
    """Tasks are solved side by side: one on each block of rows, or all on the only one."""

    def __init__(self, blocks: list[Any], rows: int, request: Request, dtype: Any, fits: int) -> None:
        self._request, self._rows, self._dtype, self._width = request, rows, dtype, blocks[0].shape[1]
        kernel, packing = request.kernel, request.packing
        self._centres = packing.centres(blocks, kernel, dtype)
        X = packing.stack(blocks, rows, dtype, self._centres)
        careful = dtype == np.float64 and any(survey.has_long_rows(block, kernel, dtype) for block in blocks)
        used = padded([np.ones(block.shape[0], bool) for block in blocks], rows, bool)
        with packing.computing(dtype):
            self.plan = dataclasses.replace(request.plan(X), centred=self._centres is not None, careful=careful)
            self._prepared = _prepare(X, kernel.checked(X), used, self.plan, min(fits, 3))
        self._step_work = 256 * rows * (min(X.shape[1], 1024) + 32)

    def attempt(self, tasks: list[Task], start: Start | None, limit: int, progress: Progress, jobs: int) -> Attempt:
        request, dtype, plan = self._request, self._dtype, self.plan
        costs = padded([task.cost for task in tasks], self._rows, np.float64)
        weights = padded(list(costs), self._rows, dtype)
        # A weight that float32 rounds to zero would drop its row unnoticed.
        if np.count_nonzero(weights) != np.count_nonzero(costs):
            return Attempt([], Fault.COST)
        many = FitLane(
            y=padded([task.y for task in tasks], self._rows, dtype),
            C=np.ones(1, dtype),
            weights=weights,
            tol=np.full(1, request.tol, dtype),
            max_steps=np.full(1, min(limit, 2**31 - 1), np.int32),
            start=jax.tree.map(self._in_own_dtype, start),
            excess=(costs - weights).astype(dtype) if dtype == np.float32 else None,
        )

        def advance(state: Any, until: int) -> Slice:
            state, violation = _advance(self._prepared, posed, state, np.int32(until))
            if not np.any(np.asarray(state.status) == RUNNING):
                return Slice(state, 1)
            # The violation falls about geometrically from 2 to tol.
            worst = max(request.tol, float(np.asarray(violation).max()))
            done = np.clip(np.log(2 / worst) / np.log(max(2 / request.tol, 2)), 0, 0.99)
            return Slice(state, float(done), f"violation {worst:.1e}")

        with request.packing.computing(dtype):
            posed, state = _begin(self._prepared, many, plan)
            in_turn = len(tasks) // plan.hardware.side_by_side(len(tasks))
            first = 16 * plan.method.AUDIT_PERIOD // in_turn
            state = progress.drive(advance, state, jobs, self._step_work * in_turn, first)
            outcome = _finish(self._prepared, posed, state, repair=False)
            # Few fits need their model repaired, so it is compiled apart. One that stalls in float32 will go on.
            endings = set(np.asarray(outcome.fit.status).tolist())
            if Status.MAX_STEPS in endings or (Status.STALLED in endings and dtype == np.float64):
                outcome = _finish(self._prepared, posed, state, repair=True)
        found = jax.tree.map(np.asarray, _Fetched(*(getattr(outcome.fit, name) for name in _Fetched._fields)))
        scores, fault = np.asarray(outcome.scores), np.asarray(outcome.fault).max()
        return Attempt([self._solution(found, scores, k, task) for k, task in enumerate(tasks)], fault, outcome.fit)

    def _in_own_dtype(self, leaf: Any) -> Any:
        with np.errstate(over="ignore"):
            return leaf if leaf.dtype in (bool, self._dtype) else np.asarray(leaf).astype(self._dtype)

    def _solution(self, fit: _Fetched, scores: np.ndarray, lane: int, task: Task) -> Solution:
        own = lane, slice(len(task.y))
        b, w, status = float(fit.b[lane]), None, Status(int(fit.status[lane]))
        if fit.w is not None:
            w = self._request.packing.widen(fit.w[lane], self._width)
        if w is not None and self._centres is not None:
            centre = self._centres[lane % len(self._centres)]
            b -= w @ centre
            # Where even float64 would feel the rounding of b, leave it to a fit that counts that.
            if np.finfo(float).eps * np.abs(w) @ np.abs(centre) > self._request.tol / 1000:
                status = Status.STALLED
        # A bound is reported as the caller's own number, not as float32's nearest.
        coef = np.where((fit.coef[own] != 0) & ~fit.free[own], task.y * task.cost, fit.coef[own])
        summary = float(fit.primal[lane]), float(fit.gap[lane]), int(fit.steps[lane])
        return Solution(coef, fit.free[own], b, w, scores[own], status, *summary, self._dtype)
