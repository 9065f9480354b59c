"""Rows that repeat with the same label act as one row that has all their weight."""

from typing import Any

import numpy as np
import scipy.sparse

from .tasks import Solution, Task

# Below this many rows, looking costs more than it can save.
_LEAST_ROWS = 4096
_ROWS_PER_CHECK = 8192


def first_copies(X: Any, labels: np.ndarray) -> np.ndarray:
    """For each row, an earlier row that is the same and has the same label, or else itself."""
    own = np.arange(len(labels))
    if len(labels) < _LEAST_ROWS:
        return own
    with np.errstate(over="ignore", invalid="ignore"):
        fingerprints = X @ np.random.default_rng(0).normal(size=X.shape[1]).astype(X.dtype)
    order = np.lexsort((fingerprints, labels))
    starts = np.r_[True, (fingerprints[order][1:] != fingerprints[order][:-1]) | (np.diff(labels[order]) != 0)]
    first = np.empty_like(own)
    first[order] = order[starts][np.cumsum(starts) - 1]
    # Equal fingerprints are only a hint.
    suspects = np.flatnonzero(first != own)
    for start in range(0, len(suspects), _ROWS_PER_CHECK):
        rows = suspects[start : start + _ROWS_PER_CHECK]
        unequal = X[rows] != X[first[rows]]
        differing = rows[np.diff(unequal.indptr) > 0 if scipy.sparse.issparse(X) else unequal.any(axis=1)]
        first[differing] = differing
    return first


class Merged:
    """A task on `rows`, posed on one copy of each."""

    def __init__(self, first: np.ndarray, rows: np.ndarray, task: Task) -> None:
        self._whole = task
        self.rows, self.task = rows, task
        if np.array_equal(first[rows], rows):
            return
        _, leaders, self._group = np.unique(first[rows], return_index=True, return_inverse=True)
        if len(leaders) < len(rows):
            init = None if task.init is None else np.bincount(self._group, task.init)
            self.rows, self.task = rows[leaders], Task(task.y[leaders], np.bincount(self._group, task.cost), init)

    def spread(self, solution: Solution, hard: bool) -> Solution:
        """The solution on all the rows. Copies fill up one after another, which keeps the support small."""
        if self.task is self._whole:
            return solution
        group, cost = self._group, self._whole.cost / solution.unit
        total, free = np.abs(solution.coef)[group], solution.free[group]
        alpha = np.where((total > 0) & ~free, cost, 0.0)
        rows = np.flatnonzero(free)
        rows = rows[np.argsort(group[rows], kind="stable")]
        # In shares of each group's total, so that one running sum serves groups of any size.
        room = np.ones(len(rows)) if hard else np.minimum(cost[rows] / total[rows], 1)
        before = np.cumsum(room) - room
        share = np.clip(1 - (before - before[np.searchsorted(group[rows], group[rows])]), 0, None)
        alpha[rows] = np.minimum(np.where(share > 1e-9, share, 0) * total[rows], np.inf if hard else cost[rows])
        inside = free & (alpha > 0) & (hard | (alpha < cost))
        return solution._replace(coef=np.sign(solution.coef)[group] * alpha, free=inside, scores=solution.scores[group])
