"""The two Perceptrons as estimators. Several classes are learned one against the rest."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets

from .._backend.indexing import tiles_in
from .._checks.status import Status
from .._host import runs
from .._host.progress import Progress
from .._online.result import Carries, PerceptronResult
from .base import LinearClassifier, class_weights, encode, sample_weights, warn_unless_converged, weighted_classes


def _models(classes: np.ndarray) -> int:
    return 1 if len(classes) == 2 else len(classes)


def _weights(given: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if given is None:
        return np.zeros(shape)
    # A stream passes through here with every chunk, and check_array would cost as much as playing it.
    weights = np.asarray_chkfinite(given, np.float64)
    if shape not in (weights.shape, (1, *weights.shape)):
        raise ValueError(f"{name} must have shape {shape} for these classes and features, not {weights.shape}.")
    return weights.reshape(shape)


def _means(average: dict[str, Any]) -> tuple[Any, Any]:
    rounds, sums = average["rounds"], (average["w_sum"], average["b_sum"])
    run = PerceptronResult(average["w"], average["b"], rounds, rounds, rounds, rounds, sums=sums)
    return run.w_mean, run.b_mean


class _PerceptronBase(LinearClassifier):
    fit_intercept: bool
    shuffle: bool
    eta0: float
    random_state: Any
    class_weight: Any
    warm_start: bool
    verbose: bool | int

    def _fit(self, X: Any, y: Any, sample_weight: Any, inits: tuple[Any, Any], **limits: int) -> None:
        with self._kept_on_failure():
            self._check_parameters()
            X, y = self._validated(X, y)
            classes, labels = encode(y)
            weights, class_weight = sample_weights(sample_weight, y), class_weights(self.class_weight, classes, y)
            weighted = weighted_classes(classes, labels, weights * class_weight[labels])
            start = self._start(classes, X.shape[1], *inits, resume=self.warm_start)
            seed = np.uint32(check_random_state(self.random_state).randint(2**31)) if self.shuffle else None
            self.classes_ = classes
            self._learn(X, labels, weights, class_weight, start, seed=seed, **limits)
            self._unweighted = ~weighted

    def _start(self, classes: np.ndarray, width: int, w: Any = None, b: Any = None, *, resume: bool) -> Any:
        """Runs with no rounds yet, from the given weights, or if they `resume` from the present ones, or from zero."""
        models = _models(classes)
        same = np.array_equal(classes, getattr(self, "classes_", classes))
        if resume and same and np.size(getattr(self, "coef_", ())) == models * width:
            kept = self._kept_average() or {"w": self.coef_, "b": getattr(self, "intercept_", None)}
            w, b = kept["w"] if w is None else w, kept["b"] if b is None else b
        zero: Any = np.zeros(models, np.int64)
        w, b = _weights(w, "coef", (models, width)), _weights(b, "intercept", (models,))
        sums = (np.zeros_like(w), np.zeros_like(b)) if getattr(self, "average", False) else None
        return PerceptronResult(w, b, zero, zero, zero, zero.astype(np.int32), sums=sums)

    def _kept_average(self) -> dict[str, Any] | None:
        """The last weights and their sums, if `coef_` and `intercept_` are still the means of those."""
        average = getattr(self, "_average", None)
        return average if average and all(map(np.array_equal, _means(average), (self.coef_, self.intercept_))) else None

    def _resumed(self, width: int) -> Any:
        """The runs so far."""
        _weights(getattr(self, "coef_", None), "coef_", (len(self.rounds_), width))
        totals = {"mistakes": self.mistakes_, "rounds": self.rounds_, "last_mistake": self.last_mistake_}
        run = dataclasses.replace(self._start(self.classes_, width, resume=True), **totals)
        if run.sums is None:
            return run
        average = self._kept_average() or {"w_sum": run.sums[0], "b_sum": run.sums[1], "rounds": 0}
        carries = Carries.none(*run.sums)._replace(rounds=(average["rounds"] - self.rounds_).astype(float))
        return dataclasses.replace(run, sums=(average["w_sum"], average["b_sum"]), carries=carries)

    def _learn(
        self, X: Any, labels: np.ndarray, weights: np.ndarray, class_weight: np.ndarray, start: Any, **limits: Any
    ) -> None:
        """Go on from `start`. The `limits` are those of `runs.play`."""

        def steps(model: int) -> np.ndarray:
            # Against the rest, as in scikit-learn, only the class itself is weighted.
            own, rest = (1, class_weight[0]) if len(class_weight) == 2 else (model, 1.0)
            return weights * np.where(labels == own, self.eta0 * class_weight[own], -self.eta0 * rest)

        with Progress(type(self).__name__, len(start.b), self.verbose) as progress:
            run: Any = runs.play(X, steps, start, progress, bias=bool(self.fit_intercept), **limits)
        if np.any(run.status == Status.INVALID_INPUT):
            raise ValueError(f"The scores overflow {X.dtype}. Scale the features.")
        self.mistakes_, self.rounds_, self.last_mistake_ = run.mistakes, run.rounds, run.last_mistake
        longest = int(np.argmax(played := run.rounds - start.rounds))
        self.n_iter_ = int(tiles_in(played[longest], int(np.count_nonzero(steps(longest))) or 1))
        self.status_ = Status(int(run.status.max()))
        self.coef_, self.intercept_, self._average = run.w, run.b, None
        if run.sums is not None:
            rounds = run.rounds + run.carries.rounds.astype(np.int64)
            self._average = {"w": run.w, "b": run.b, "w_sum": run.sums[0], "b_sum": run.sums[1], "rounds": rounds}
            self.coef_, self.intercept_ = _means(self._average)

    def decision_function(self, X: Any) -> np.ndarray:
        """The score of each row: one for two classes, otherwise one per class. A class without weight comes last."""
        scores, unweighted = super().decision_function(X), getattr(self, "_unweighted", None)
        if scores.ndim > 1 and unweighted is not None and 0 < unweighted.sum() < len(unweighted):
            lowest = scores[:, ~unweighted].min(axis=1, keepdims=True)
            scores[:, unweighted] = lowest - np.maximum(1, np.abs(lowest))
        return scores


class Perceptron(_PerceptronBase):
    """The Perceptron: cycle through the rows until none is on the wrong side. It warns if a limit comes first.

    >>> import jaxmargin as jm
    >>> jm.Perceptron().fit([[0.0], [1.0], [4.0]], ["low", "low", "high"]).predict([[5.0]]).tolist()
    ['high']

    Args:
        fit_intercept: Whether to learn a bias.
        max_iter: The most passes over the rows.
        max_updates: The most updates for each class.
        tol: Accepted and unused, as is `n_jobs`: only a clean pass or a limit ends the fit.
        shuffle: Whether the cycle is in a random order, drawn from `random_state`, or in the given one.
        eta0: A factor on every update.
        class_weight: A factor on the updates from each class's rows, or "balanced". With several classes, it
            applies only in that class's own run against the rest.
        warm_start: Whether `fit` starts from the last weights.
        verbose: Whether to show progress even when not on a terminal.

    Attributes:
        coef_: One weight vector for two classes, otherwise one per class; `intercept_` likewise.
        mistakes_: The updates to each of them; `rounds_` and `last_mistake_` are as in `PerceptronResult`.
        n_iter_: The passes that were begun.
        status_: The worst `Status` of any class.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        max_updates: int = 100_000,
        tol: float | None = None,
        n_jobs: int | None = None,
        shuffle: bool = True,
        eta0: float = 1.0,
        random_state: Any = 0,
        class_weight: Any = None,
        warm_start: bool = False,
        verbose: bool | int = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.max_updates = max_updates
        self.tol = tol
        self.n_jobs = n_jobs
        self.shuffle = shuffle
        self.eta0 = eta0
        self.random_state = random_state
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, coef_init: Any = None, intercept_init: Any = None
    ) -> Self:
        """A row's weight is a factor on its updates; zero leaves it out. The inits are the weights to start from."""
        self._fit(X, y, sample_weight, (coef_init, intercept_init), passes=self.max_iter, max_updates=self.max_updates)
        warn_unless_converged(self.status_)
        return self


