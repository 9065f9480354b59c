"""What the estimators that follow LIBSVM share: their request, and the attributes of a sum over support vectors."""

from typing import Any, ClassVar

import numpy as np
import scipy.sparse

from .._checks.status import Status
from .._host import packing, survey
from .._host.tasks import Request
from .parameters import OF_SVMS
from .with_kernel import WithKernel

DEFAULT_CACHE_SIZE = 200


class Machine(WithKernel):
    _own_ranges: ClassVar[dict[str, Any]] = OF_SVMS
    tol: float
    cache_size: float
    max_iter: int
    solver: str
    verbose: bool | int
    dual_coef_: Any
    # For the linear kernel, unless the support vectors stand for it.
    _w: Any

    def _problem(self) -> dict[str, Any]:
        """The fields of a `Request` that say what is solved."""
        raise NotImplementedError

    def _request_for(self, X: Any, gamma: float, used: np.ndarray) -> Request:
        kernel = self._kernel_for(gamma)
        return Request(
            kernel=kernel,
            packing=packing.choose(X if used.all() else X[used], kernel, bias=True),
            tol=self.tol,
            solver=self.solver,
            max_steps=None if self.max_iter == -1 else self.max_iter,
            memory=None if self.cache_size == DEFAULT_CACHE_SIZE else int(self.cache_size * 2**20),
            **{"hard": False} | self._problem(),
        )

    def _keep(
        self, given: Any, rows: Any, request: Request, support: np.ndarray, coef: np.ndarray, status: Any, gap: Any
    ) -> None:
        """After a fit on these `rows`, which are the caller's `given` ones or their Gram matrix."""
        self._keep_kernel(request.kernel, given)
        self.shape_fit_ = getattr(given, "shape", rows.shape[:1]) if self._host_kernel else rows.shape
        self.support_ = support.astype(np.int32)
        self.support_vectors_ = survey.in_float64(rows, support) if request.kernel.takes_features else np.empty((0, 0))
        self.dual_coef_ = type(rows)(coef) if scipy.sparse.issparse(rows) else coef
        self.status_, self.gap_ = Status(status), float(gap)
        self.fit_status_ = int(self.status_ != Status.CONVERGED)
        self._scorer = self._new_scorer()

    def _linear_weights(self) -> Any:
        return self._w

    @property
    def coef_(self) -> Any:
        """The weight vector, or that of each pair of classes, for the linear kernel."""
        self._check_fitted()
        if not getattr(self._kernel, "explicit", False):
            raise AttributeError("coef_ is only available when using a linear kernel")
        w, sparse = self._linear_weights(), scipy.sparse.issparse(self.dual_coef_)
        coef: Any = type(self.dual_coef_)(w) if sparse else w.view()
        (coef.data if sparse else coef).flags.writeable = False
        return coef

    @property
    def _gamma(self) -> Any:
        """Where scikit-learn keeps it, and where programs written for that look."""
        return getattr(self, "gamma_", 0.0)
