"""The method that `solver="auto"` takes, by what each would cost.

With the linear kernel, Newton's cost follows from the shape alone. A dual method may be a hundred times cheaper or
never finish, depending on the data. So where that could pay it goes first, for about what Newton would cost, and then
hands over.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import coordinate_descent, newton, projected_gradient, working_set
from .method import FitPlan

# Beyond this, factorising a features × features matrix at every step costs more than the dual method does.
NEWTON_MAX_FEATURES = 3000
# The share of Newton's cost that a dual method gets, unless it sees sooner that this is too little.
_TRIAL = 1.1
# A Gram matrix costs about as much as one easy fit for each so many rows.
_ROWS_PER_FIT = 256
# From the rows, the variables in each and the entries of X.
_STEP_MICROSECONDS: dict[str, Callable[[int, int, int], float]] = {
    working_set.NAME: lambda n, k, entries: 50 + n * n / 70 if n <= 512 else 300 + n * k / 50 + entries / 16_000,
    projected_gradient.NAME: lambda n, k, entries: 2 + n * k / 40 + n * n * k / 50_000,
    coordinate_descent.NAME: lambda n, k, entries: 30 + max(n * min(k, 16), 4096) * (0.03 + entries / n / 2500),
}


def _newton_microseconds(plan: FitPlan, rows: int, weights: int, entries: int) -> float:
    """Fitted to two CPU cores, as the steps of the others are. Only their ratio counts."""
    per_row = 0.01 if plan.per_row == 1 else plan.per_row / 16
    step = 20 + weights**2 / 200 + weights**3 / 200_000 + rows * per_row + entries / 2500
    steps, matrices = (8, 0.6) if plan.formulation.smooth else (25, 1)
    return steps * step + matrices * rows * weights**2 / 25_000


def patience(plan: FitPlan, X: Rows) -> int:
    """The steps that the method of `plan` gets before Newton takes over."""
    rows, width = X.shape[0] * plan.shards.count, X.shape[1]
    entries = rows * (width if X.dense else min(width, 256))
    budget = _TRIAL * _newton_microseconds(plan, rows, width * plan.per_row, entries)
    return max(int(budget / _STEP_MICROSECONDS[plan.method.NAME](rows, plan.per_row, entries)), 1)


def successor(plan: FitPlan) -> FitPlan:
    return _with(plan, newton)


def _with(plan: FitPlan, method: Any, *, hands_over: bool = False) -> FitPlan:
    return dataclasses.replace(plan, method=method, hands_over=hands_over)


def _dual_method(plan: FitPlan, X: Rows, kernel: BaseKernel) -> Any:
    rows, on_cpu = X.shape[0] * plan.shards.count, plan.hardware.visits_rows
    if plan.per_row > 1 and plan.gram_bytes(X) <= plan.memory and (not on_cpu or rows <= plan.hardware.whole_problem):
        return projected_gradient
    # With few long rows, their Gram matrix is the shorter description. Sparse ones repay it if classes share it.
    wide = 2 * rows <= X.shape[1] and (X.dense or plan.per_row > 1)
    by_rows = on_cpu and not coordinate_descent.needs(kernel, plan) and not wide
    return coordinate_descent if by_rows else working_set


def repays_shared_gram(plan: FitPlan, X: Rows, fits: int) -> bool:
    """For many fits on the same wide rows. On a hinge, coordinate descent can need thousands of passes for each."""
    rows, width = X.shape
    many = rows <= _ROWS_PER_FIT * fits and plan.gram_bytes(X) <= plan.memory // 4
    return plan.method is coordinate_descent and not plan.formulation.smooth and 2 * rows <= width and many


def cheapest(plan: FitPlan, X: Rows, kernel: BaseKernel) -> FitPlan:
    rows, width, dual = X.shape[0] * plan.shards.count, X.shape[1], _dual_method(plan, X, kernel)
    # The hard margin takes Newton's finer resolution whenever that is cheap.
    few = 512 if plan.hard else 64
    weights = width * plan.per_row
    if newton.needs(kernel, plan) or weights > NEWTON_MAX_FEATURES or (width > rows and weights > few):
        return _with(plan, dual)
    promising = plan.hardware.visits_rows and width >= (41 if rows <= plan.hardware.whole_problem else 160)
    tries = (promising or plan.per_row > 1) and not (plan.hard or plan.formulation.totals)
    return _with(plan, dual, hands_over=True) if tries else _with(plan, newton)
