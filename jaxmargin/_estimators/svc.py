"""The support vector classifier."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from .._checks.status import Status
from .._host import packing, pair_table, pairs
from .._host.pair_scoring import PairScorer
from .._host.pair_table import PairTable
from .._host.progress import Progress
from .._host.survey import dense
from .._host.tasks import Request
from . import votes
from .base import Classifier, class_weights, encode, sample_weights, warn_unless_converged, weighted_classes
from .parameters import OF_SVMS
from .with_kernel import WithKernel

_DEFAULT_CACHE_SIZE = 200


class SVC(Classifier, WithKernel):
    """The support vector classifier, with the parameters and attributes of `sklearn.svm.SVC`.

    It fits in float32 where that can be certified, and goes on in float64 by itself where it cannot.

    >>> import jaxmargin as jm
    >>> jm.SVC(C=10).fit([[0.0], [1.0], [4.0]], ["low", "low", "high"]).predict([[3.5]]).tolist()
    ['high']

    These parameters are new, or differ:

    Args:
        C: Infinity gives the hard margin, and an error if the classes are not separable.
        kernel: Also any of this library's kernel objects, which unlike a callable work in bounded memory.
        cache_size: Megabytes of kernel values. The default, 200, lets the library choose, up to 2 GiB on a CPU.
        max_iter: Counts the steps of `solver`. -1 is a generous limit, not none.
        solver: As in `jaxmargin.svm`.
        warm_start: Whether a fit on the same rows starts from the last one.
        shrinking: Accepted and unused, as is `random_state`.
        probability: True is refused. Use `CalibratedClassifierCV(SVC(), ensemble=False)`.

    Attributes:
        status_: The worst `Status` of any pair of classes. A fit warns unless it is `CONVERGED`.
        gamma_: The gamma that was used, as a number, if the kernel has one.
        gap_: The largest relative duality gap of any pair; NaN for an indefinite kernel.
    """

    _own_ranges: ClassVar[dict[str, Any]] = OF_SVMS

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = _DEFAULT_CACHE_SIZE,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        solver: str = "auto",
        warm_start: bool = False,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.solver = solver
        self.warm_start = warm_start

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.probability not in (False, "deprecated"):
            raise ValueError("probability=True is not offered. Use CalibratedClassifierCV(SVC(), ensemble=False).")

    def _request_for(self, X: Any, gamma: float, used: np.ndarray) -> Request:
        kernel = self._kernel_for(gamma)
        return Request(
            kernel=kernel,
            packing=packing.choose(X if used.all() else X[used], kernel, bias=True),
            hard=bool(np.isinf(self.C)),
            tol=self.tol,
            solver=self.solver,
            max_steps=None if self.max_iter == -1 else self.max_iter,
            memory=None if self.cache_size == _DEFAULT_CACHE_SIZE else int(self.cache_size * 2**20),
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one SVM for each pair of classes. A row with weight zero is left out."""
        with self._kept_on_failure():
            rows, y = self._training_rows(X, y)
            classes, labels = encode(y)
            class_weight = class_weights(self.class_weight, classes, y)
            weights = sample_weights(sample_weight, y) * class_weight[labels]
            weighted_classes(classes, labels, weights)
            request = self._request_for(rows, self._gamma_for(rows), weights > 0)
            cost, start = weights if request.hard else self.C * weights, self._start(classes, labels)
            with Progress(type(self).__name__, math.comb(len(classes), 2), self.verbose) as progress:
                found = pairs.solve_pairs(rows, labels, len(classes), cost, start, request, progress)
            for pair in np.flatnonzero(found.status == Status.NOT_SEPARABLE):
                raise ValueError(
                    f"Classes {classes[found.first[pair]]} and {classes[found.second[pair]]} are not separable with "
                    "this kernel, at float64's resolution, so C=inf has no solution. Use a finite C."
                )

            self.classes_, self.class_weight_ = classes, class_weight
            self._keep_kernel(request.kernel, X)
            self.shape_fit_ = getattr(X, "shape", (len(y),)) if self._host_kernel else rows.shape
            self._keep(rows, found, request)
        warn_unless_converged(self.status_)
        return self

    def _start(self, classes: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
        if not self.warm_start:
            return None
        # A start from zero compiles what the next fit will need.
        start = np.zeros((len(classes) - 1, len(labels)))
        if hasattr(self, "support_") and self.shape_fit_[0] == len(labels) and np.array_equal(classes, self.classes_):
            start[:, self.support_] = np.abs(dense(self.dual_coef_))
        return start

    def _keep(self, X: Any, found: PairTable, request: Request) -> None:
        classes, labels, support = len(self.classes_), found.labels, np.flatnonzero(found.coef.any(axis=0))
        support = support[np.argsort(labels[support], kind="stable")]
        coef, self._w = found.coef.take(support, axis=1), None if found.w is None else self._sign * found.w
        self.support_ = support.astype(np.int32)
        self.n_support_ = np.bincount(labels[support], minlength=classes).astype(np.int32)
        self.support_vectors_ = (
            X[support].astype(np.float64, copy=False) if request.kernel.takes_features else np.empty((0, 0))
        )
        self.dual_coef_: Any = type(X)(self._sign * coef) if scipy.sparse.issparse(X) else self._sign * coef
        self.intercept_, self.n_iter_ = self._sign * found.b, found.steps
        self.status_, self.gap_ = Status(found.status.max()), float(found.gap.max())
        self.fit_status_ = int(self.status_ != Status.CONVERGED)
        self._dtype = np.result_type(*found.dtypes).name
        self._scorer = self._new_scorer()

    @property
    def _sign(self) -> int:
        """scikit-learn flips a binary model, so that the second class is the positive one."""
        return -1 if len(self.classes_) == 2 else 1

    def _new_scorer(self) -> PairScorer:
        model = self.support_, self.support_vectors_, self.n_support_, dense(self.dual_coef_), self._w
        return PairScorer(self._scoring_kernel, *model, self._dtype)

    @property
    def coef_(self) -> Any:
        """The weight vector of each pair of classes, for the linear kernel."""
        check_is_fitted(self, "classes_")
        if not getattr(self._kernel, "explicit", False):
            raise AttributeError("coef_ is only available when using a linear kernel")
        if (w := self._w) is None:
            w = pair_table.by_pair(dense(self.dual_coef_), self.n_support_) @ self.support_vectors_
        sparse = scipy.sparse.issparse(self.dual_coef_)
        coef: Any = type(self.dual_coef_)(w) if sparse else w.view()
        (coef.data if sparse else coef).flags.writeable = False
        return coef

    @property
    def _gamma(self) -> Any:
        """Where scikit-learn keeps it, and where programs written for that look."""
        return getattr(self, "gamma_", 0.0)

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
