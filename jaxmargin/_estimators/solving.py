"""Binary SVM problems solved from the host, in slices, and in float64 where float32 is not enough."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core import faults, lanes, loops, programs, tuning
from .._core.faults import Fault
from .._core.kernels import BaseKernel, Linear
from .._core.status import Status
from .._solvers.driver import RUNNING
from .._svm import stages
from .._svm.plan import Lane, Plan, make_plan
from . import factoring
from .layout import Layout, centre_of, dense, has_long_rows, padded
from .progress import Progress

# Rows × rows × features under which float64 costs too little to be worth avoiding.
_SMALL_WORK = 2**25
_FLOAT32_TOLERANCE = 1e-4
# Rounds after which a fit is slow enough to repay looking for a factor of its Gram matrix.
_PATIENCE = 2000


@dataclasses.dataclass(frozen=True)
class Settings:
    kernel: BaseKernel
    layout: Layout
    hard: bool
    tol: float
    solver: str
    max_steps: int | None
    memory: int | None

    def first_dtype(self, blocks: list[Any], rows: int) -> type[np.floating]:
        small = rows <= 512 or rows * rows * blocks[0].shape[1] <= _SMALL_WORK
        return np.float64 if small or self.hard or self.tol < _FLOAT32_TOLERANCE else np.float32

    @property
    def may_centre(self) -> bool:
        return self.layout.columns is None and (self.kernel.shift_invariant or isinstance(self.kernel, Linear))

    def plan(self, rows: int, width: int, dtype: Any) -> Plan:
        shape = jax.ShapeDtypeStruct((rows, rows if self.layout.square else width), dtype)
        return make_plan(shape, self.kernel, self.solver, bias=True, hard=self.hard, memory=self.memory)

    def side_by_side(self, rows: int, width: int, *, own_rows: bool) -> int:
        """How many problems of this shape to solve in one call."""
        if self.layout.columns is not None or tuning.current().serial:
            return 1
        shape = jax.ShapeDtypeStruct((rows, rows if self.layout.square else width), np.float64)
        return self.plan(rows, width, np.float32).lanes_at_once(shape, 1, own_rows=own_rows)

    def job_bytes(self, rows: int) -> int:
        return min(8 * rows**2, self.memory or tuning.current().memory)


class Task(NamedTuple):
    y: np.ndarray
    # C times the weight of each row; for the hard margin, whether it is in use.
    cost: np.ndarray
    init: np.ndarray | None = None


class Solution(NamedTuple):
    coef: np.ndarray
    iterate: np.ndarray
    primal: float
    free: np.ndarray
    b: float
    w: np.ndarray | None
    scores: np.ndarray
    status: Status
    gap: float
    steps: int
    dtype: Any


def _each(function: Callable[..., Any], plan: Plan, *many: Any) -> Any:
    return lanes.map_lanes(lambda one: function(*one), many, 1 if plan.tuning.serial else lanes.count(many))


@programs.jit("plan", "fits")
def _prepare(X: Any, kernel: BaseKernel, used: jax.Array, plan: Plan, fits: int) -> stages.Prepared:
    return _each(lambda X, used: stages.prepare(X, kernel, used, plan, fits), plan, X, used)


@programs.jit("plan")
def _begin(prepared: stages.Prepared, many: Lane, plan: Plan) -> Any:
    return _each(functools.partial(stages.begin, plan=plan), plan, prepared, many)


@programs.jit("plan", donate="state")
def _advance(prepared: stages.Prepared, posed: stages.Posed, state: Any, until: jax.Array, plan: Plan) -> Any:
    """The new state, the outcome if it is final, and the violation."""

    def go(prepared: stages.Prepared, posed: stages.Posed, state: Any) -> Any:
        state = stages.advance(prepared, posed, state, plan, until)
        # Rebuilding w reads all of X, which no slice but the last needs.
        finish = functools.partial(stages.finish, prepared, posed, state, plan)
        if prepared.X is None:
            outcome = finish()
        else:
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(finish))
            outcome = loops.cond(lanes.in_any_lane(state.status != RUNNING), finish, lambda: blank)
        return state, outcome, posed.problem.violation(state.point.coef, state.point.scores)

    return _each(go, plan, prepared, posed, state)


class Workspace:
    """Blocks of rows on the device. Tasks are solved side by side: one on each block, or all on the only one."""

    def __init__(self, blocks: list[Any], rows: int, settings: Settings, progress: Progress, fits: int = 1) -> None:
        self._blocks, self._rows, self._fits = blocks, rows, fits
        self._settings, self._progress = settings, progress
        self._prepared: dict[Any, tuple[stages.Prepared, Plan, int, Any]] = {}
        self._preparing = threading.Lock()
        self._first_dtype = settings.first_dtype(blocks, rows)

    def solve(self, tasks: list[Task]) -> list[Solution]:
        """Try float32, then float64, then a start from a factor of the Gram matrix, for as long as that may help."""
        settings, dtype, spent, best = self._settings, self._first_dtype, 0, None
        plan = settings.plan(self._rows, self._blocks[0].shape[1], dtype)
        limit = plan.method.default_max_steps(self._rows) if settings.max_steps is None else settings.max_steps
        pause = _PATIENCE + self._rows // 16
        may_factor = settings.solver == "auto" and plan.solver == "working_set" and pause < limit
        while True:
            found, fault = self._solve_in(dtype, tasks, max((pause if may_factor else limit) - spent, 0), spent > 0)
            if fault and dtype == np.float32:
                dtype = np.float64
                continue
            _raise_for(fault)
            found = [new._replace(steps=new.steps + spent) for new in found]
            best = found if best is None else list(map(_better, best, found))
            spent, endings = max(new.steps for new in found), {solution.status for solution in best}
            tasks = [task._replace(init=new.iterate) for task, new in zip(tasks, found, strict=True)]
            if dtype == np.float32 and Status.STALLED in endings:
                dtype = np.float64
                continue
            if not (may_factor and endings & {Status.STALLED, Status.MAX_STEPS}):
                return best
            may_factor, blocks = False, self._blocks * (len(tasks) // len(self._blocks))
            starts = list(map(self._factored_start, blocks, tasks, best))
            if any(start is not None for start in starts):
                tasks = [task if s is None else task._replace(init=s) for task, s in zip(tasks, starts, strict=True)]
                dtype = np.float64
            elif Status.MAX_STEPS not in endings:
                return best

    def _factored_start(self, block: Any, task: Task, solution: Solution) -> np.ndarray | None:
        settings = self._settings
        too_wide = settings.layout.columns is not None and block.shape[0] * block.shape[1] > 2**26
        if solution.status not in (Status.STALLED, Status.MAX_STEPS) or np.isnan(solution.primal) or too_wide:
            return None

        def columns(rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
            if settings.layout.square:
                return block[np.ix_(rows, chosen)].astype(np.float64)
            with Layout().computing(np.float64, self._progress.device):
                return np.asarray(settings.kernel(*(dense(block[part]).astype(np.float64) for part in (rows, chosen))))

        factor = factoring.narrow_factor(columns, task.cost > 0)
        if factor is None:
            return None
        linear = Settings(Linear(), Layout(), settings.hard, min(settings.tol, 1e-7), "newton", None, None)
        (found,) = Workspace([factor], self._rows, linear, self._progress).solve([task._replace(init=None)])
        if found.w is None or not np.isfinite(found.w).all():
            return None
        return np.maximum(task.y * factoring.matching(factor, found.coef, found.free, found.w), 0)

    def _prepare(self, dtype: Any) -> tuple[stages.Prepared, Plan, int, Any]:
        with self._preparing:
            if dtype not in self._prepared:
                settings, blocks = self._settings, self._blocks
                # Rows must be centred before they are rounded to float32. In float64 the fit sees to it.
                centres = list(map(centre_of, blocks)) if settings.may_centre and dtype == np.float32 else None
                X = settings.layout.stack(blocks, self._rows, dtype, centres)
                width = getattr(X, "width", None) or X.shape[-1]
                careful = dtype == np.float64 and any(has_long_rows(one, settings.kernel, dtype) for one in blocks)
                plan = settings.plan(self._rows, width, dtype)
                plan = dataclasses.replace(plan, centred=centres is not None, careful=careful)
                used = padded([np.ones(block.shape[0], bool) for block in blocks], self._rows, bool)
                kernel = settings.kernel.checked(jax.ShapeDtypeStruct((self._rows, width), dtype))
                self._prepared[dtype] = _prepare(X, kernel, used, plan, min(self._fits, 3)), plan, width, centres
            return self._prepared[dtype]

    def _about_the_origin(self, solution: Solution, centre: Any) -> Solution:
        if solution.w is None:
            return solution
        w = self._settings.layout.widen(solution.w, self._blocks[0].shape[1])
        if centre is None:
            return solution._replace(w=w)
        # Where even float64 would feel the rounding of b, leave it to a fit that counts that.
        felt = np.finfo(float).eps * np.abs(w) @ np.abs(centre) > self._settings.tol / 1000
        return solution._replace(w=w, b=solution.b - w @ centre, status=Status.STALLED if felt else solution.status)

    def _solve_in(self, dtype: Any, tasks: list[Task], limit: int, counted: bool) -> tuple[list[Solution], int]:
        settings, progress, rows = self._settings, self._progress, self._rows
        with settings.layout.computing(dtype, progress.device):
            prepared, plan, width, centres = self._prepare(dtype)
            warm = any(task.init is not None for task in tasks)
            many = Lane(
                y=padded([task.y for task in tasks], rows, dtype),
                C=np.ones(1, dtype),
                weights=padded([task.cost for task in tasks], rows, dtype),
                tol=np.full(1, settings.tol, dtype),
                max_steps=np.full(1, min(limit, 2**31 - 1), np.int32),
                init=padded([np.zeros(0) if task.init is None else task.init for task in tasks], rows, dtype)
                if warm
                else None,
            )
            # A weight that float32 rounds to zero would drop its row unnoticed.
            if np.count_nonzero(many.weights) != sum(np.count_nonzero(task.cost) for task in tasks):
                return [], Fault.COST
            if dtype == np.float32:
                many = many._replace(
                    excess=(padded([task.cost for task in tasks], rows, float) - many.weights).astype(dtype)
                )
            posed, state = _begin(prepared, many, plan)
            until, shown = 0, float(counted)
            in_turn = len(tasks) if plan.tuning.serial else 1
            work, most = 256 * rows * (min(width, 1024) + 32) * in_turn, 16 * plan.method.AUDIT_PERIOD // in_turn
            for budget in progress.slices(work, most):
                until = min(until + budget, 2**31 - 1)
                state, outcome, violation = _advance(prepared, posed, state, np.int32(until), plan)
                running = bool(np.any(np.asarray(state.status) == RUNNING))
                # The violation falls about geometrically from 2 to tol.
                worst = max(float(np.asarray(violation).max()), settings.tol)
                share = float(np.clip(np.log(2 / worst) / np.log(max(2 / settings.tol, 2)), 0, 0.99)) if running else 1
                if share > shown or running:
                    progress.add(len(tasks) * max(share - shown, 0), f"violation {worst:.1e}" if running else "")
                    shown = max(shown, share)
                if not running:
                    break
        origins = (centres or [None] * len(self._blocks)) * (len(tasks) // len(self._blocks))
        solutions = list(map(self._about_the_origin, _unpack(outcome, tasks, dtype), origins))
        return solutions, int(np.max(np.asarray(outcome.fault)))


def _raise_for(fault: int) -> None:
    if fault == Fault.OVERFLOW:
        raise ValueError("The kernel overflows float64, or is NaN. Scale the features, or lower gamma or the degree.")
    faults.raise_for(fault)


def _better(old: Solution, new: Solution) -> Solution:
    """Of two attempts at one task. Only in float64 can an uncertified model's objective be trusted."""
    if old.status == Status.CONVERGED:
        return old
    worse = new.status != Status.CONVERGED and old.dtype == np.float64 and old.primal < new.primal
    return old._replace(status=new.status, steps=new.steps) if worse else new


def _unpack(outcome: stages.Outcome, tasks: list[Task], dtype: Any) -> list[Solution]:
    fit = outcome.fit
    coef, free, b, scores, status, gap, steps = map(
        np.asarray, (fit.coef, fit.free, fit.b, outcome.scores, fit.status, fit.gap, fit.steps)
    )
    solutions = []
    for k, task in enumerate(tasks):
        own = slice(len(task.y))
        # A bound is reported as the caller's own number, not as float32's nearest.
        filled = (coef[k, own] != 0) & ~free[k, own]
        exact = np.where(filled, task.y * task.cost, coef[k, own])
        w = None if fit.w is None else np.asarray(fit.w)[k]
        ending = Status(int(status[k]))
        solutions.append(
            Solution(
                exact,
                np.asarray(fit.iterate)[k, own],
                float(np.asarray(fit.primal)[k]),
                free[k, own],
                float(b[k]),
                w,
                scores[k, own],
                ending,
                float(gap[k]),
                int(steps[k]),
                dtype,
            )
        )
    return solutions
