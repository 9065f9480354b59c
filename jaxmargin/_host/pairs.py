"""One against one: a fit for each pair of classes."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import joblib
import numpy as np

from .._backend.indexing import tiles_in
from .._checks.status import Status
from .._matrices.kernels.products import LINEAR_BY_PRODUCTS
from . import survey
from .crowds import solve_small_pairs
from .fits import Workspace
from .pair_table import PairTable
from .progress import Progress
from .repeats import Merged, first_copies
from .sizes import shared_sizes
from .tasks import Request, Solution, Task

# A call from Python costs as much as solving a small pair, and holds up the other threads.
_SMALL_PAIR_ROWS, _SMALL_PAIR_ENTRIES, _SMALL_PAIRS_PER_CALL = 512, 2**16, 16
# Larger pairs than these keep a cache of rows, which a shared call would copy.
_UNCACHED_ROWS, _UNCACHED_WIDTH, _UNCACHED_PAIRS_PER_CALL = 1536, 96, 4
# With fewer, some threads would stand idle while others solve a whole call's pairs.
_PAIRS_PER_THREAD = 7
_VECTOR_ENTRIES = 2**24


def pair_rows(labels: np.ndarray, used: np.ndarray, pair: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a pair, and their labels as ±1."""
    rows = np.flatnonzero(used & ((labels == pair[0]) | (labels == pair[1])))
    return rows, np.where(labels[rows] == pair[0], 1.0, -1.0)


def _pairs_per_call(size: int, count: int, width: int, request: Request) -> int:
    """Of `count` pairs of this size."""
    if count == 1:
        return 1
    at_once, kernel = request.side_by_side(size, width, own_rows=True), request.kernel
    if size * width <= _SMALL_PAIR_ENTRIES and size <= _SMALL_PAIR_ROWS and count >= 4 * _SMALL_PAIRS_PER_CALL:
        return max(at_once, _SMALL_PAIRS_PER_CALL)
    cheap = (kernel.explicit or kernel.switch_setting()) and request.packing.outline(size, width, np.float32).dense
    uncached = cheap and size <= _UNCACHED_ROWS and width <= _UNCACHED_WIDTH
    shared = uncached and count >= _PAIRS_PER_THREAD and count >= _PAIRS_PER_THREAD * joblib.cpu_count()
    return max(at_once, _UNCACHED_PAIRS_PER_CALL) if shared else at_once


def _batches(sizes: dict[int, int], width: int, request: Request) -> Iterator[tuple[int, list[int]]]:
    for size in sorted(set(sizes.values()), reverse=True):
        members = [k for k, own in sizes.items() if own == size]
        calls = tiles_in(len(members), _pairs_per_call(size, len(members), width, request))
        for batch in np.array_split(members, calls):
            # Calls of one length share their programs. Each repeats its own pairs, so that no two enter the same one.
            yield size, np.resize(batch, tiles_in(len(members), calls)).tolist()


def _too_wide_for_vectors(X: Any, classes: int) -> bool:
    """Whether a w for each pair would dwarf the support vectors, whose products can do without it."""
    many = math.comb(classes, 2) * X.shape[1] > _VECTOR_ENTRIES and X.shape[1] > 2 * X.shape[0] / classes
    return many and not survey.has_far_column(X)


def solve_pairs(
    X: Any, labels: np.ndarray, classes: int, cost: np.ndarray, init: Any, request: Request, progress: Progress
) -> PairTable:
    """Side by side on an accelerator, a thread each on a CPU. Any `init` is a table of alphas to start from."""
    if request.kernel.explicit and request.solver == "auto" and _too_wide_for_vectors(X, classes):
        request = dataclasses.replace(request, kernel=LINEAR_BY_PRODUCTS)
    table = PairTable(labels, classes, X.shape[1] if request.kernel.explicit else None)
    solve_small_pairs(X, cost, init, table, request, progress)
    if not len(left := np.flatnonzero(table.status != Status.CONVERGED)):
        return table
    first = first_copies(X, labels) if request.kernel.takes_features else np.arange(len(labels))
    used = cost > 0
    counts = np.bincount(labels[np.bincount(first[used], minlength=len(labels)) > 0], minlength=classes)

    def posed(pair: int) -> tuple[np.ndarray, Task]:
        rows, y = pair_rows(labels, used, (table.first[pair], table.second[pair]))
        return rows, Task(y, cost[rows], None if init is None else init[table.places(pair, rows)])

    def solve(batch: tuple[int, list[int]]) -> None:
        size, chosen = batch
        rows, tasks = zip(*map(posed, chosen), strict=True)
        merged = [Merged(first, *both) for both in zip(rows, tasks, strict=True)]
        blocks = [request.packing.block(X, pair.rows) for pair in merged]
        for k, solution in enumerate(Workspace(blocks, size, request, progress).solve([pair.task for pair in merged])):
            solution = merged[k].spread(solution, request.hard)
            if solution.status == Status.NOT_SEPARABLE:
                constant = Solution.walkover(tasks[k], request.kernel, X.shape[1])
                solution = constant._replace(status=solution.status, steps=solution.steps, gap=np.nan)
            table.enter(chosen[k], rows[k], solution)

    sides = counts[table.first[left]], counts[table.second[left]]
    able = np.minimum(*sides) > 0
    for pair in left[~able]:
        rows, task = posed(pair)
        table.enter(pair, rows, Solution.walkover(task, request.kernel, X.shape[1]))
    progress.add(np.sum(~able))
    if able.any():
        sizes = dict(zip(left[able].tolist(), shared_sizes(np.add(*sides)[able].tolist()), strict=True))
        progress.map(solve, list(_batches(sizes, X.shape[1], request)), request.job_bytes(max(sizes.values())))
    return table
