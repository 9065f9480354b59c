"""The two Perceptrons as estimators. Several classes are learned one against the rest."""

from typing import Any, Self

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from .base import class_weights, encode, sample_weights, warn_unless_converged
from .online import OnlineClassifier


class Perceptron(OnlineClassifier):
    """The Perceptron: cycle through the rows until none is on the wrong side. It warns if a limit comes first.

    >>> import jaxmargin as jm
    >>> jm.Perceptron().fit([[0.0], [1.0], [4.0]], ["low", "low", "high"]).predict([[5.0]]).tolist()
    ['high']

    Args:
        kernel: As in `SVC`, with `degree`, `gamma` and `coef0`. The default is "linear".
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
        dual_coef_: With a kernel, in place of `coef_`, their factors on `support_vectors_`.
        mistakes_: For each of them; it and `updates_`, `rounds_` and `last_mistake_` are as in `PerceptronResult`.
        n_iter_: The passes that were begun.
        status_: The worst `Status` of any class.
    """

    def __init__(
        self,
        *,
        kernel: Any = "linear",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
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
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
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


class OnlinePerceptron(OnlineClassifier):
    """The Online Perceptron: a fixed number of passes with `fit`, or a stream of chunks with `partial_fit`.

    >>> import jaxmargin as jm
    >>> model = jm.OnlinePerceptron().partial_fit([[1.0], [-1.0]], ["up", "down"], classes=["down", "up"])
    >>> model.predict([[2.0]]).tolist()
    ['up']

    Args:
        rule: One of `jaxmargin.rules`. The default is the plain Perceptron.
        epochs: The passes that `fit` makes.
        shuffle: Whether each of them takes a fresh random order. `partial_fit` keeps the given order.
        average: Whether `coef_` and `intercept_` are the means over all rounds, instead of the last values.

    The other parameters, and the attributes, are those of `Perceptron`.
    """

    def __init__(
        self,
        *,
        kernel: Any = "linear",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        fit_intercept: bool = True,
        rule: Any = None,
        epochs: int = 5,
        shuffle: bool = True,
        average: bool = False,
        eta0: float = 1.0,
        random_state: Any = 0,
        class_weight: Any = None,
        warm_start: bool = False,
        verbose: bool | int = False,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.fit_intercept = fit_intercept
        self.rule = rule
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
            kernel = self._stream_kernel(X)
            if first:
                check_classification_targets(y)
                self.classes_ = encode(np.unique(classes))[0]
                self._begin_stream()
            elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes={classes!r} is not the same as on the first call, {self.classes_!r}.")
            if not (known := np.isin(y, self.classes_)).all():
                raise ValueError(f"y holds the label {y[~known][0]}, which is not among the classes {self.classes_}.")
            labels = np.searchsorted(self.classes_, y)
            class_weight = class_weights(self.class_weight, self.classes_, self.classes_)
            weights, start = sample_weights(sample_weight, y), self._resumed(kernel, X.shape[1])
            self._learn(X, labels, weights, class_weight, kernel, start, passes=1)
            self._kernel = kernel
            gained = np.bincount(labels, weights, len(self.classes_)) > 0
            self._unweighted = (class_weight == 0) | (getattr(self, "_unweighted", False) & ~gained)
        return self
