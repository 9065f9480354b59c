"""A classifier that is an SVM for each pair of classes."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .._checks.status import Status
from .._host import pair_table, pairs
from .._host.pair_scoring import PairScorer
from .._host.progress import Progress
from .._host.survey import dense
from . import votes
from .base import Classifier, class_weights, encode, sample_weights, warn_unless_converged, weighted_classes
from .machine import Machine


class OneAgainstOne(Classifier, Machine):
    probability: Any
    class_weight: Any
    decision_function_shape: str
    break_ties: bool

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.probability not in (False, "deprecated"):
            name = type(self).__name__
            raise ValueError(f"probability=True is not offered. Use CalibratedClassifierCV({name}(), ensemble=False).")

    def _costs(self, labels: np.ndarray, weights: np.ndarray, class_weight: np.ndarray) -> np.ndarray:
        """The bound on each row's alpha."""
        raise NotImplementedError

    def _start(self, classes: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
        return None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one SVM for each pair of classes. A row with weight zero is left out."""
        with self._kept_on_failure():
            rows, y = self._training_rows(X, y)
            classes, labels = encode(y)
            class_weight = class_weights(self.class_weight, classes, y)
            cost, start = (
                self._costs(labels, sample_weights(sample_weight, y), class_weight),
                self._start(classes, labels),
            )
            weighted_classes(classes, labels, cost)
            request = self._request_for(rows, self._gamma_for(rows), cost > 0)
            with Progress(type(self).__name__, math.comb(len(classes), 2), self.verbose) as progress:
                found = pairs.solve_pairs(rows, labels, len(classes), cost, start, request, progress)
            for pair in np.flatnonzero((found.status == Status.NOT_SEPARABLE) & request.hard):
                raise ValueError(
                    f"Classes {classes[found.first[pair]]} and {classes[found.second[pair]]} are not separable with "
                    "this kernel, at float64's resolution, so C=inf has no solution. Use a finite C."
                )

            self.classes_, self.class_weight_ = classes, class_weight
            support = np.flatnonzero(found.coef.any(axis=0))
            support = support[np.argsort(labels[support], kind="stable")]
            self.n_support_ = np.bincount(labels[support], minlength=len(classes)).astype(np.int32)
            self.intercept_, self.n_iter_ = self._sign * found.b, found.steps
            self._w, self._dtype = None if found.w is None else self._sign * found.w, np.result_type(*found.dtypes).name
            coef = self._sign * found.coef.take(support, axis=1)
            self._keep(X, rows, request, support, coef, found.status.max(), found.gap.max())
        warn_unless_converged(self.status_)
        return self

    @property
    def _sign(self) -> int:
        """scikit-learn flips a binary model, so that the second class is the positive one."""
        return -1 if len(self.classes_) == 2 else 1

    def _new_scorer(self) -> PairScorer:
        model = self.support_, self.support_vectors_, self.n_support_, dense(self.dual_coef_), self._w
        return PairScorer(self._scoring_kernel, *model, self._dtype)

    def _linear_weights(self) -> Any:
        if self._w is not None:
            return self._w
        return pair_table.by_pair(dense(self.dual_coef_), self.n_support_) @ self.support_vectors_

    def _from_pair_scores(self, X: Any, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`reduce` the score of each row for each pair, positive for its first class, a few rows at a time."""
        X = self._new_rows(X)
        chunks = (np.add(sums, self.intercept_, out=sums) for sums in self._scorer(X))
        return np.concatenate([reduce(scores if self._sign > 0 else -scores) for scores in chunks])

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores of each row: one for two classes, otherwise as `decision_function_shape` says."""

        def shaped(scores: np.ndarray) -> np.ndarray:
            if len(self.classes_) == 2:
                return -scores[:, 0]
            ovo = self.decision_function_shape == "ovo"
            return scores if ovo else votes.one_against_rest(scores, len(self.classes_))

        return self._from_pair_scores(X, shaped)

    def predict(self, X: Any) -> np.ndarray:
        """The class that wins the most pairs."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")

        def winners(scores: np.ndarray) -> np.ndarray:
            if self.break_ties and len(self.classes_) > 2:
                return self.classes_[votes.one_against_rest(scores, len(self.classes_)).argmax(axis=1)]
            return self.classes_[votes.winners(scores, len(self.classes_))]

        return self._from_pair_scores(X, winners)
