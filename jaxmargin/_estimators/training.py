"""Perceptron runs driven from the host, a few epochs at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core import lanes, programs, tuning
from .._core.kernels import Linear
from .._core.status import Status
from .._perceptron import epochs
from .._perceptron.result import PerceptronResult
from .layout import Layout, bucket, padded
from .progress import Progress


class Schedule(NamedTuple):
    until_clean: bool
    bias: bool
    average: bool
    # None for the given order.
    seed: Any
    passes: int
    updates: int


@programs.jit("options")
def _play(X: Any, many: epochs.Lane, seed: Any, options: epochs.Options) -> PerceptronResult:
    key = None if seed is None else jax.random.key(seed)
    X = jax.tree.map(lambda leaf: leaf[0], X)

    def play(lane: epochs.Lane) -> PerceptronResult:
        return epochs.run(X, Linear(), lane._replace(seeds=key), options)[0]

    return lanes.map_lanes(play, many, lanes.count(many))


def _in_slices(X: Any, y: np.ndarray, steps: np.ndarray, run: Any, schedule: Schedule, progress: Progress) -> Any:
    options = epochs.Options(schedule.until_clean, schedule.bias, schedule.average, False, 0, tuning.current())
    before = run.mistakes
    done, ended, final = 0, np.zeros(len(y), bool), run
    slices = progress.slices(32 * y.shape[1] * (min(run.w.shape[1], 1024) + 32))
    while done < schedule.passes and not ended.all():
        budget = min(next(slices), schedule.passes - done)
        left = min(schedule.updates, epochs.UNLIMITED) - (run.mistakes - before) * schedule.until_clean
        limits = np.full(1, budget, np.int32), left.astype(np.int32)
        lane = epochs.Lane(y, steps, np.ones(steps.shape, bool), None, *limits, run, np.full(1, done, np.int32))
        run = jax.tree.map(np.asarray, _play(X, lane, schedule.seed, options))
        # A lane that has ended rides along with the others, but keeps the result that it ended with.
        final = (
            jax.tree.map(lambda old, new, kept=ended: np.where(kept, old.T, new.T).T, final, run)
            if ended.any()
            else run
        )
        ended = ended | (run.status == Status.INVALID_INPUT) | (schedule.until_clean & (run.ok | (left == 0)))
        progress.add(len(y) * (schedule.passes - done if ended.all() else budget) / schedule.passes)
        done += budget
    return final


def train(
    X: Any, steps: Callable[[int], np.ndarray], start: PerceptronResult, schedule: Schedule, progress: Progress
) -> PerceptronResult:
    """Go on from a stack of runs. `steps(k)` has each row's label, times its weight, for the k-th of them."""
    layout, rows, dtype = Layout.choose(X, Linear(), may_centre=False, once=True), bucket(X.shape[0]), X.dtype.type
    # Counts are 64-bit whatever the dtype of the rows.
    with layout.computing(np.float64):
        placed, serial = jax.device_put(layout.stack([X], rows, dtype)), tuning.current().serial
    width, count = getattr(placed, "width", X.shape[1]), len(start.b)

    def learn(models: np.ndarray) -> Any:
        def pick(leaf: np.ndarray) -> np.ndarray:
            return leaf[models] if leaf.ndim == 1 else padded(list(leaf[models]), width, leaf.dtype)

        signed = padded([steps(k) for k in models], rows, dtype)
        run = jax.tree.map(pick, start).resumed(dtype, schedule.average)
        with layout.computing(np.float64, progress.device):
            return _in_slices(placed, np.sign(signed), np.abs(signed), run, schedule, progress)

    def joined(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate([part if part.ndim == 1 else part[:, : X.shape[1]] for part in parts])

    runs = progress.map(learn, np.array_split(np.arange(count), count if serial else 1))
    return jax.tree.map(joined, *runs).resumed(np.float64, schedule.average)
