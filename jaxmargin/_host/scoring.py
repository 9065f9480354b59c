"""The scores of new rows, in float64 and without b: against weight vectors, or support vectors kept on the device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._backend import hardware, lanes, programs
from .._backend.hardware import Hardware
from .._backend.indexing import tiles_in
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from .._models import Separator
from . import packing, survey
from .sizes import padded, size_class

# Entries of new rows, and kernel values, in one call: the first bounds memory and the second the wait.
_CHUNK_ENTRIES = 2**24
_CHUNK_WORK = 2**35
_NEGLIGIBLE = 1e-4


def scorer(
    kernel: BaseKernel, support: np.ndarray, vectors: Any, coef: np.ndarray, groups: list[Any], w: Any, dtype: Any
) -> Callable[[Any], np.ndarray]:
    """A function from new rows to sums, indexed by group, row and model.

    The training rows `support`, which are `vectors`, have a column of `coef` for each model, and each of `groups` picks
    some of them to sum over. A linear model has a row of `w` instead, and one group.
    """
    if kernel.explicit:
        return lambda X: linear_scores(X, w)[None]
    if not kernel.takes_features:
        return lambda K: np.array([K[:, support[group]] @ coef[group] for group in groups])
    if not len(support):
        return lambda X: np.zeros((len(groups), X.shape[0], coef.shape[1]))
    return _OnDevice(kernel, vectors, coef, groups, np.dtype(dtype).type)


def linear_scores(X: Any, w: np.ndarray) -> np.ndarray:
    """`X @ w.T`. One pass over X is less than sending it to a device would cost."""
    if X.dtype == np.float64 or not isinstance(X, np.ndarray):
        return X @ w.T
    return np.concatenate([block @ w.T for block in survey.widened(X, least_rows=4 * len(w))])


@programs.jit("hardware", "careful")
def _sums(kernel: BaseKernel, vectors: Rows, coef: Any, new: Rows, hardware: Hardware, careful: bool) -> jax.Array:
    def one_group(group: Any) -> jax.Array:
        coef, vectors, new = group
        return Separator(kernel, coef, 0).sums(vectors, new, hardware, careful)

    return lanes.map_lanes(one_group, (coef, vectors, new), 1)


class _OnDevice:
    def __init__(self, kernel: BaseKernel, vectors: Any, coef: np.ndarray, groups: list[Any], dtype: Any) -> None:
        self._kernel, self._vectors, self._coef, self._groups, self._dtype = kernel, vectors, coef, groups, dtype
        self._placed: dict[Any, Any] = {}

    @functools.cached_property
    def _packing(self) -> packing.Packing:
        return packing.choose(self._vectors, self._kernel, bias=False)

    @functools.cached_property
    def _centres(self) -> list[np.ndarray] | None:
        return self._packing.centres([self._vectors], self._kernel, np.float32)

    @functools.cached_property
    def _careful(self) -> bool:
        """Whether some support vector is too far from the others for float32, or even for products in float64."""
        return survey.has_long_rows(self._vectors, self._kernel, np.float32, self._centres[0] if self._centres else 0)

    def _stack(self, blocks: list[Any], rows: int, dtype: Any) -> Rows:
        centres = self._centres * len(blocks) if dtype == np.float32 and self._centres else None
        return self._packing.stack(blocks, rows, dtype, centres)

    def _place(self, dtype: Any) -> tuple[BaseKernel, Any, Any]:
        if dtype not in self._placed:
            blocks = [self._vectors[group] for group in self._groups]
            rows = size_class(max(block.shape[0] for block in blocks))
            coef = self._coef
            # Many coefficients at one bound are rounded the same way, which adds up. What they lose is summed too.
            with np.errstate(over="ignore", invalid="ignore"):
                if np.abs(lost := coef - coef.astype(dtype)).sum(axis=0).max() > _NEGLIGIBLE:
                    coef = np.c_[coef, lost]
            coef = np.stack([padded(list(coef[group].T), rows, dtype).T for group in self._groups])
            vectors = self._stack(blocks, rows, dtype)
            self._placed[dtype] = jax.device_put((self._kernel.checked(vectors), vectors, coef))
        return self._placed[dtype]

    def __call__(self, X: Any) -> np.ndarray:
        width, outputs = self._packing.row_entries(X), len(self._groups) * self._coef.shape[1]
        work = _CHUNK_WORK * hardware.current().pace
        most = max(256, min(_CHUNK_ENTRIES // max(width, outputs), work // (len(self._coef) * (width + 64))))
        size = tiles_in(X.shape[0], tiles_in(X.shape[0], most))
        chunks = [X] if size == X.shape[0] else [X[start : start + size] for start in range(0, X.shape[0], size)]
        return np.concatenate([self._chunk(chunk, size) for chunk in chunks], axis=1, dtype=np.float64)

    def _chunk(self, X: Any, size: int) -> np.ndarray:
        rows = 1 if size == 1 else size_class(size, least=16)
        for dtype in (np.float32, np.float64) if self._dtype == np.float32 and not self._careful else (np.float64,):
            with self._packing.computing(dtype):
                sums = _sums(*self._place(dtype), self._stack([X], rows, dtype), hardware.current(), self._careful)
            found = np.asarray(sums)[:, : X.shape[0]]
            if np.isfinite(found).all():
                models = self._coef.shape[1]
                return found if found.shape[2] == models else found[..., :models] + found[..., models:]
        raise ValueError("The kernel overflows float64 on these rows. Scale them as the training rows were.")
