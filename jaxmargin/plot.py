"""Pictures of fits and runs. Each function draws on `ax`, by default pyplot's current axes, and returns it."""

from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from ._checks.status import Status
from ._decision import decision
from ._host.sweeps import sweep
from ._models import Fit
from ._online.game import Rounds, judge
from ._online.result import PerceptronResult
from ._svm.cross_validation import CrossValidation

_GRID = 200
_CURVE_POINTS = 1000


def boundary(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The decision regions on two features, with the margins and support vectors if the model has them.

    `model` is a fitted estimator or the result of a function, and `X`, `y` are the rows it was fitted on.
    """
    points, labels = np.asarray(X, float), np.asarray(y)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"A boundary can be drawn for two features only, but X has shape {points.shape}.")
    ax = ax or plt.gca()
    room = np.where(np.ptp(points, axis=0) > 0, 0.1 * np.ptp(points, axis=0), 1)
    across, up = np.meshgrid(*np.linspace(points.min(axis=0) - room, points.max(axis=0) + room, _GRID).T)
    grid: Any = np.c_[across.ravel(), up.ravel()]
    if hasattr(X, "columns"):
        ax.set(xlabel=X.columns[0], ylabel=X.columns[1])
        grid = type(X)(dict(zip(X.columns, grid.T, strict=True)))
    scores: np.ndarray | None
    if isinstance(model, Fit):
        classes, support = np.array([-1, 1]), getattr(model, "support", None)
        scores = np.asarray(decision(model, points, np.asarray(grid)))
        if np.isnan(scores).any():
            raise ValueError("This fit has no boundary to draw: see its status.")
        if scores.ndim > 1:
            classes, regions, scores = np.arange(scores.shape[1]), scores.argmax(axis=1), None
    else:
        classes, support = model.classes_, getattr(model, "support_", None)
        if (scores := model.decision_function(grid) if len(classes) == 2 else None) is None:
            regions = np.searchsorted(classes, model.predict(grid))

    colours = [f"C{k % 10}" for k in range(len(classes))]
    if scores is None:
        ax.contourf(
            across, up, regions.reshape(across.shape), np.arange(len(classes) + 1) - 0.5, colors=colours, alpha=0.15
        )
    else:
        scores = scores.reshape(across.shape)
        ax.contourf(
            across, up, scores, [-np.abs(scores).max() - 1, 0, np.abs(scores).max() + 1], colors=colours, alpha=0.15
        )
        levels, styles = ([0], ["-"]) if support is None else ([-1, 0, 1], ["--", "-", "--"])
        ax.contour(across, up, scores, levels, colors="black", linestyles=styles, linewidths=1)
    for label, colour in zip(classes, colours, strict=True):
        ax.scatter(points[labels == label, 0], points[labels == label, 1], s=14, color=colour, label=str(label))
    if support is not None:
        ringed = points[np.asarray(support)]
        ax.scatter(
            ringed[:, 0],
            ringed[:, 1],
            s=70,
            facecolors="none",
            edgecolors="black",
            linewidths=0.7,
            label="support vectors",
        )
    ax.legend()
    return ax


def band(x: Any, values: Any, *, label: str | None = None, color: Any = None, ax: Axes | None = None) -> Axes:
    """The median of `values` against `x`, within a band over all the runs and a darker one over their middle half.

    `values` has `x` along its last axis, and the runs along any others. Each call takes the axes' next colour.
    """
    x, curves = np.asarray(x), np.asarray(values, float)
    if x.ndim != 1 or curves.shape[-1:] != x.shape:
        raise ValueError(f"values must have an entry for each of x along its last axis, not shape {curves.shape}.")
    curves = curves.reshape(-1, len(x))[:, np.argsort(x)]
    ax, x = ax or plt.gca(), np.sort(x)
    least, low, high, most = np.quantile(curves, [0, 0.25, 0.75, 1], axis=0, method="nearest")
    label = label or (f"median of {len(curves):,} runs" if len(curves) > 1 else "run")
    (line,) = ax.plot(x, np.median(curves, axis=0), color=color, label=label)
    for ends in [(least, most), (low, high)] * (len(curves) > 1):
        ax.fill_between(x, *ends, color=line.get_color(), alpha=0.18, linewidth=0)
    ax.legend()
    return ax


def _valid(runs: PerceptronResult) -> PerceptronResult:
    if np.any(np.asarray(runs.status) == Status.INVALID_INPUT):
        raise ValueError("Some of these runs had invalid input. Pick the others, as in runs[runs.ok].")
    return runs


def _rounds_of(snapshots: PerceptronResult) -> np.ndarray:
    rounds = np.asarray(snapshots.rounds).reshape(-1, snapshots.lanes[-1])
    if (rounds != rounds[0]).any():
        raise ValueError("These runs have their snapshots after different numbers of rounds. Draw them apart.")
    return rounds[0]


def mistake_curves(
    runs: PerceptronResult,
    bound: Any = None,
    *,
    label: str | None = None,
    name: str | None = None,
    color: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Mistakes so far against rounds, as a `band`, for online runs made with `record=True` or with `snapshots`.

    `name` is that of the runs in the legend, and `label` that of the `bound`, or of the runs if there is none. Of a
    bound for each run, the largest is drawn.
    """
    # A record has a flag for the rows that were left out too.
    by_place = _valid(runs).history is not None and not np.all(runs.history.used)  # type: ignore[union-attr]
    if runs.mistaken is not None and not (by_place and runs.snapshots is not None):
        flags = np.asarray(runs.mistaken).reshape(-1, np.asarray(runs.mistaken).shape[-1])
        rounds = np.unique(np.linspace(0, flags.shape[1], _CURVE_POINTS).round().astype(int))
        curves = np.pad(np.add.reduceat(flags, rounds[:-1], axis=1, dtype=np.int64).cumsum(axis=1), ((0, 0), (1, 0)))
    elif runs.snapshots is not None:
        rounds, curves = _rounds_of(runs.snapshots), np.asarray(runs.snapshots.mistakes)
        by_place = False
    else:
        raise ValueError("Mistake curves need online runs with record=True or with snapshots.")
    ax = band(rounds, curves, label=name or (label if bound is None else None), color=color, ax=ax)
    if bound is not None and np.isfinite(bound := float(np.max(getattr(bound, "bound", bound)))):
        text = f"{label or 'bound'}, {bound:,.0f}"
        ax.axhline(bound, color=ax.lines[-1].get_color(), linestyle="--", label=text)
        if bound > 10 * curves.max() > 0:
            ax.set_yscale("symlog", linthresh=1, linscale=0.3)
    ax.set(xlabel="place in the order" if by_place else "round", ylabel="mistakes")
    ax.margins(x=0)
    # Unlike a limit, this leaves room for the next call's curves.
    ax.lines[-1].sticky_edges.y.append(0)  # type: ignore[union-attr]
    ax.legend(loc="lower right" if ax.get_yscale() == "symlog" else "best")
    return ax


def error_curves(
    runs: PerceptronResult,
    X_train: Any,
    X_test: Any,
    y_test: Any,
    *,
    using: str | None = None,
    label: str | None = None,
    color: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The error on test rows against rounds, as a `band`, for online runs made with `snapshots`.

    `X_train` and `using` are as in `decision`. A tie is an error.
    """
    if (snapshots := _valid(runs).snapshots) is None:
        raise ValueError("Error curves need online runs with snapshots.")
    y, axes = np.asarray(y_test), len(snapshots.lanes)
    classes = np.arange(snapshots.b.shape[-1]) if snapshots.b.ndim > axes else np.array([-1, 1])
    if y.shape != (len(X_test),) or not np.isin(y, classes).all():
        raise ValueError(f"y_test must have a label for each row of X_test, from {classes[0]} to {classes[-1]}.")

    def error(model: PerceptronResult) -> jax.Array:
        scores = decision(model, X_train, X_test, using=using)
        truth = Rounds(None, jax.numpy.asarray(y, scores.dtype), y.astype(np.int32) if scores.ndim > 1 else None)
        return (~(judge(truth, scores.T).margin > 0)).astype(scores.dtype).mean()

    models = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[axes:]), snapshots)
    errors = sweep(error, models).reshape(snapshots.lanes)
    ax = band(_rounds_of(snapshots), errors, label=label, color=color, ax=ax)
    ax.set(xlabel="round", ylabel="test error")
    return ax


def margin_distribution(margins: Any, *, ax: Axes | None = None) -> Axes:
    """A histogram of the signed distances that `jaxmargin.margins` gives, with the least one marked."""
    distances = np.asarray(margins, float)
    distances = distances[np.isfinite(distances)]
    if not distances.size:
        raise ValueError("There is no finite margin to draw.")
    ax = ax or plt.gca()
    ax.hist(distances, bins=50, range=(min(distances.min(), 0), max(distances.max(), 0)), color="C0")
    ax.axvline(0, color="black", linewidth=1)
    ax.axvline(distances.min(), color="C3", linestyle="--", label=f"least, {distances.min():.4g}")
    ax.set(xlabel="signed distance from the hyperplane", ylabel="rows")
    ax.legend()
    return ax


def cross_validation_map(search: Any, Cs: Any = None, gammas: Any = None, *, ax: Axes | None = None) -> Axes:
    """The mean held-out score of each C and gamma, with the best ringed.

    `search` is a fitted `SVCCV`, or a result of `cross_validate` with its `Cs` and, if that was vmapped over
    them, its `gammas`. The score of a regression is minus its squared error.
    """
    if isinstance(search, CrossValidation):
        if Cs is None:
            raise ValueError("A result of cross_validate does not hold its Cs. Pass them too.")
        merits = -np.asarray(search.squared_error) if search.accuracy is None else np.asarray(search.accuracy)
        means = np.atleast_2d(merits.mean(axis=-1))
    else:
        results = search.cv_results_
        Cs, gammas = (list(dict.fromkeys(results[name].tolist())) for name in ("param_C", "param_gamma"))
        means = np.empty((len(gammas), len(Cs)))
        for params, mean in zip(results["params"], results["mean_test_score"], strict=True):
            means[gammas.index(params["gamma"]), Cs.index(params["C"])] = mean

    def names(values: Any) -> list[str]:
        return [value if isinstance(value, str) else f"{value:.3g}" for value in values]

    ax = ax or plt.gca()
    image = ax.imshow(means, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="mean held-out score")
    column, row = np.unravel_index(np.nanargmax(means.T), means.T.shape)
    ax.scatter(column, row, s=150, facecolors="none", edgecolors="red", linewidths=2)
    ax.set_xticks(range(len(Cs)), names(Cs), rotation=45)
    ax.set_yticks(*(([], []) if gammas is None else (range(len(gammas)), names(gammas))))
    ax.set(xlabel="C", ylabel="" if gammas is None else "gamma")
    return ax
