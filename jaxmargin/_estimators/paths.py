"""Held-out scores along a path of Cs, for every split and pair of classes."""

from typing import Any, NamedTuple

import numpy as np

from .._core.kernels import Linear
from .._core.status import Status
from .._svm.cross_validation import next_start
from . import pairs
from .progress import Progress
from .scoring import Scorer, linear_scores
from .solving import Settings, Solution, Task, Workspace


class Split(NamedTuple):
    # The weight of every row in this split's fits.
    weights: np.ndarray
    train: np.ndarray
    test: np.ndarray


def _follow(workspace: Workspace, y: np.ndarray, weights: list[np.ndarray], Cs: np.ndarray) -> list[list[Solution]]:
    """Fit several splits side by side, from the lowest C up. Indexed by split, then by C."""
    found: dict[int, list[Solution]] = {}
    starts, last = [np.zeros(len(y))] * len(weights), None
    for c in np.argsort(Cs):
        if last is not None:
            starts = [next_start(fit.iterate, (fit.coef != 0) & ~fit.free, Cs[c] / Cs[last]) for fit in found[last]]
        found[c], last = (
            workspace.solve([Task(y, Cs[c] * own, start) for own, start in zip(weights, starts, strict=True)]),
            c,
        )
    return [[found[c][s] for c in range(len(Cs))] for s in range(len(weights))]


def _other_scores(X: Any, rows: np.ndarray, others: np.ndarray, fits: list[Solution], settings: Settings) -> np.ndarray:
    """The scores of `fits` on `others`, which are outside the `rows` that they were made on."""
    b, coef = np.array([fit.b for fit in fits]), np.array([fit.coef for fit in fits]).T
    if isinstance(settings.kernel, Linear):
        return (linear_scores(X[others], np.array([fit.w for fit in fits])) + b).T
    if settings.layout.square:
        return (X[np.ix_(others, rows)] @ coef + b).T
    dtype = np.result_type(*{fit.dtype for fit in fits})
    return (Scorer(X[rows], coef, [slice(None)], settings.kernel, dtype)(X[others])[0] + b).T


def held_out_scores(
    X: Any, labels: np.ndarray, splits: list[Split], Cs: np.ndarray, settings: Settings, progress: Progress
) -> tuple[list[np.ndarray], np.ndarray]:
    """For each split, scores indexed by C, test row and pair; and the worst status at each C."""
    all_pairs = pairs.class_pairs(labels.max() + 1)
    used = np.any([split.weights > 0 for split in splits], axis=0)
    members = [pairs.pair_rows(labels, used, pair) for pair in all_pairs]
    sizes = pairs.padded_sizes([max(len(rows), 1) for rows, _ in members])
    scores = [np.empty((len(Cs), len(split.test), len(all_pairs))) for split in splits]
    statuses = np.full(len(Cs), int(Status.CONVERGED))
    for p, ((rows, y), size) in enumerate(zip(members, sizes, strict=True)):
        sides = [[(split.weights[rows] * (y == sign)).any() for sign in (1, -1)] for split in splits]
        for s, (first, second) in enumerate(sides):
            # A class that a split never saw loses every vote.
            scores[s][:, :, p] = int(first) - int(second)
        complete = [s for s in range(len(splits)) if all(sides[s])]
        progress.add(len(Cs) * (len(splits) - len(complete)))
        if not complete:
            continue
        workspace = Workspace(
            [pairs.block_of(X, rows, settings.layout.square)], size, settings, progress, len(Cs) * len(splits)
        )
        groups = np.array_split(complete, -(-len(complete) // settings.side_by_side(size, X.shape[1], own_rows=False)))

        def follow(
            group: np.ndarray, workspace: Workspace = workspace, rows: np.ndarray = rows, y: np.ndarray = y
        ) -> Any:
            return _follow(workspace, y, [splits[s].weights[rows] for s in group], Cs)

        paths = [path for found in progress.map(follow, groups, settings.job_bytes(size)) for path in found]
        for s, fits in zip(complete, paths, strict=True):
            test = splits[s].test
            inside = np.isin(test, rows)
            scores[s][:, inside, p] = [fit.scores[np.searchsorted(rows, test[inside])] for fit in fits]
            if not inside.all():
                scores[s][:, ~inside, p] = _other_scores(X, rows, test[~inside], fits, settings)
            statuses = np.maximum(statuses, [fit.status for fit in fits])
    return scores, statuses
