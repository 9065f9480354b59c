"""One fit on all the rows, for a regression or for one class."""

import dataclasses
from typing import Any

import numpy as np

from .._checks import faults
from .._checks.faults import Fault
from . import survey
from .fits import Workspace
from .progress import Progress
from .repeats import Merged, first_copies
from .tasks import Request, Solution, Task

# A score of this many times tol is rounded too coarsely in float32 to be certified.
_FLOAT32_RANGE = 1e6


def solve(X: Any, y: np.ndarray, cost: np.ndarray, request: Request, progress: Progress) -> Solution:
    """Its coef has an entry for each row of X."""
    if not len(rows := np.flatnonzero(cost > 0)):
        faults.raise_for(Fault.NO_ROWS)
    # Moved before a cast can lose the digits that tell them apart.
    shift = np.median(y[rows]) if request.formulation.regression else 0.0
    targets = y[rows] - shift
    largest = np.quantile(np.abs(targets), 0.99) if request.formulation.regression else request.setting * cost.sum()
    request = dataclasses.replace(
        request, exacting=largest > _FLOAT32_RANGE * request.tol, spread=survey.spread(targets)
    )
    first = first_copies(X, y) if request.kernel.takes_features else np.arange(len(y))
    merged = Merged(first, rows, Task(targets, cost[rows]))
    (found,) = Workspace([request.packing.block(X, merged.rows)], len(merged.rows), request, progress).solve(
        [merged.task]
    )
    coef = np.zeros(len(y))
    coef[rows] = merged.spread(found, hard=False).coef
    return found._replace(coef=coef, b=found.b + shift)
