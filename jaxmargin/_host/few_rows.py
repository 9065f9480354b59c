"""Kernel sums for so few new rows that NumPy has them before a compiled program could be called."""

import functools
from typing import Any

import jax
import numpy as np

from .._matrices.kernels import BaseKernel
from . import survey

_MOST_ROWS = 16
# Multiply-adds, and how many of them a kernel's own function costs.
_MOST_WORK, _FUNCTION = 2**21, 48


class FewRows:
    """The arguments are those of `scoring.scorer`."""

    def __init__(self, kernel: BaseKernel, vectors: Any, coef: np.ndarray, groups: list[Any]) -> None:
        self._kernel, self._vectors, self._coef, self._groups = kernel, vectors, coef, groups
        row_work = len(coef) * (vectors.shape[1] + coef.shape[1] + _FUNCTION) + 2**14 * len(groups)
        self._most_rows = min(_MOST_WORK // row_work, _MOST_ROWS) if kernel.switch_setting() else 0

    @functools.cached_property
    def _model(self) -> tuple[Any, ...] | None:
        vectors = survey.dense(self._vectors).astype(np.float64, copy=False)
        centre = survey.centre_of(vectors, np.float64) if self._kernel.shift_invariant else 0
        if survey.has_long_rows(vectors, self._kernel, np.float64, centre):
            return None
        vectors, factors = vectors - centre, [self._coef[group] for group in self._groups]
        return jax.tree.map(float, self._kernel), centre, vectors, np.vecdot(vectors, vectors), factors

    @np.errstate(over="ignore", invalid="ignore")
    def sums(self, X: Any) -> np.ndarray | None:
        """None if the rows are too many, or if their values need more care than this takes."""
        if X.shape[0] > self._most_rows or self._model is None:
            return None
        kernel, centre, vectors, norms, factors = self._model
        new = np.subtract(survey.dense(X), centre, dtype=np.float64)
        values = kernel.of_products(new @ vectors.T, np.vecdot(new, new)[:, None], norms)
        sums = np.array([values[:, group] @ own for group, own in zip(self._groups, factors, strict=True)])
        return sums if np.isfinite(sums).all() else None
