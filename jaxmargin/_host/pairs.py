"""One against one: a task for each pair of classes, in LIBSVM's order. In the pair (i, j), class i < j is positive."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._backend.indexing import tiles_in
from .fits import Workspace
from .progress import Progress
from .repeats import Merged, first_copies
from .sizes import shared_sizes
from .tasks import Request, Solution, Task

# A call from Python costs as much as solving a pair this small.
_SMALL_PAIR_ROWS, _SMALL_PAIR_ENTRIES, _SMALL_PAIRS_PER_CALL = 512, 2**16, 16


def class_pairs(classes: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(classes), 2))


def pair_rows(labels: np.ndarray, used: np.ndarray, pair: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a pair, and their labels as ±1."""
    rows = np.flatnonzero(used & ((labels == pair[0]) | (labels == pair[1])))
    return rows, np.where(labels[rows] == pair[0], 1.0, -1.0)


def _batches(sizes: dict[int, int], width: int, request: Request) -> Iterator[tuple[int, list[int]]]:
    """Those of one size are equally long, filled up with repeats, so that they share compiled code."""
    for size in sorted(set(sizes.values()), reverse=True):
        members = [k for k, own in sizes.items() if own == size]
        at_once = request.side_by_side(size, width, own_rows=True) if len(members) > 1 else 1
        small = size * width <= _SMALL_PAIR_ENTRIES and size <= _SMALL_PAIR_ROWS
        if small and len(members) >= 4 * _SMALL_PAIRS_PER_CALL:
            at_once = max(at_once, _SMALL_PAIRS_PER_CALL)
        count = tiles_in(len(members), at_once)
        for batch in np.resize(members, (count, tiles_in(len(members), count))):
            yield size, batch.tolist()


def solve_pairs(
    X: Any, labels: np.ndarray, members: list[np.ndarray], tasks: list[Task], request: Request, progress: Progress
) -> list[Solution]:
    """Solve each task on its `members` of X: side by side on an accelerator, a thread each on a CPU."""

    def solve(batch: tuple[int, list[int]]) -> dict[int, Solution]:
        size, chosen = batch
        blocks = [request.packing.block(X, merged[k].rows) for k in chosen]
        solutions = Workspace(blocks, size, request, progress).solve([merged[k].task for k in chosen])
        return {k: merged[k].spread(solution, request.hard) for k, solution in zip(chosen, solutions, strict=True)}

    first = first_copies(X, labels) if request.kernel.takes_features else np.arange(len(labels))
    merged = {k: Merged(first, members[k], task) for k, task in enumerate(tasks) if task.has_both_classes}
    progress.add(len(tasks) - len(merged))
    sizes = dict(zip(merged, shared_sizes([len(pair.rows) for pair in merged.values()]), strict=True))
    batches = list(_batches(sizes, X.shape[1], request))
    solved = progress.map(solve, batches, request.job_bytes(max(sizes.values())))
    found = {k: solution for batch in solved for k, solution in batch.items()}
    return [found.get(k) or Solution.walkover(task, request.kernel, X.shape[1]) for k, task in enumerate(tasks)]
