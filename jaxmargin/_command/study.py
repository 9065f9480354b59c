"""Many Perceptron runs, the largest margin, and the bound that links them."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxmargin as jm

from .._backend import hardware, programs
from .._host import sweeps
from .._host.packing import Packing
from .reading import Data

# Points on each mistake curve, and the most of all the curves together.
_POINTS, _MOST_POINTS = 200, 2**24


class Study(NamedTuple):
    report: dict[str, Any]
    margins: np.ndarray
    # Without their weights.
    runs: jm.PerceptronResult


@programs.jit("epochs", "bias")
def _runs(X: jax.Array, y: jax.Array, key: jax.Array, seeds: jax.Array, snapshots: Any, epochs: int, bias: bool) -> Any:
    def run(seed: jax.Array) -> jm.PerceptronResult:
        found = jm.online_perceptron(
            X, y, key=jax.random.fold_in(key, seed), epochs=epochs, bias=bias, snapshots=snapshots
        )
        return dataclasses.replace(
            found, w=None, snapshots=found.snapshots and dataclasses.replace(found.snapshots, w=None)
        )

    return jax.vmap(run)(seeds)


def _sweep(X: jax.Array, y: jax.Array, key: jax.Array, seeds: int, epochs: int, bias: bool, curves: bool) -> Any:
    """A sweep of a program that can be kept on disk, in chunks of a second or so."""
    rounds, device = epochs * len(y), hardware.current()
    points = max(2, min(_POINTS, _MOST_POINTS // seeds, 2**22 // X.shape[1]))
    snapshots = np.linspace(0, rounds, points).round().astype(np.int64) if curves else None
    most = min(2**14, 2**30 * device.pace // (rounds * (X.shape[1] + 64)))
    most = min(most, device.memory // (64 * points * X.shape[1])) if curves else most

    def play(lanes: np.ndarray) -> Any:
        with Packing().computing(np.float64), hardware.in_sweep():
            return jax.device_get(_runs(X, y, key, lanes, snapshots, epochs, bias))

    runs = sweeps.joined(play, sweeps.chunks(seeds, max(most, 1)), seeds, verbose=False)
    if not runs.ok.all():
        raise ValueError("the scores overflow float64. Scale the features.")
    return runs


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


def run(data: Data, *, seeds: int, epochs: int, key: int, bias: bool, curves: bool) -> Study:
    with Packing().computing(np.float64), warnings.catch_warnings():
        # The report gives the status instead.
        warnings.simplefilter("ignore", jm.ConvergenceWarning)
        X, y, root = jax.device_put(data.X), jax.device_put(data.y), jax.random.key(key)
        margin, bound, margins = _geometry(X, y, epochs, bias)
        runs = _sweep(X, y, root, seeds, epochs, bias, curves)
    spread = np.quantile(runs.mistakes, [0, 0.05, 0.5, 0.95, 1], method="nearest").tolist()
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
    return Study(report, margins, runs)


def draw(study: Study, path: Path) -> None:
    from matplotlib.figure import Figure

    from .. import plot

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    bound = study.report["bound"]
    plot.mistake_curves(study.runs, bound["value"], label=f"{bound['name']} bound", ax=left)
    left.set_title("Online Perceptron")
    plot.margin_distribution(study.margins, ax=right)
    right.set_title("Largest-margin separator" if study.report["separable"] else "Soft-margin SVM, C = 1")
    figure.savefig(path, dpi=110)
