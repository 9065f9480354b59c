"""Many Perceptron runs, the largest margin, and the bound that links them."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxmargin as jm

from .._backend import hardware, programs
from .._backend.indexing import round_up, tiles_in
from .._host.packing import Packing
from .._host.progress import Progress
from .reading import Data

_PLOTTED_RUNS = 50
_PLOTTED_ROUNDS = 2**26


class Study(NamedTuple):
    report: dict[str, Any]
    margins: np.ndarray
    # Replays a few runs with every round recorded.
    replay: Callable[[], jm.PerceptronResult]


@programs.jit("epochs", "bias", "record")
def _runs(X: jax.Array, y: jax.Array, key: jax.Array, seeds: jax.Array, epochs: int, bias: bool, record: bool) -> Any:
    def run(seed: jax.Array) -> jm.PerceptronResult:
        return jm.online_perceptron(X, y, key=jax.random.fold_in(key, seed), epochs=epochs, bias=bias, record=record)

    return jax.vmap(run)(seeds)


def _mistakes(X: jax.Array, y: jax.Array, key: jax.Array, seeds: int, epochs: int, bias: bool) -> np.ndarray:
    """In equal batches of a second or so, which share the cores and can be interrupted."""
    work = 2**30 * hardware.current().pace
    count = tiles_in(seeds, max(1, min(2**14, work // (epochs * X.shape[0] * (X.shape[1] + 64)))))
    batches = list(np.arange(round_up(seeds, count)).reshape(count, -1))

    def play(batch: np.ndarray) -> np.ndarray:
        with Packing().computing(np.float64):
            runs = jax.device_get(_runs(X, y, key, batch, epochs, bias, record=False))
        if not runs.ok.all():
            raise ValueError("the scores overflow float64. Scale the features.")
        progress.add(1)
        return np.asarray(runs.mistakes)

    with Progress("runs", count, verbose=False) as progress:
        return np.concatenate(progress.map(play, batches))[:seeds]


def _geometry(X: jax.Array, y: jax.Array, epochs: int, bias: bool) -> tuple[dict[str, Any], dict[str, Any], np.ndarray]:
    """The report's entries on the margin and on the bound, and the margin of each row."""
    best = jax.device_get(jm.max_margin(X, y, bias=bias, tol=1e-6))
    status = jm.Status(int(best.status))
    separable = True if best.margin > 0 else False if status == jm.Status.NOT_SEPARABLE else None
    if separable:
        name, bound = "Novikoff", float(jm.bounds.novikoff(X, y, best, bias=bias))
        if bias:
            # To a Perceptron the bias is one more weight, so the best u for the bound pays for it too.
            Z = np.c_[X, np.ones(len(y))]
            bound = min(bound, float(jm.bounds.novikoff(Z, y, jm.max_margin(Z, y, bias=False, tol=1e-6))))
    else:
        name, bound = "hinge", float(jm.bounds.best_hinge(X, y, epochs=epochs, bias=bias, tight=True).bound)
    shown = best if separable else jm.svm(X, y, bias=bias)
    assert shown.w is not None
    margin = {
        "radius": float(jm.radius(X)),
        "separable": separable,
        "margin": float(best.margin) if separable else None,
        "margin_status": status.name,
        "support_vectors": int(np.count_nonzero(shown.support)),
    }
    return margin, {"name": name, "value": bound}, np.asarray(jm.margins(X, y, shown.w, shown.b))


def run(data: Data, *, seeds: int, epochs: int, key: int, bias: bool) -> Study:
    with Packing().computing(np.float64), warnings.catch_warnings():
        # The report gives the status instead.
        warnings.simplefilter("ignore", jm.ConvergenceWarning)
        X, y, root = jax.device_put(data.X), jax.device_put(data.y), jax.random.key(key)
        margin, bound, margins = _geometry(X, y, epochs, bias)
        mistakes = _mistakes(X, y, root, seeds, epochs, bias)
    spread = np.quantile(mistakes, [0, 0.05, 0.5, 0.95, 1], method="nearest").tolist()
    report = {
        "rows": len(y),
        "features": data.features,
        "classes": data.classes,
        "bias": bias,
        **margin,
        "seeds": seeds,
        "epochs": epochs,
        "mistakes": dict(zip(("min", "5%", "median", "95%", "max"), spread, strict=True)),
        "bound": bound,
        "device": f"{X.device.device_kind}, float64",
    }

    def replay() -> jm.PerceptronResult:
        count = max(1, min(seeds, _PLOTTED_RUNS, _PLOTTED_ROUNDS // (epochs * len(y))))
        with Packing().computing(np.float64):
            return jax.device_get(_runs(X, y, root, np.arange(count), epochs, bias, record=True))

    return Study(report, margins, replay)


def draw(study: Study, path: Path) -> None:
    from matplotlib.figure import Figure

    from .. import plot

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    bound = study.report["bound"]
    plot.mistake_curves(study.replay(), bound["value"], label=f"{bound['name']} bound", ax=left)
    plot.margin_distribution(study.margins, ax=right)
    right.set_title("Largest-margin separator" if study.report["separable"] else "Soft-margin SVM, C = 1")
    figure.savefig(path, dpi=110)