class OnlinePerceptron(_PerceptronBase):
    """The Online Perceptron: a fixed number of passes with `fit`, or a stream of chunks with `partial_fit`.

    >>> import jaxmargin as jm
    >>> model = jm.OnlinePerceptron().partial_fit([[1.0], [-1.0]], ["up", "down"], classes=["down", "up"])
    >>> model.predict([[2.0]]).tolist()
    ['up']

    Args:
        epochs: The passes that `fit` makes.
        shuffle: Whether each of them takes a fresh random order. `partial_fit` keeps the given order.
        average: Whether `coef_` and `intercept_` are the means over all rounds, instead of the last values.

    The other parameters, and the attributes, are those of `Perceptron`.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        epochs: int = 5,
        shuffle: bool = True,
        average: bool = False,
        eta0: float = 1.0,
        random_state: Any = 0,
        class_weight: Any = None,
        warm_start: bool = False,
        verbose: bool | int = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.epochs = epochs
        self.shuffle = shuffle
        self.average = average
        self.eta0 = eta0
        self.random_state = random_state
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, coef_init: Any = None, intercept_init: Any = None
    ) -> Self:
        """A row's weight is a factor on its updates; zero leaves it out. The inits are the weights to start from."""
        self._fit(X, y, sample_weight, (coef_init, intercept_init), passes=self.epochs)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Play one round per row, in the given order. The first call needs all the `classes` to come."""
        first = not hasattr(self, "rounds_")
        with self._kept_on_failure():
            self._check_parameters()
            if isinstance(self.class_weight, str):
                raise ValueError("class_weight='balanced' needs all the labels at once. Pass the weights as a dict.")
            if first and classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            X, y = self._validated(X, y, reset=first)
            if first:
                check_classification_targets(y)
                self.classes_ = encode(np.unique(classes))[0]
                self.mistakes_, self.rounds_, self.last_mistake_ = np.zeros((3, _models(self.classes_)), np.int64)
            elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes={classes!r} is not the same as on the first call, {self.classes_!r}.")
            if not (known := np.isin(y, self.classes_)).all():
                raise ValueError(f"y holds the label {y[~known][0]}, which is not among the classes {self.classes_}.")
            labels = np.searchsorted(self.classes_, y)
            class_weight = class_weights(self.class_weight, self.classes_, self.classes_)
            weights, start = sample_weights(sample_weight, y), self._resumed(X.shape[1])
            self._learn(X, labels, weights, class_weight, start, passes=1)
            gained = np.bincount(labels, weights, len(self.classes_)) > 0
            self._unweighted = (class_weight == 0) | (getattr(self, "_unweighted", False) & ~gained)
        return self
