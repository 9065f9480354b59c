"""The estimators that are one SVM: for regression, and for one class."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin, RegressorMixin
from sklearn.utils import check_array

from .._host import single
from .._host.progress import Progress
from .._host.scoring import scorer
from .._host.survey import dense
from .._host.tasks import Solution
from .._svm.formulations import NuTube, OneClass, Tube
from .base import count_rows, sample_weights, warn_unless_converged
from .machine import DEFAULT_CACHE_SIZE, Machine
from .parameters import OF_REGRESSORS


class _Single(Machine):
    def _fit(self, X: Any, y: Any, sample_weight: Any, C: float) -> Solution:
        with self._kept_on_failure():
            rows, y = self._training_rows(X, y)
            y, weights = (
                check_array(y, dtype=np.float64, ensure_2d=False, input_name="y"),
                sample_weights(sample_weight, y),
            )
            request = self._request_for(rows, self._gamma_for(rows), (weights > 0) | ~weights.any())
            with Progress(type(self).__name__, 1, self.verbose) as progress:
                found = single.solve(rows, y, C * weights, request, progress)
            support = np.flatnonzero(found.coef)
            self.n_support_, self.intercept_ = np.array([len(support)], np.int32), np.array([found.b])
            self.n_iter_, self._dtype = found.steps, np.dtype(found.dtype).name
            self._w = None if found.w is None else found.w[None]
            self._keep(X, rows, request, support, found.coef[None, support], found.status, found.gap)
        return found

    def _new_scorer(self) -> Any:
        model = self.support_, self.support_vectors_, dense(self.dual_coef_).T
        return scorer(self._scoring_kernel, *model, [slice(None)], self._w, self._dtype)

    def _scores(self, X: Any) -> np.ndarray:
        rows = self._new_rows(X)
        return self._scorer(rows)[0, :, 0] + self.intercept_[0]


class _Regressor(RegressorMixin, _Single):
    _own_ranges: ClassVar[dict[str, Any]] = OF_REGRESSORS
    C: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A row's weight is a factor on C; zero leaves it out."""
        self.epsilon_ = self._fit(X, y, sample_weight, self.C).epsilon
        warn_unless_converged(self.status_)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The target of each row."""
        return self._scores(X)


class SVR(_Regressor):
    """Support vector regression, with the parameters and attributes of `sklearn.svm.SVR`.

    >>> import jaxmargin as jm
    >>> print(jm.SVR(kernel="linear", C=100, epsilon=0).fit([[0.0], [1.0]], [1.0, 3.0]).predict([[2.0]]).round(2))
    [5.]

    C is finite. What is new or differs is as in `SVC`.
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = DEFAULT_CACHE_SIZE,
        verbose: bool | int = False,
        max_iter: int = -1,
        solver: str = "auto",
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.solver = solver

    def _problem(self) -> dict[str, Any]:
        return {"formulation": Tube(), "setting": self.epsilon}


class NuSVR(_Regressor):
    """`SVR` with `nu` in place of epsilon, as in `sklearn.svm.NuSVR`.

    Attributes:
        epsilon_: The half-width of the tube that it found.
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = DEFAULT_CACHE_SIZE,
        verbose: bool | int = False,
        max_iter: int = -1,
        solver: str = "auto",
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.solver = solver

    def _problem(self) -> dict[str, Any]:
        return {"formulation": NuTube(), "setting": self.nu}


class OneClassSVM(OutlierMixin, _Single):
    """Outlier detection, with the parameters and attributes of `sklearn.svm.OneClassSVM`.

    >>> import jaxmargin as jm
    >>> jm.OneClassSVM(nu=0.1, gamma=0.5).fit([[0.0], [0.5], [1.0]]).predict([[0.4], [3.0]]).tolist()
    [1, -1]

    What is new or differs is as in `SVC`.
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = DEFAULT_CACHE_SIZE,
        verbose: bool | int = False,
        max_iter: int = -1,
        solver: str = "auto",
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.solver = solver

    def _problem(self) -> dict[str, Any]:
        return {"formulation": OneClass(), "setting": self.nu}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`y` is ignored. A row with weight zero is left out."""
        self._fit(X, np.ones(count_rows(X)), sample_weight, 1.0)
        self.offset_ = -self.intercept_
        warn_unless_converged(self.status_)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Positive for an inlier."""
        return self._scores(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """`decision_function` without its intercept."""
        return self._scores(X) + self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """+1 for an inlier, and -1 for an outlier."""
        return np.where(self._scores(X) > 0, 1, -1).astype(np.intp)
