"""The linear support vector classifier, with LIBLINEAR's objective."""

from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from .._checks.status import Status
from .._host import linear, packing
from .._host.progress import Progress
from .._host.survey import dense
from .._host.tasks import Request, Task
from .._matrices.kernels import LINEAR
from .._svm import formulations
from .base import LinearClassifier, class_weights, encode, sample_weights, warn_unless_converged, weighted_classes
from .parameters import OF_LINEAR_SVC

_DEFAULT_MAX_ITER = 1000


class LinearSVC(LinearClassifier):
    """A linear SVM, with the parameters, attributes and objective of `sklearn.svm.LinearSVC`.

    The intercept is the weight of a constant feature, `intercept_scaling`, and is penalised like any other.

    >>> import jaxmargin as jm
    >>> jm.LinearSVC().fit([[0.0], [1.0], [4.0]], ["low", "low", "high"]).predict([[3.5]]).tolist()
    ['high']

    These parameters are new, or differ:

    Args:
        penalty: Only "l2".
        dual: Accepted and unused, as is `random_state`.
        tol: The KKT violation to reach, as in `jaxmargin.svm`.
        max_iter: Counts the steps of `solver`. The default, 1000, stands for that solver's own generous limit.
        solver: As in `jaxmargin.svm`.

    Attributes:
        status_: The worst `Status` of any class. A fit warns unless it is `CONVERGED`.
        gap_: The largest relative duality gap of any class.
    """

    _own_ranges: ClassVar[dict[str, Any]] = OF_LINEAR_SVC

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: bool | int = 0,
        random_state: Any = None,
        max_iter: int = _DEFAULT_MAX_ITER,
        solver: str = "auto",
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.solver = solver

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each class against the rest, or all of them at once. A row with weight zero is left out."""
        with self._kept_on_failure():
            self._check_parameters()
            if self.penalty == "l1":
                raise ValueError(
                    "penalty='l1' is not offered: these solvers need the squared norm of w. Use penalty='l2', or "
                    "sklearn.svm.LinearSVC for a sparse w."
                )
            X, y = self._validated(X, y)
            classes, labels = encode(y)
            weights = sample_weights(sample_weight, y)
            weighted_classes(classes, labels, weights)
            class_weight, jointly = class_weights(self.class_weight, classes, y, weights), self.multi_class != "ovr"
            weighted_classes(classes, labels, weights * class_weight[labels])
            count = 1 if jointly or len(classes) == 2 else len(classes)

            def task(k: int) -> Task:
                own = labels == (k if count > 1 else 1)
                # As in LIBLINEAR, a class's weight counts only in its own fit against the rest.
                factors = class_weight[labels] if count == 1 else np.where(own, class_weight[k], 1)
                return Task(labels if jointly else np.where(own, 1.0, -1.0), self.C * weights * factors)

            rows = linear.with_constant(X, self.intercept_scaling) if self.fit_intercept else X
            request = Request(
                kernel=LINEAR,
                packing=packing.choose(rows, LINEAR, bias=False),
                hard=False,
                tol=self.tol,
                solver=self.solver,
                max_steps=None if self.max_iter == _DEFAULT_MAX_ITER else self.max_iter,
                bias=False,
                formulation=formulations.CrammerSinger(len(classes)) if jointly else formulations.of_loss(self.loss),
            )
            with Progress(type(self).__name__, count, self.verbose) as progress:
                solutions = linear.solve(rows, task, count, request, progress)

            w = np.array([solution.w for solution in solutions]).reshape(-1, rows.shape[1])
            w = w[1:] - w[:1] if len(w) == 2 else w
            self.classes_ = classes
            self.coef_ = np.ascontiguousarray(w[:, : X.shape[1]])
            self.intercept_ = self.intercept_scaling * w[:, -1] if self.fit_intercept else 0.0
            self.n_iter_ = max(solution.steps for solution in solutions)
            self.status_: Status = max(solution.status for solution in solutions)
            self.gap_ = max(solution.gap for solution in solutions)
        warn_unless_converged(self.status_)
        return self

    def densify(self) -> Self:
        """Make `coef_` an array."""
        check_is_fitted(self, "classes_")
        self.coef_ = dense(self.coef_)
        return self

    def sparsify(self) -> Self:
        """Make `coef_` a sparse matrix."""
        check_is_fitted(self, "classes_")
        self.coef_ = scipy.sparse.csr_matrix(self.coef_)
        return self
