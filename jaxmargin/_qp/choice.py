"""The method that `solver="auto"` takes, by what each would cost.

With the linear kernel, Newton's cost follows from the shape alone. A dual method may be a hundred times cheaper or
never finish, depending on the data. So where that could pay it goes first, for part of what Newton would cost, and then
hands over.
"""

import dataclasses
from typing import Any

from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import coordinate_descent, newton, projected_gradient, working_set
from .method import FitPlan

# Beyond this, factorising a features × features matrix at every step costs more than the dual method does.
NEWTON_MAX_FEATURES = 3000
# The share of Newton's cost that a dual method gets.
_TRIAL = 0.7


def _newton_microseconds(plan: FitPlan, rows: int, width: int, entries: int) -> float:
    """Like the next, fitted to two CPU cores. Only their ratio counts."""
    step = 20 + width**2 / 200 + width**3 / 200_000 + rows / 100 + entries / 2500
    return (8 * step + rows * width**2 / 40_000) if plan.formulation.smooth else 25 * step + rows * width**2 / 25_000


def _step_microseconds(plan: FitPlan, rows: int, entries: int) -> float:
    if not plan.method.ON_GRAM:
        return 30 + max(rows, 4096) * (0.03 + entries / rows / 2500)
    return 50 + rows**2 / 70 if rows <= plan.hardware.whole_problem else 300 + rows / 50 + entries / 16_000


def patience(plan: FitPlan, X: Rows) -> int:
    """The steps that the method of `plan` gets before Newton takes over."""
    rows, width = X.shape[0] * plan.shards.count, X.shape[1]
    entries = rows * (width if X.dense else min(width, 256))
    return max(
        int(_TRIAL * _newton_microseconds(plan, rows, width, entries) / _step_microseconds(plan, rows, entries)), 1
    )


def successor(plan: FitPlan) -> FitPlan:
    return _with(plan, newton)


def _with(plan: FitPlan, method: Any, *, hands_over: bool = False) -> FitPlan:
    return dataclasses.replace(plan, method=method, hands_over=hands_over)


def cheapest(plan: FitPlan, X: Rows, kernel: BaseKernel) -> FitPlan:
    rows, width, on_cpu = X.shape[0] * plan.shards.count, X.shape[1], plan.hardware.visits_rows
    if plan.per_row > 1:
        fits = plan.gram_bytes(X) <= plan.memory and (not on_cpu or rows <= plan.hardware.whole_problem)
        by_rows = on_cpu and not coordinate_descent.needs(kernel, plan)
        return _with(plan, projected_gradient if fits else coordinate_descent if by_rows else working_set)
    # With few long rows, their Gram matrix is the shorter description.
    by_rows = on_cpu and not coordinate_descent.needs(kernel, plan) and not (X.dense and 2 * rows <= width)
    dual = coordinate_descent if by_rows else working_set
    # The hard margin takes Newton's finer resolution whenever that is cheap.
    if newton.needs(kernel, plan) or width > min(NEWTON_MAX_FEATURES, max(rows, 512 if plan.hard else 64)):
        return _with(plan, dual)
    trial = _with(plan, dual, hands_over=True)
    promising = width > 40 and (rows <= plan.hardware.whole_problem or width >= 160)
    return trial if on_cpu and promising and not plan.hard else _with(plan, newton)
