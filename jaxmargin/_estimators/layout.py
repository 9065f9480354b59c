"""How host rows are handed to the compiled code: dense or sparse, centred, and padded to a reusable shape."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse

from .._core import arguments, distances, features, programs, tuning
from .._core.kernels import RBF, BaseKernel, Linear, Precomputed, ProductKernel
from .._core.sparse import GROUP, SparseRows

_SAMPLE_ROWS = 256
# Shares of nonzero entries under which sparse products beat dense ones on a CPU.
_SPARSE_KERNEL, _SPARSE_LINEAR = 0.07, 0.15
_LARGEST_DENSE_COPY = 2**28


def bucket(size: int, least: int = 64) -> int:
    """`size` rounded up to one of a few sizes, so that similar inputs share compiled code."""
    if size <= 512:
        return max(least, 1 << (size - 1).bit_length())
    # The offset keeps round numbers away from the edges, and rows of a matrix out of one cache set.
    step = 1 << (size.bit_length() - 4)
    return size - 64 + -(size - 64) % step + 64


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def widened(X: np.ndarray, least_rows: int = 1) -> Iterator[np.ndarray]:
    """The rows in float64, in blocks that fit the cache, which is far quicker than one copy of them all."""
    size = max(2**16 // X.shape[1], least_rows)
    return (X[start : start + size].astype(np.float64, copy=False) for start in range(0, len(X), size))


def _sample(X: Any) -> Any:
    return X[:: max(1, X.shape[0] // _SAMPLE_ROWS)]


def _ranges(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """The middle of each column's range, and half its length."""
    low, high = (np.ravel(dense(end)).astype(np.float64) / 2 for end in (X.min(axis=0), X.max(axis=0)))
    return low + high, high - low


def _has_far_column(sample: Any) -> bool:
    middle, spread = _ranges(sample)
    return bool((np.abs(middle) / 8 > spread).any())


def centre_of(block: Any) -> np.ndarray:
    sample = dense(_sample(block)).astype(np.float64, copy=False)
    # In the dtype of the rows, so that subtracting it takes no conversion.
    return features.centre_of(sample, np.ones(len(sample), bool)).astype(block.dtype)


def has_long_rows(X: Any, kernel: BaseKernel, dtype: Any, centre: Any = 0) -> bool:
    """Whether inner products about `centre` are too coarse in `dtype` for the distances that the kernel takes."""
    if not isinstance(kernel, RBF) or X.shape[0] == 0:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        if scipy.sparse.issparse(X):
            norms = X.astype(np.float64).power(2).sum(axis=1).max() * np.max(kernel.gamma)
        else:
            scales = np.broadcast_to(kernel.gamma, X.shape[1])
            norms = max((np.square(block - centre) @ scales).max() for block in widened(X))
    return not norms <= distances.longest(dtype)


