"""The models of all pairs of classes, in LIBSVM's order and layout. In the pair (i, j), class i < j is positive."""

import functools
from typing import Any

import numpy as np
import scipy.sparse

from .._checks.status import Status
from .tasks import Solution


@functools.lru_cache(2)
def class_pairs(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and the second class of each pair."""
    first, second = np.triu_indices(classes, 1)
    return first, second


def line_of(own: Any, other: Any) -> Any:
    """The line of a table that holds the coefficients of rows of their `own` class against the `other`."""
    return other - (other > own)


def by_pair(table: np.ndarray, counts: np.ndarray) -> Any:
    """As a sparse matrix, (pairs, rows), a table whose rows are sorted into classes of these `counts`."""
    own, lines = np.arange(len(counts), dtype=np.int32)[:, None], np.arange(len(table), dtype=np.int32)
    first, second = np.minimum(own, lines), np.maximum(own, lines + 1)
    pairs = np.repeat(first * (2 * len(counts) - first - 1) // 2 + second - first - 1, counts, axis=0)
    starts = np.arange(0, table.size + 1, len(table), dtype=np.int32 if table.size < 2**31 else np.int64)
    shape = len(counts) * len(table) // 2, table.shape[1]
    matrix = scipy.sparse.csc_array((table.T.ravel(), pairs.ravel(), starts), shape).tocsr()
    matrix.eliminate_zeros()
    return matrix


class PairTable:
    """Filled in as pairs are solved. Until then a pair's status is `INVALID_INPUT`."""

    def __init__(self, labels: np.ndarray, classes: int, width: int | None) -> None:
        """Given a `width`, it keeps the weight vectors too."""
        self.labels, (self.first, self.second) = labels, class_pairs(classes)
        self.coef, self.dtypes = np.zeros((classes - 1, len(labels))), set[Any]()
        self.b, self.gap, self.steps = (np.zeros(len(self.first), dtype) for dtype in (float, float, np.int32))
        self.status = np.full(len(self.first), int(Status.INVALID_INPUT))
        self.w = None if width is None else np.zeros((len(self.first), width))

    def places(self, pairs: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where `coef` holds each of `rows` in its entry of `pairs`."""
        own = self.labels[rows]
        return line_of(own, self.first[pairs] + self.second[pairs] - own), rows

    def enter(self, pair: int, rows: np.ndarray, solution: Solution) -> None:
        self.coef[self.places(pair, rows)] = solution.coef
        self.b[pair], self.gap[pair], self.steps[pair] = solution.b, solution.gap, solution.steps
        self.status[pair] = solution.status
        self.dtypes.add(solution.dtype)
        if self.w is not None:
            self.w[pair] = solution.w
