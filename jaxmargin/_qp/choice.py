"""The method that `solver="auto"` takes."""

import dataclasses
from typing import Any

from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import newton, projected_gradient, working_set
from .method import FitPlan

# Beyond this, factorising a features × features matrix at every step costs more than the dual method does.
NEWTON_MAX_FEATURES = 3000


def cheapest(plan: FitPlan, X: Rows, kernel: BaseKernel) -> FitPlan:
    rows, width = X.shape[0] * plan.shards.count, X.shape[1]
    # The hard margin takes Newton's finer resolution whenever that is cheap.
    narrow = width <= min(NEWTON_MAX_FEATURES, max(rows, 512 if plan.hard else 64))
    method: Any = newton if narrow and not newton.needs(kernel, plan) else working_set
    if plan.per_row > 1 and plan.gram_bytes(X) <= plan.memory:
        method = projected_gradient
    return dataclasses.replace(plan, method=method)
