"""One against one: LIBSVM's order of pairs, its layout of coefficients, and its votes.

In the pair (i, j) with i < j, class i is the positive one.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core.kernels import Linear
from .._core.loops import tiles_in
from .._core.status import Status
from .duplicates import Merged, first_copies
from .layout import bucket
from .progress import Progress
from .solving import Settings, Solution, Task, Workspace

# A call from Python costs as much as solving a pair this small.
_SMALL_PAIR_ENTRIES, _SMALL_PAIRS_PER_CALL = 2**16, 16


def class_pairs(classes: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(classes), 2))


def pair_rows(labels: np.ndarray, used: np.ndarray, pair: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a pair, and their labels as ±1."""
    rows = np.flatnonzero(used & ((labels == pair[0]) | (labels == pair[1])))
    return rows, np.where(labels[rows] == pair[0], 1.0, -1.0)


def block_of(X: Any, rows: np.ndarray, square: bool) -> Any:
    if len(rows) == X.shape[0]:
        return X
    return X[np.ix_(rows, rows)] if square else X[rows]


def padded_sizes(sizes: list[int]) -> list[int]:
    """A padded size for each problem, from a few that are each twice the next, since each must be compiled."""
    largest = max(sizes)
    halvings = [(largest // size).bit_length() - 1 for size in sizes]
    tops = {
        level: max(size for size, own in zip(sizes, halvings, strict=True) if own == level) for level in set(halvings)
    }
    return [bucket(max(tops[level], min(largest, 256))) for level in halvings]


def _batches(sizes: list[int], width: int, settings: Settings) -> Iterator[tuple[int, list[int]]]:
    """Those of one size are equally long, filled up with repeats, so that they share compiled code."""
    for size in sorted(set(sizes), reverse=True):
        members = [k for k, own in enumerate(sizes) if own == size]
        at_once = settings.side_by_side(size, width, own_rows=True)
        if size * width <= _SMALL_PAIR_ENTRIES and size <= 512 and len(members) >= 4 * _SMALL_PAIRS_PER_CALL:
            at_once = max(at_once, _SMALL_PAIRS_PER_CALL)
        count = tiles_in(len(members), at_once)
        for batch in np.resize(members, (count, tiles_in(len(members), count))):
            yield size, batch.tolist()


def _walkover(task: Task, X: Any, settings: Settings) -> Solution:
    """A class without weight loses every vote."""
    zeros, b = np.zeros(len(task.y)), float(np.sign(task.y.sum()))
    w = np.zeros(X.shape[1]) if isinstance(settings.kernel, Linear) else None
    return Solution(zeros, zeros, 0.0, zeros > 0, b, w, zeros + b, Status.CONVERGED, 0.0, 0, np.float32)


def solve_pairs(
    X: Any, labels: np.ndarray, members: list[np.ndarray], tasks: list[Task], settings: Settings, progress: Progress
) -> list[Solution]:
    """Solve each task on its `members` of X: side by side on an accelerator, a thread each on a CPU."""

    def solve(batch: tuple[int, list[int]]) -> dict[int, Solution]:
        size, chosen = batch
        blocks = [block_of(X, merged[k].rows, settings.layout.square) for k in chosen]
        solutions = Workspace(blocks, size, settings, progress).solve([merged[k].task for k in chosen])
        return dict(zip(chosen, solutions, strict=True))

    able = [k for k, task in enumerate(tasks) if (task.y > 0).any() and (task.y < 0).any()]
    if len(able) < len(tasks):
        progress.add(len(tasks) - len(able))
        rest = solve_pairs(X, labels, [members[k] for k in able], [tasks[k] for k in able], settings, progress)
        fitted = dict(zip(able, rest, strict=True))
        return [fitted.get(k) or _walkover(task, X, settings) for k, task in enumerate(tasks)]
    first = np.arange(len(labels)) if settings.layout.square else first_copies(X, labels)
    merged = [Merged(first, rows, task) for rows, task in zip(members, tasks, strict=True)]
    sizes = padded_sizes([len(pair.rows) for pair in merged])
    solved: dict[int, Solution] = {}
    for found in progress.map(solve, list(_batches(sizes, X.shape[1], settings)), settings.job_bytes(max(sizes))):
        solved |= found
    return [pair.spread(solved[k], settings.hard) for k, pair in enumerate(merged)]


def _slots(labels: np.ndarray, pair: tuple[int, int]) -> np.ndarray:
    """The line of `dual_coef_` that holds a pair's coefficient for rows of these labels."""
    return np.where(labels == pair[0], pair[1] - 1, pair[0])


def pack(
    labels: np.ndarray, classes: int, members: list[np.ndarray], coefs: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """`support_` and `dual_coef_`."""
    table = np.zeros((classes - 1, len(labels)))
    for pair, rows, coef in zip(class_pairs(classes), members, coefs, strict=True):
        table[_slots(labels[rows], pair), rows] = coef
    support = np.flatnonzero(table.any(axis=0))
    support = support[np.argsort(labels[support], kind="stable")]
    return support, table[:, support]


def unpack(
    support: np.ndarray, dual_coef: np.ndarray, labels: np.ndarray, members: list[np.ndarray]
) -> list[np.ndarray]:
    """Each pair's coefficients on its `members`."""
    table = np.zeros((len(dual_coef), len(labels)))
    table[:, support] = dual_coef
    pairs = class_pairs(len(dual_coef) + 1)
    return [table[_slots(labels[rows], pair), rows] for pair, rows in zip(pairs, members, strict=True)]


def pair_scores(by_class: np.ndarray) -> np.ndarray:
    """From (class, row, other class), each class's share of the scores against the others, to (row, pair)."""
    first, second = np.triu_indices(len(by_class), 1)
    return (by_class[first, :, second - 1] + by_class[second, :, first]).T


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
