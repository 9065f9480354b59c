"""What the estimators that take `kernel`, `gamma`, `degree` and `coef0` share."""

import copy
from typing import Any

import jax
import numpy as np
import scipy.sparse
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d

from .._host import survey
from .._host.survey import dense
from .._matrices.kernels import RBF, BaseKernel, Linear, Polynomial, Precomputed, Sigmoid
from .base import Estimator, count_rows


class WithKernel(Estimator):
    kernel: Any
    gamma: Any
    degree: int
    coef0: float
    # As fitted, whatever set_params does later.
    _kernel: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed" or not getattr(self.kernel, "takes_features", True)
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    @property
    def _host_kernel(self) -> bool:
        """Whether the kernel is scikit-learn's kind of callable, which gives a whole Gram matrix."""
        return callable(self.kernel) and not isinstance(self.kernel, BaseKernel)

    def _gamma_for(self, X: Any) -> float:
        if not isinstance(self.gamma, str):
            return float(self.gamma)
        if self.gamma == "auto" or self.kernel not in ("rbf", "poly", "sigmoid"):
            return 1 / X.shape[1]
        variance = survey.variance(X)
        if not np.isfinite(variance):
            raise ValueError("The variance of X overflows float64. Scale the features.")
        return float(1 / (X.shape[1] * variance)) if variance > 0 else 1.0

    def _kernel_for(self, gamma: float) -> BaseKernel:
        if callable(self.kernel):
            return Precomputed() if self._host_kernel else jax.tree.map(copy.copy, self.kernel)
        kernels = {
            "linear": Linear(),
            "rbf": RBF(gamma),
            "poly": Polynomial(self.degree, gamma, self.coef0),
            "sigmoid": Sigmoid(gamma, self.coef0),
            "precomputed": Precomputed(),
        }
        return kernels[self.kernel]

    def _training_rows(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        """The rows, or their Gram matrix for a callable kernel, and the labels."""
        self._check_parameters()
        if self._host_kernel:
            check_consistent_length(X, y)
            X, y = (check_array(dense(self.kernel(X, X)), input_name="kernel(X, X)"), column_or_1d(y, warn=True))
        else:
            X, y = self._validated(X, y)
        if not self._kernel_for(1).takes_features:
            if scipy.sparse.issparse(X):
                raise TypeError("A precomputed kernel must be dense, not sparse.")
            if X.shape != (len(y), len(y)):
                raise ValueError(f"A precomputed kernel must be a square matrix with a row per label, not {X.shape}.")
        if scipy.sparse.issparse(X) and not X.has_canonical_format:
            # As a vectoriser leaves it. Otherwise each look at it would sort a copy of its own.
            X = X.copy()
            X.sum_duplicates()
        return X, y

    def _keep_kernel(self, kernel: BaseKernel, X: Any) -> None:
        """After a fit on the caller's own `X`."""
        self._kernel = self.kernel if self._host_kernel else kernel
        if self._host_kernel:
            self._training_input = X
        else:
            self.__dict__.pop("_training_input", None)

    @property
    def _scoring_kernel(self) -> BaseKernel:
        return self._kernel if isinstance(self._kernel, BaseKernel) else Precomputed()

    def _new_rows(self, X: Any) -> Any:
        """For a callable kernel, their values against the training rows."""
        if getattr(self, "_training_input", None) is None:
            return super()._new_rows(X)
        expected = count_rows(X), count_rows(self._training_input)
        values = check_array(dense(self._kernel(X, self._training_input)), input_name="kernel(X, X_train)")
        if values.shape != expected:
            raise ValueError(
                f"kernel(X, X_train) must have a row for each new row and a column for each training row, "
                f"shape {expected}, not {values.shape}."
            )
        return values

    def _new_scorer(self) -> Any:
        """What scores against the support vectors. It holds arrays on a device, so it is not saved."""
        raise NotImplementedError

    def _add_feature(self) -> None:
        """Make room for one more, which was zero in every training row."""
        vectors = scipy.sparse.csr_array(self.support_vectors_, copy=True)
        vectors.resize(vectors.shape[0], vectors.shape[1] + 1)
        self.support_vectors_: Any = vectors
        self.n_features_in_ += 1
        self.__dict__.pop("feature_names_in_", None)
        self._scorer = self._new_scorer()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_scorer"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "dual_coef_"):
            self._scorer = self._new_scorer()

    @property
    def gamma_(self) -> Any:
        self._check_fitted()
        if not hasattr(self._kernel, "gamma"):
            raise AttributeError("gamma_ is only available when the kernel has a gamma")
        return self._kernel.gamma
