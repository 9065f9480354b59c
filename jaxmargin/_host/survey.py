"""Quick looks at the caller's rows, dense or sparse, before any is sent to a device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from .._matrices import distances, rows
from .._matrices.kernels import BaseKernel

_SAMPLE_ROWS = 256


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def _blocks(X: np.ndarray, least_rows: int = 1) -> Iterator[np.ndarray]:
    size = max(2**16 // X.shape[1], least_rows)
    return (X[start : start + size] for start in range(0, len(X), size))


def widened(X: np.ndarray, least_rows: int = 1) -> Iterator[np.ndarray]:
    """The rows in float64, in blocks that fit the cache, which is far quicker than one copy of them all."""
    return (block.astype(np.float64, copy=False) for block in _blocks(X, least_rows))


def in_float64(X: Any, rows: np.ndarray) -> Any:
    """`X[rows]`, without a copy in its own dtype on the way."""
    if scipy.sparse.issparse(X) or X.dtype == np.float64:
        return X[rows].astype(np.float64, copy=False)
    chosen, size = np.empty((len(rows), X.shape[1])), max(2**16 // X.shape[1], 1)
    for start in range(0, len(rows), size):
        chosen[start : start + size] = X[rows[start : start + size]]
    return chosen


def sample_of(X: Any) -> Any:
    rows = _SAMPLE_ROWS if scipy.sparse.issparse(X) else min(max(2**19 // X.shape[1], 32), _SAMPLE_ROWS)
    return X[:: max(1, X.shape[0] // rows)]


def density(X: Any) -> float:
    sample = sample_of(X)
    nonzero = sample.count_nonzero() if scipy.sparse.issparse(X) else np.count_nonzero(sample)
    return nonzero / (sample.shape[0] * X.shape[1])


def variance(X: Any) -> float:
    """Of all the entries."""
    with np.errstate(over="ignore", invalid="ignore"):
        if scipy.sparse.issparse(X):
            X = X.astype(np.float64, copy=False)
            return X.multiply(X).mean() - X.mean() ** 2
        # In one pass, about a guess at the mean.
        guess, sums = sample_of(X).mean(dtype=np.float64), np.zeros(2)
        for block in _blocks(X):
            moved = np.subtract(block, guess, dtype=np.float64).ravel()
            sums += moved.sum(), np.einsum("i,i", moved, moved)
        return sums[1] / X.size - (sums[0] / X.size) ** 2


def spread(targets: np.ndarray) -> float:
    """The median distance from the median."""
    with np.errstate(over="ignore", invalid="ignore"):
        sample = np.sort(targets[:: 1 + len(targets) // _SAMPLE_ROWS])
        return float(np.sort(np.abs(sample - sample[len(sample) // 2]))[len(sample) // 2]) if len(sample) else 0.0


def has_far_column(X: Any) -> bool:
    """Whether any column lies far from zero, both for its own spread and beside the rest of a row."""
    sample = sample_of(X)
    low, high = (np.ravel(dense(end)).astype(np.float64) / 2 for end in (sample.min(axis=0), sample.max(axis=0)))
    far = np.abs(low + high) / 8 > high - low
    if not far.any():
        return False
    with np.errstate(over="ignore"):
        rest = scipy.sparse.csr_array(sample[:, ~far], dtype=np.float64).power(2).sum() / sample.shape[0]
        return not np.sum((low + high)[far] ** 2) <= 16 * rest < np.inf


def centre_of(X: Any, dtype: Any) -> np.ndarray:
    # Any point among the rows will do, so they are sampled thinly.
    sample = dense(X[:: 1 + X.shape[0] // (64 if X.shape[1] <= 1024 else 16)]).astype(dtype, copy=False)
    return rows.centre_of(sample, np.ones(len(sample), bool))


def has_long_rows(X: Any, kernel: BaseKernel, dtype: Any, centre: Any = 0) -> bool:
    """Whether inner products about `centre` are too coarse in `dtype` for the distances that the kernel takes."""
    if (scales := kernel.distance_scales()) is None or X.shape[0] == 0:
        return False
    limit = distances.longest(dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        if scipy.sparse.issparse(X):
            longest = X.astype(np.float64).power(2).sum(axis=1).max() * np.max(scales)
        elif (np.maximum(X.max(), -X.min()) + np.abs(np.float64(centre)).max()) ** 2 * X.shape[1] * np.max(
            scales
        ) < limit:
            return False
        else:
            scales = np.full(X.shape[1], scales, np.float64)
            longest = max((np.square(block - centre) @ scales).max() for block in widened(X))
    return not longest <= limit
