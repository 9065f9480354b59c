"""Rows on the device in one dtype, and the stages of `svm` run on them in slices."""

import functools
import threading
from typing import Any, NamedTuple

import jax
import numpy as np

from .._backend import scratch
from .._checks.faults import Fault
from .._checks.status import Status, is_uncertified
from .._qp import choice, driver
from .._qp.method import FitPlan
from .._svm import handover, stages
from .._svm.outcome import Outcome, is_repairable
from .._svm.path import Start
from .._svm.plan import FitLane
from . import compiled, forms, staged
from .packing import Shape
from .progress import Progress, Slice
from .sizes import padded
from .tasks import Request, Solution, Task


def from_alpha(alpha: np.ndarray) -> Start:
    """Every start has the form of one on a path, so that all share a program."""
    return Start(alpha, alpha != 0, np.ones(1))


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
    epsilon: Any


class Attempt(NamedTuple):
    solutions: list[Solution]
    fault: int
    # The stacked result, still on the device, for the next attempt to start from.
    fit: Any = None


class Resident:
    """Tasks are solved side by side: one on each block of rows, or all on the only one."""

    def __init__(
        self, blocks: list[Any], rows: int, shape: Shape, request: Request, dtype: Any, fits: int, *, final: bool,
        used: np.ndarray | None = None,
    ) -> None:  # fmt: skip
        """Blocks of at most `rows` are padded to `shape`. Unless the dtype is `final`, a fit may go on in a wider one.

        `used` masks the rows of a single block. Any features in the others must be like theirs.
        """
        self._request, self._rows, self._dtype, self._width = request, shape[0], dtype, blocks[0].shape[1]
        self._final, packing = final, request.packing
        outline = packing.outline(rows, self._width, dtype)
        plan = request.plan(outline)
        form = forms.of(request.kernel, packing, blocks, dtype, final=final, bias=plan.sums_to_zero)
        X, self._centres = packing.stack(blocks, shape, dtype, form.centres), form.centres
        masks = [np.ones(block.shape[0], bool) for block in blocks] if used is None else [used]
        self.plan = plan.for_shared_rows(outline, fits) if len(blocks) == 1 else plan
        self._patience = choice.patience(plan, outline) if plan.hands_over else 0
        inputs = X, form.kernel.checked(X), padded(masks, shape[0], bool), self.plan
        self._prepare = functools.partial(staged.prepare, *inputs, min(fits, 3), form.screened, form.careful)
        self._prepared: Any = None
        self._prepared_again: Any = None
        self._preparing = threading.Lock()
        self._step_work = 256 * rows * (min(X.shape[1], 1024) + 32)

    def prepared(self) -> stages.Prepared:
        """A list with a lane for each block. The caller must be `computing`."""
        with self._preparing:
            if self._prepared is None:
                self._prepared = self._prepare()
                del self._prepare
        return self._prepared

    def solve(self, many: FitLane, progress: Progress, jobs: int) -> Outcome:
        """The outcome of each of a list of lanes, which are padded like the rows."""
        plan, many = self.plan, many._replace(start=jax.tree.map(self._in_own_dtype, many.start))
        with self._request.packing.computing(self._dtype):
            if not plan.hands_over:
                return self._run(None, plan, many, progress, jobs)
            outcome = self._run(None, plan, handover.trial(many, self._patience), progress, 0)
            if not is_uncertified(np.asarray(outcome.fit.status)).any():
                progress.add(jobs)
                return outcome
            second = self._run(
                self._for_successor(), choice.successor(plan), staged.rest(many, outcome), progress, jobs
            )
            return staged.joined(outcome, second)

    def _for_successor(self) -> stages.Prepared:
        with self._preparing:
            if self._prepared_again is None and self.plan.method.ON_GRAM:
                self._prepared_again = staged.prepare_again(self._prepared, self.plan)
        return self._prepared_again or self._prepared

    def _run(
        self, given: stages.Prepared | None, plan: FitPlan, many: FitLane, progress: Progress, jobs: int
    ) -> Outcome:
        """One method from start to end, on these rows as they were prepared at first, or as they are `given`."""
        count, tol = len(many.y), self._request.tol

        def rehearse() -> None:
            prepared = given or self._prepared or self._prepare()
            posed, state = staged.begin(prepared, many, plan)
            state = staged.take_steps(
                prepared.space, posed.problem, scratch.filled_in(state, count, outline=True), np.int32(0)
            )
            staged.review(prepared, posed, state)

        def advance(last: tuple[driver.State, Any], until: int) -> Slice:
            state = last[0]
            while True:
                state = staged.take_steps(prepared.space, posed.problem, state, np.int32(until))
                state, outcome = staged.review(prepared, posed, state)
                if not (running := np.asarray(state.status) == driver.RUNNING).any():
                    return Slice((state, outcome), 1)
                if (np.asarray(state.steps)[running] >= until).all():
                    break
            # The violation falls about geometrically from 2 to tol.
            worst = float(np.clip(np.asarray(state.violation)[running].max(), tol, 1e30))
            done = np.clip(np.log(2 / worst) / np.log(max(2 / tol, 2)), 0, 0.99)
            return Slice((state, None), float(done), f"violation {worst:.1e}")

        with compiled.expecting(rehearse):
            posed, begun = staged.begin(prepared := given or self.prepared(), many, plan)
            in_turn = count // plan.hardware.side_by_side(count)
            first = 16 * plan.method.AUDIT_PERIOD // in_turn
            start = scratch.filled_in(begun, count), None
            state, outcome = progress.drive(advance, start, jobs, self._step_work * in_turn, first)
            # Few fits need their model repaired, so that is compiled apart. One that stalls may go on in a wider dtype.
            endings = set(np.asarray(outcome.fit.status).tolist())
            repair = Status.MAX_STEPS in endings or (Status.STALLED in endings and self._final)
            if repair and is_repairable(plan) and not plan.hands_over:
                outcome = jax.block_until_ready(staged.repair(prepared, posed, state))
        scratch.give_back(begun, state)
        return outcome

    def attempt(self, tasks: list[Task], start: Start | None, limit: int, progress: Progress, jobs: int) -> Attempt:
        dtype, costs = self._dtype, padded([task.cost for task in tasks], self._rows, np.float64)
        weights = padded(list(costs), self._rows, dtype)
        # A weight that float32 rounds to zero would drop its row unnoticed.
        if np.count_nonzero(weights) != np.count_nonzero(costs):
            return Attempt([], Fault.COST)
        many = FitLane(
            y=padded([task.y for task in tasks], self._rows, dtype),
            C=np.ones(1, dtype),
            weights=weights,
            tol=np.full(1, self._request.tol, dtype),
            max_steps=np.full(1, min(limit, 2**31 - 1), np.int32),
            start=start,
            excess=(costs - weights).astype(dtype) if dtype == np.float32 else None,
            setting=None if self._request.setting is None else np.full(1, self._request.setting, dtype),
        )
        outcome = self.solve(many, progress, jobs)
        found = jax.tree.map(np.asarray, _Fetched(*(getattr(outcome.fit, name) for name in _Fetched._fields)))
        scores, fault = np.asarray(outcome.scores), np.asarray(outcome.fault).max()
        units = np.ones(len(tasks)) if outcome.unit is None else np.asarray(outcome.unit, np.float64)
        solutions = [self._solution(found, scores, units[k], k, task) for k, task in enumerate(tasks)]
        return Attempt(solutions, fault, outcome.fit)

    def _in_own_dtype(self, leaf: Any) -> Any:
        with np.errstate(over="ignore"):
            return leaf if leaf.dtype in (bool, self._dtype) else np.asarray(leaf).astype(self._dtype)

    def _solution(self, fit: _Fetched, scores: np.ndarray, unit: float, lane: int, task: Task) -> Solution:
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
        if (coef := fit.coef[own]).ndim == 1:
            coef = np.where((coef != 0) & ~fit.free[own], np.copysign(task.cost / unit, coef), coef)
        summary = float(fit.primal[lane]), float(fit.gap[lane]), int(fit.steps[lane])
        epsilon = None if fit.epsilon is None else float(fit.epsilon[lane])
        return Solution(coef, fit.free[own], b, w, scores[own], status, *summary, self._dtype, unit, epsilon)