@dataclasses.dataclass(frozen=True)
class Layout:
    # For the sparse layout, the columns that the training rows use.
    columns: np.ndarray | None = None
    # For a Gram matrix, whose columns are padded like its rows.
    square: bool = False

    @classmethod
    def choose(cls, X: Any, kernel: BaseKernel, *, may_centre: bool, once: bool = False) -> "Layout":
        """With `once`, the rows are read too few times to repay making dense input sparse, or dropping columns."""
        if isinstance(kernel, Precomputed):
            return cls(square=True)
        rows, width = X.shape
        sample = _sample(X)
        sparse = scipy.sparse.issparse(X)
        density = (sample.count_nonzero() if sparse else np.count_nonzero(sample)) / (sample.shape[0] * width)
        faster = density < (_SPARSE_LINEAR if isinstance(kernel, Linear) else _SPARSE_KERNEL) and rows * width > 2**18
        faster &= sparse or not once
        limit = _LARGEST_DENSE_COPY if tuning.current().serial else tuning.current().memory // 8
        too_wide = sparse and rows * width > limit and density < 1 / 3
        able = isinstance(kernel, ProductKernel) and not np.ndim(getattr(kernel, "gamma", 0))
        if able and faster and not too_wide and may_centre:
            # Sparse rows cannot be centred, nor subtracted from one another.
            faster = not _has_far_column(sample) and not has_long_rows(X if sparse else sample, kernel, np.float64)
        if able and (too_wide or (faster and tuning.current().serial)):
            if once:
                return cls(columns=np.arange(width))
            used = np.bincount(X.indices[X.data != 0], minlength=width) if sparse else X.any(axis=0)
            return cls(columns=np.flatnonzero(used))
        return cls()

    @contextlib.contextmanager
    def computing(self, dtype: Any, device: Any = None) -> Iterator[None]:
        """JAX's settings for this layout and dtype, in this thread alone. Sparse loops suit only a CPU."""
        programs.refuse_if_forked()
        if self.columns is not None:
            device = jax.local_devices(backend="cpu")[0]
        device = device or jax.config.jax_default_device  # type: ignore[attr-defined]
        # A solver's state holds NaN and infinity on purpose.
        with (
            jax.enable_x64(dtype == np.float64),
            jax.default_device(device),
            jax.debug_nans(False),
            jax.debug_infs(False),
        ):
            yield

    def stack(self, blocks: list[Any], rows: int, dtype: Any, centres: list[np.ndarray] | None = None) -> Any:
        """The `blocks` of host rows along a new leading axis, each padded to `rows`.

        `centres` are subtracted before the cast, which could lose the digits that tell the rows apart.
        """
        if self.columns is not None:
            return self._stack_sparse([scipy.sparse.csr_array(block) for block in blocks], rows, dtype)
        stacked = arguments.aligned_empty((len(blocks), rows, rows if self.square else blocks[0].shape[1]), dtype)
        with np.errstate(over="ignore"):
            for k, (place, block) in enumerate(zip(stacked, blocks, strict=True)):
                block = dense(block)
                place[block.shape[0] :] = place[:, block.shape[1] :] = 0
                corner = place[: block.shape[0], : block.shape[1]]
                if centres is None:
                    corner[...] = block
                else:
                    np.subtract(block, centres[k], out=corner, casting="same_kind")
        return stacked

    def _stack_sparse(self, blocks: list[Any], rows: int, dtype: Any) -> SparseRows:
        assert self.columns is not None
        width = bucket(len(self.columns) + 1, least=8) if len(self.columns) >= 512 else len(self.columns) // 8 * 8 + 8
        blocks = [self._narrow(block) for block in blocks]
        lengths = [np.diff(block.indptr) for block in blocks]
        starts = np.zeros((len(blocks), rows + 1), np.int64)
        for row_starts, counts in zip(starts, lengths, strict=True):
            row_starts[1 : len(counts) + 1] = counts + -counts % GROUP
        starts = starts.cumsum(axis=1)
        entries = bucket(int(starts.max()))
        if entries >= 2**31:
            raise ValueError(f"X has about {entries:,} nonzero entries, and the limit is 2³¹.")
        values, columns = np.zeros((len(blocks), entries), dtype), np.zeros((len(blocks), entries), np.int32)
        with np.errstate(over="ignore"):
            for k, (block, counts) in enumerate(zip(blocks, lengths, strict=True)):
                runs = np.c_[counts, -counts % GROUP].ravel()
                filled = np.repeat(np.tile([True, False], len(counts)), runs)
                values[k, : len(filled)][filled], columns[k, : len(filled)][filled] = block.data, block.indices
        return SparseRows(values, columns, starts.astype(np.int32), width)  # type: ignore[arg-type]

    def _narrow(self, block: Any) -> Any:
        """Keep the training columns. New rows' other columns meet only zeros, so one holds their norm."""
        assert self.columns is not None
        block = block.astype(np.float64, copy=not block.has_canonical_format)
        block.sum_duplicates()
        if len(self.columns) == block.shape[1]:
            return block
        kept = block[:, self.columns]
        if kept.nnz == block.nnz:
            return kept
        unseen = np.ones(block.shape[1])
        unseen[self.columns] = 0
        rest = np.sqrt(block.power(2) @ unseen)
        return scipy.sparse.hstack([kept, scipy.sparse.csr_array(rest[:, None])], format="csr")

    def widen(self, w: np.ndarray, width: int) -> np.ndarray:
        """A weight vector, or a stack of them, on the caller's features."""
        if self.columns is None:
            return w.astype(np.float64)
        full = np.zeros((*w.shape[:-1], width))
        full[..., self.columns] = w[..., : len(self.columns)]
        return full


def padded(vectors: list[np.ndarray], rows: int, dtype: Any) -> np.ndarray:
    stacked = np.zeros((len(vectors), rows), dtype)
    with np.errstate(over="ignore"):
        for place, vector in zip(stacked, vectors, strict=True):
            place[: len(vector)] = vector
    return stacked
