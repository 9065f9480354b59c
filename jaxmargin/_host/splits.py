"""Held-out scores along a path of Cs, for every split and pair of classes."""

from typing import Any, NamedTuple

import numpy as np

from .._backend.indexing import tiles_in
from .._checks.status import Status
from . import pairs
from .fits import Workspace
from .pair_table import class_pairs
from .progress import Progress
from .scoring import scorer
from .sizes import shared_sizes
from .tasks import Request, Solution, Task


class Split(NamedTuple):
    # The weight of every row in this split's fits.
    weights: np.ndarray
    train: np.ndarray
    test: np.ndarray


def _paths(block: Any, size: int, tasks: list[Task], Cs: np.ndarray, request: Request, progress: Progress) -> Any:
    """For each task on one block of rows, its solution at each of the rising `Cs`."""
    paths = [[Solution.walkover(task, request.kernel, block.shape[1])] * len(Cs) for task in tasks]
    able = [k for k, task in enumerate(tasks) if task.has_both_classes]
    progress.add(len(Cs) * (len(tasks) - len(able)))
    if not able:
        return paths
    workspace = Workspace([block], size, request, progress, len(Cs) * len(tasks))

    def follow(group: np.ndarray) -> None:
        for k, *path in zip(group, *workspace.follow([tasks[k] for k in group], Cs), strict=True):
            paths[k] = path

    groups = tiles_in(len(able), request.side_by_side(size, block.shape[1], own_rows=False))
    progress.map(follow, np.array_split(able, groups), request.job_bytes(size))
    return paths


def _scores(X: Any, rows: np.ndarray, test: np.ndarray, path: list[Solution], request: Request) -> np.ndarray:
    """Of fits on `rows`, indexed by fit and test row. Those among the `rows` are already known."""
    scores, inside = np.empty((len(path), len(test))), np.isin(test, rows)
    scores[:, inside] = [fit.scores[np.searchsorted(rows, test[inside])] for fit in path]
    if not inside.all():
        coef, w = np.array([fit.coef for fit in path]).T, np.array([fit.w for fit in path])
        support = coef.any(axis=1)
        vectors = X[rows[support]] if request.kernel.takes_features else None
        dtype = np.result_type(*{fit.dtype for fit in path})
        sums = scorer(request.kernel, rows[support], vectors, coef[support], [slice(None)], w, dtype)(X[test[~inside]])
        scores[:, ~inside] = (sums[0] + [fit.b for fit in path]).T
    return scores


def held_out_scores(
    X: Any, labels: np.ndarray, splits: list[Split], Cs: np.ndarray, request: Request, progress: Progress
) -> tuple[list[np.ndarray], np.ndarray]:
    """For each split, scores indexed by C, test row and pair; and the worst status at each C."""
    used, rising = np.any([split.weights > 0 for split in splits], axis=0), np.argsort(Cs)
    members = [pairs.pair_rows(labels, used, pair) for pair in zip(*class_pairs(labels.max() + 1), strict=True)]
    sizes = shared_sizes([max(len(rows), 1) for rows, _ in members])
    scores = [np.empty((len(Cs), len(split.test), len(members))) for split in splits]
    statuses = np.full(len(Cs), int(Status.CONVERGED))
    for p, ((rows, y), size) in enumerate(zip(members, sizes, strict=True)):
        tasks = [Task(y, split.weights[rows]) for split in splits]
        for s, path in enumerate(_paths(request.packing.block(X, rows), size, tasks, Cs[rising], request, progress)):
            scores[s][rising, :, p] = _scores(X, rows, splits[s].test, path, request)
            statuses[rising] = np.maximum(statuses[rising], [fit.status for fit in path])
    return scores, statuses
