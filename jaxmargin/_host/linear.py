"""Linear models without a bias on the same rows: one for each class against the rest, or one for all the classes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from .._backend.indexing import tiles_in
from .._qp import choice, working_set
from .fits import Workspace
from .progress import Progress
from .sizes import equal_groups
from .tasks import Request, Solution, Task


def with_constant(X: Any, value: float) -> Any:
    column = np.full((X.shape[0], 1), value, X.dtype if X.dtype.type(value) == np.float64(value) else np.float64)
    return (
        scipy.sparse.hstack([X, scipy.sparse.csr_array(column)], "csr")
        if scipy.sparse.issparse(X)
        else np.hstack([X, column])
    )


def solve(X: Any, task: Callable[[int], Task], count: int, request: Request, progress: Progress) -> list[Solution]:
    """The solution of each `task(k)`, without what it has for each row."""
    outline = request.packing.outline(X.shape[0], X.shape[1], np.float32)
    if request.solver == "auto" and choice.repays_shared_gram(request.plan(outline), outline, count):
        request = dataclasses.replace(request, solver=working_set.NAME)
    workspace, nothing = Workspace([X], X.shape[0], request, progress, count), np.zeros(0)

    def solve_group(group: np.ndarray) -> list[Solution]:
        found = workspace.solve([task(k) for k in group])
        return [solution._replace(coef=nothing, free=nothing, scores=nothing) for solution in found]

    # An even number of groups keeps two threads busy.
    groups = tiles_in(count, request.side_by_side(*X.shape, own_rows=False))
    groups = min(groups + groups % 2, count) if request.packing.device(np.float32).platform == "cpu" else groups
    members = equal_groups(np.arange(count), groups)
    return [solution for group in progress.map(solve_group, list(members)) for solution in group][:count]
