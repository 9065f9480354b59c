"""The scores of new rows: against weight vectors, or against support vectors kept on the device."""

import functools
from typing import Any

import jax
import numpy as np

from .._core import lanes, programs, tuning
from .._core.expansion import expand
from .._core.kernels import BaseKernel
from .._core.tuning import Tuning
from .layout import Layout, bucket, centre_of, has_long_rows, padded, widened

# Entries of new rows, and kernel values, in one call: the first bounds memory and the second the wait.
_CHUNK_ENTRIES = 2**24
_CHUNK_WORK = 2**35


def linear_scores(X: Any, w: np.ndarray) -> np.ndarray:
    """`X @ w.T` in float64."""
    if X.dtype == np.float64 or not isinstance(X, np.ndarray):
        return X @ w.T
    return np.concatenate([block @ w.T for block in widened(X, least_rows=4 * len(w))])


@programs.jit("tuning", "careful")
def _score(kernel: BaseKernel, vectors: Any, coef: jax.Array, new: Any, tuning: Tuning, careful: bool) -> jax.Array:
    def one_group(group: Any) -> jax.Array:
        vectors, coef, new = group
        return expand(kernel, vectors, coef, new, tuning, (coef != 0).any(axis=1), careful=careful)

    return lanes.map_lanes(one_group, (vectors, coef, new), 1)


class Scorer:
    """Sums over `groups` of the rows of `vectors`. Each kernel value serves every column of `coef`."""

    def __init__(self, vectors: Any, coef: np.ndarray, groups: list[Any], kernel: BaseKernel, dtype: Any) -> None:
        self._vectors, self._coef, self._groups, self._kernel = vectors, coef, groups, kernel
        self._dtype = np.dtype(dtype).type
        self._placed: dict[Any, Any] = {}

    @functools.cached_property
    def _layout(self) -> Layout:
        return Layout.choose(self._vectors, self._kernel, may_centre=self._kernel.shift_invariant)

    @functools.cached_property
    def _centres(self) -> list[np.ndarray] | None:
        """What to subtract before rounding to float32."""
        return [centre_of(self._vectors)] if self._kernel.shift_invariant and self._layout.columns is None else None

    @functools.cached_property
    def _precisions(self) -> list[tuple[Any, bool]]:
        """The dtypes to try, each with whether distances must be taken with care."""
        centre = self._centres[0] if self._centres else 0
        if not has_long_rows(self._vectors, self._kernel, np.float32, centre):
            return [(dtype, False) for dtype in dict.fromkeys([self._dtype, np.float64])]
        return [(np.float64, True)]

    def _stack(self, blocks: list[Any], rows: int, dtype: Any) -> Any:
        centres = self._centres * len(blocks) if self._centres and dtype == np.float32 else None
        return self._layout.stack(blocks, rows, dtype, centres)

    def _place(self, dtype: Any) -> tuple[BaseKernel, Any, Any]:
        if dtype not in self._placed:
            blocks = [self._vectors[group] for group in self._groups]
            rows = bucket(max(block.shape[0] for block in blocks))
            coef = np.stack([padded(list(self._coef[group].T), rows, dtype).T for group in self._groups])
            kernel = self._kernel.checked(jax.ShapeDtypeStruct(self._vectors.shape, dtype))
            self._placed[dtype] = jax.device_put((kernel, self._stack(blocks, rows, dtype), coef))
        return self._placed[dtype]

    def __call__(self, X: Any) -> np.ndarray:
        """The sums, indexed by group, row of X and column."""
        if not len(self._coef):
            return np.zeros((len(self._groups), X.shape[0], self._coef.shape[1]))
        width = X.shape[1] if self._layout.columns is None else 64
        vectors = len(self._coef)
        outputs = len(self._groups) * self._coef.shape[1]
        work = _CHUNK_WORK * (1 if tuning.current().serial else 256)
        most = max(256, min(_CHUNK_ENTRIES // max(width, outputs), work // (max(vectors, 1) * (width + 64))))
        size = -(-X.shape[0] // -(-X.shape[0] // most))
        chunks = [X] if size == X.shape[0] else [X[start : start + size] for start in range(0, X.shape[0], size)]
        return np.concatenate([self._chunk(chunk, size) for chunk in chunks], axis=1, dtype=np.float64)

    def _chunk(self, X: Any, size: int) -> np.ndarray:
        rows = 1 if size == 1 else bucket(size, least=16)
        for dtype, careful in self._precisions:
            with self._layout.computing(dtype):
                sums = _score(*self._place(dtype), self._stack([X], rows, dtype), tuning.current(), careful)
            found = np.asarray(sums)[:, : X.shape[0]]
            if np.isfinite(found).all():
                return found
        raise ValueError("The kernel overflows float64 on these rows. Scale them as the training rows were.")
