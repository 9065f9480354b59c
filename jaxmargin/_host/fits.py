"""SVM fits that go on by themselves: in float64 where float32 is not enough, then from a factor of the Gram matrix."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._checks import faults
from .._checks.faults import Fault
from .._checks.status import Status, is_uncertified
from .._matrices.kernels import LINEAR
from .._svm import path
from .._svm.path import Start
from . import factoring, survey
from .packing import Packing
from .progress import Progress
from .resident import Attempt, Resident, from_alpha
from .sizes import padded
from .tasks import Request, Solution, Task

# Up to so many rows, float64 costs too little to be worth avoiding.
_FEW_ROWS = 512
_FLOAT32_TOLERANCE = 1e-4
# Rounds after which a fit is slow enough to repay looking for a factor of its Gram matrix.
_PATIENCE = 2000
_FACTOR_STEPS = 300


class Workspace:
    """Blocks of rows, each of at most `rows`, on which about so many `fits` will be made."""

    def __init__(self, blocks: list[Any], rows: int, request: Request, progress: Progress, fits: int = 1) -> None:
        self._blocks, self._rows, self._fits = blocks, rows, fits
        self._request, self._progress = request, progress
        self._residents: dict[Any, Resident] = {}
        self._placing = threading.Lock()
        self._shape = request.size_class(rows, blocks[0].shape[1], fits, crowded=len(blocks) > 1)
        exacting = rows <= _FEW_ROWS or request.hard or request.exacting or request.tol < _FLOAT32_TOLERANCE
        if not exacting and request.max_steps is not None:
            # The limit may come before float32 is found wanting.
            exacting = any(survey.has_long_rows(block, request.kernel, np.float32) for block in blocks)
        self._first_dtype = np.float64 if exacting else np.float32

    def solve(self, tasks: list[Task]) -> list[Solution]:
        inits = [() if task.init is None else task.init for task in tasks]
        warm = any(task.init is not None for task in tasks)
        start = from_alpha(padded(inits, self._shape[0], np.float64)) if warm else None
        solutions = self._solve(tasks, start, self._first_dtype).solutions
        plan = self._resident(solutions[0].dtype).plan
        if not plan.bias or plan.formulation.totals or (plan.method.ON_GRAM and not plan.hands_over):
            return solutions
        return [self._consistent(self._blocks[k % len(self._blocks)], tasks[k], one) for k, one in enumerate(solutions)]

    def _consistent(self, X: Any, task: Task, solution: Solution) -> Solution:
        """Newton's w is its own. On badly scaled rows its coef gives quite another, unless the free ones are moved."""
        if solution.status != Status.CONVERGED:
            return solution
        return solution._replace(coef=factoring.matching(X, self._boxed(task), solution, self._request.tol / 10))

    def _boxed(self, task: Task) -> Task:
        return task._replace(cost=np.where(task.cost > 0, np.inf, 0)) if self._request.hard else task

    def follow(self, tasks: list[Task], Cs: np.ndarray) -> list[list[Solution]]:
        """Solve with the costs times each of the rising `Cs`. Indexed by C, then by task."""
        dtype = self._first_dtype

        def fit_at(C: float, start: Start) -> Any:
            nonlocal dtype
            start = start._replace(growth=np.full(1, start.growth))
            found = self._solve([task._replace(cost=C * task.cost) for task in tasks], start, dtype)
            # Where float32 has failed, it would fail at a larger C too.
            dtype = found.fit.b.dtype.type
            return found.fit, found.solutions

        return path.follow(fit_at, Cs, np.zeros((len(tasks), self._shape[0]), dtype), _scan)

    def _resident(self, dtype: Any) -> Resident:
        with self._placing:
            if dtype not in self._residents:
                self._residents[dtype] = Resident(
                    self._blocks, self._rows, self._shape, self._request, dtype, self._fits, final=dtype == np.float64
                )
            return self._residents[dtype]

    def _solve(self, tasks: list[Task], start: Start | None, dtype: Any) -> Attempt:
        request, plan = self._request, self._resident(dtype).plan
        limit = plan.method.default_max_steps(self._rows) if request.max_steps is None else request.max_steps
        pause, spent = _PATIENCE + self._rows // 16, 0
        may_factor = (
            request.solver == "auto"
            and plan.method.ON_GRAM
            and plan.bias
            and not (plan.hands_over or plan.formulation.totals)
            and pause < limit
        )
        best: list[Solution] = []
        while True:
            steps = max((pause if may_factor else limit) - spent, 0)
            found = self._resident(dtype).attempt(tasks, start, steps, self._progress, 0 if best else len(tasks))
            if found.fault and dtype == np.float32:
                dtype = np.float64
                continue
            _raise_for(found.fault)
            latest = [new._replace(steps=new.steps + spent) for new in found.solutions]
            best = list(map(_better, best, latest, strict=True)) if best else latest
            spent = max(new.steps for new in latest)
            endings = {solution.status for solution in best}
            if dtype == np.float32 and endings & {Status.STALLED, Status.NOT_SEPARABLE}:
                dtype, start = np.float64, from_alpha(np.asarray(found.fit.iterate))
                continue
            if not (may_factor and any(map(is_uncertified, endings))):
                return found._replace(solutions=best)
            may_factor, alpha = False, np.array(found.fit.iterate, np.float64)
            if self._start_from_factors(tasks, best, alpha):
                dtype = np.float64
            elif Status.MAX_STEPS not in endings:
                return found._replace(solutions=best)
            start = from_alpha(alpha)

    def _start_from_factors(self, tasks: list[Task], solutions: list[Solution], alpha: np.ndarray) -> bool:
        """Put in `alpha` a start for each uncertified task that has one, and say whether any has."""
        request, any_found = self._request, False
        changes = {"kernel": LINEAR, "packing": Packing(pads_features=True), "solver": "newton", "memory": None}
        linear = dataclasses.replace(request, **changes, tol=min(request.tol, 1e-5), max_steps=_FACTOR_STEPS)  # type: ignore[arg-type]
        for k, (task, solution) in enumerate(zip(tasks, solutions, strict=True)):
            if not is_uncertified(solution.status) or np.isnan(solution.primal):
                continue
            factor = factoring.narrow_factor(self._blocks[k % len(self._blocks)], request.kernel, task.cost > 0)
            if factor is None:
                continue
            (found,) = Workspace([factor], self._rows, linear, self._progress).solve([task._replace(init=None)])
            if found.w is not None and np.isfinite(found.w).all():
                coef = factoring.matching(factor, self._boxed(task), found, 0)
                alpha[k, : len(coef)], any_found = coef if request.formulation.regression else np.abs(coef), True
        return any_found


def _scan(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, items: Sequence[Any]) -> tuple[Any, list[Any]]:
    reports = []
    for item in items:
        carry, report = step(carry, item)
        reports.append(report)
    return carry, reports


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
