"""From a score for each pair of classes, positive for its first class, to a winner."""

import functools
from typing import Any

import numpy as np
import scipy.sparse

from .._host.pair_table import class_pairs


@functools.lru_cache(2)
def _sides(classes: int) -> Any:
    members = np.stack(class_pairs(classes), axis=1, dtype=np.int32)
    signs, starts = (
        np.tile(np.array([1, -1], np.float32), len(members)),
        np.arange(0, members.size + 1, 2, dtype=np.int32),
    )
    return scipy.sparse.csc_array((signs, members.ravel(), starts), shape=(classes, len(members)))


def _tallies(scores: np.ndarray, classes: int) -> np.ndarray:
    """For each class, the sum of its pairs' `scores`, each seen from its own side."""
    return (_sides(classes) @ scores.T).T


def winners(scores: np.ndarray, classes: int) -> np.ndarray:
    """LIBSVM's vote: a score of zero goes to the second class, and a tied vote to the first."""
    if classes == 2:
        return (scores[:, 0] <= 0).astype(np.intp)
    return _tallies((scores > 0) - np.float32(0.5), classes).argmax(axis=1)


def one_against_rest(scores: np.ndarray, classes: int) -> np.ndarray:
    """scikit-learn's "ovr" scores: votes, plus a confidence too small to outweigh one."""
    votes = _tallies(np.float32(0.5) - (scores < 0), classes) + np.float64(classes - 1) / 2
    confidence = _tallies(scores, classes)
    return votes + confidence / (3 * (np.abs(confidence) + 1))
