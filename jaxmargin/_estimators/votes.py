"""From a score for each pair of classes, positive for its first class, to a winner."""

import numpy as np


def _tallies(scores: np.ndarray, classes: int) -> np.ndarray:
    """For each class, the sum of its pairs' `scores`, each seen from its own side."""
    first, second = np.triu_indices(classes, 1)
    sides = np.zeros((len(first), classes), scores.dtype)
    sides[np.arange(len(first)), first], sides[np.arange(len(first)), second] = 1, -1
    return scores @ sides


def winners(scores: np.ndarray, classes: int) -> np.ndarray:
    """LIBSVM's vote: a score of zero goes to the second class, and a tied vote to the first."""
    if classes == 2:
        return (scores[:, 0] <= 0).astype(np.intp)
    return _tallies(np.where(scores > 0, np.float32(1), np.float32(-1)), classes).argmax(axis=1)


def one_against_rest(scores: np.ndarray, classes: int) -> np.ndarray:
    """scikit-learn's "ovr" scores: votes, plus a confidence too small to outweigh one."""
    votes = (_tallies(np.where(scores < 0, -1.0, 1.0), classes) + classes - 1) / 2
    confidence = _tallies(scores, classes)
    return votes + confidence / (3 * (np.abs(confidence) + 1))
