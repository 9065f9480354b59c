"""What all the estimators share: validation of rows, labels and weights, and saving."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
import sklearn.exceptions
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from .._checks import status
from .._checks.status import Status
from .._host.scoring import linear_scores
from .._host.survey import dense
from . import files, parameters


class ConvergenceWarning(status.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning):
    """Caught by a filter for either library's warning."""


def warn_unless_converged(ending: Status) -> None:
    """Call from `fit`. scikit-learn's users filter its warning by class, by first words or by module: match each."""
    if ending != Status.CONVERGED:
        caller = sys._getframe(2)
        # At C=inf this status is an error instead.
        void = "nu is too small for two of the classes, which overlap: their best w is zero. Use a larger nu."
        warnings.warn_explicit(
            void if ending == Status.NOT_SEPARABLE else f"Solver terminated early ({ending.name}). {ending.message}",
            ConvergenceWarning,
            caller.f_code.co_filename,
            caller.f_lineno,
            module=sklearn.exceptions.__name__,
            registry=caller.f_globals.setdefault("__warningregistry__", {}),
        )


class Estimator(BaseEstimator):
    _own_ranges: ClassVar[dict[str, Any]] = {}

    def _check_parameters(self) -> None:
        parameters.check_parameters(self, self._own_ranges)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @contextlib.contextmanager
    def _kept_on_failure(self) -> Iterator[None]:
        """A fit that raises, or is interrupted, leaves the model as it was."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _check_fitted(self) -> None:
        check_is_fitted(self, "status_")

    def _new_rows(self, X: Any) -> Any:
        self._check_fitted()
        return self._validated(X, reset=False)

    def _validated(self, X: Any, *y: Any, reset: bool = True) -> Any:
        if hasattr(X, "todense") and not scipy.sparse.issparse(X):
            raise TypeError(f"X is a {type(X).__name__}. Pass a SciPy sparse matrix, or X.todense().")
        return validate_data(self, X, *y, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to `path`, for `jaxmargin.load`. A failed write leaves `path` as it was."""
        self._check_fitted()
        files.save(self, path)


class Classifier(ClassifierMixin, Estimator):
    classes_: np.ndarray

    def _check_fitted(self) -> None:
        check_is_fitted(self, "classes_")


class LinearClassifier(Classifier):
    coef_: Any
    intercept_: Any

    def _sums(self, X: Any) -> np.ndarray:
        return linear_scores(X, dense(self.coef_))

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores of each row: one for two classes, otherwise one for each class."""
        scores = self._sums(self._new_rows(X)) + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score. With two classes, a score of zero goes to the first."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]


def encode(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and the index of each label among them."""
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"Fitting needs at least two classes, but y holds only one class, {classes[0]}.")
    return classes, labels


def sample_weights(sample_weight: Any, y: np.ndarray) -> np.ndarray:
    if sample_weight is None:
        return np.ones(len(y))
    given = np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (len(y),):
        raise ValueError(f"sample_weight must have one entry per row, shape ({len(y)},), not {weights.shape}.")
    check_non_negative(weights, "sample_weight")
    return weights


def class_weights(class_weight: Any, classes: np.ndarray, y: np.ndarray, sample_weight: Any = None) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    with np.errstate(divide="ignore"):
        weights = compute_class_weight(class_weight, classes=classes, y=y, sample_weight=sample_weight)
    if class_weight == "balanced":
        # A class whose rows have no weight cannot be balanced.
        weights[np.isinf(weights)] = 0
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("class_weight must be finite and not negative.")
    return weights


def weighted_classes(classes: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which classes have any weight. The others stay in `classes_`, and are never predicted."""
    weighted = np.bincount(labels, weights, len(classes)) > 0
    if weighted.sum() < 2:
        raise ValueError(
            f"Every row of class {classes[np.argmin(weighted)]} has weight zero, which leaves fewer than two classes."
        )
    return weighted


def count_rows(X: Any) -> int:
    """Of what may be anything, if it is for a callable kernel."""
    shape = X.shape if hasattr(X, "shape") else (len(X),) if hasattr(X, "__len__") else np.asarray(X).shape
    return shape[0] if shape else 1
