"""How the caller's rows are handed to the compiled code: dense, sparse or as a Gram matrix, and on which device."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse

from .._backend import hardware, placement, programs
from .._backend.indexing import tiles_in
from .._checks.arguments import aligned
from .._matrices.kernels import BaseKernel
from .._matrices.rows import DenseRows, Rows
from .._matrices.sparse import GROUP, SparseRows
from .._qp.choice import NEWTON_MAX_FEATURES
from . import compiled, survey
from .sizes import size_class

Shape = tuple[int, int]

# Shares of nonzero entries under which sparse products beat dense ones on a CPU.
_SPARSE_KERNEL, _SPARSE_LINEAR = 0.07, 0.15


@dataclasses.dataclass(frozen=True)
class Packing:
    """Dense rows."""

    # Whether features that are zero in every row change nothing, so that the width can be padded.
    pads_features: bool = dataclasses.field(default=False, kw_only=True)

    def block(self, X: Any, rows: np.ndarray) -> Any:
        """What a fit on these rows takes of X."""
        return X if len(rows) == X.shape[0] else X[rows]

    def outline(self, rows: int, width: int, dtype: Any) -> Rows:
        """The shape and the kind of a block once it is packed, but not padded."""
        return DenseRows(jax.ShapeDtypeStruct((rows, width), dtype))

    def padded_width(self, rows: int, width: int, spare: int) -> int:
        """Of blocks of this `width` that are padded to `rows`, if `spare` more features would not be noticed."""
        return size_class(width, spare, finest=16) if self.pads_features else width

    def centres(self, blocks: list[Any], dtype: Any) -> list[np.ndarray] | None:
        """A point among the rows of each block, if they can be moved."""
        return [survey.centre_of(block, np.result_type(block.dtype, dtype)) for block in blocks]

    def stack(self, blocks: list[Any], shape: Shape, dtype: Any, centres: list[np.ndarray] | None = None) -> Rows:
        """The `blocks`, less their `centres`, along a new leading axis, each padded to `shape`."""
        stacked = aligned((len(blocks), *shape), dtype, np.zeros)
        with np.errstate(over="ignore", invalid="ignore"):
            for k, (place, block) in enumerate(zip(stacked, map(survey.dense, blocks), strict=True)):
                corner = place[: block.shape[0], : block.shape[1]]
                if centres is None:
                    corner[...] = block
                else:
                    np.subtract(block, centres[k], out=corner, casting="same_kind")
        return DenseRows(stacked)

    def widen(self, w: np.ndarray, width: int) -> np.ndarray:
        """A weight vector in float64, on the caller's features."""
        return w[..., :width].astype(np.float64)

    def for_one_pass(self) -> Packing:
        """For rows that are only read through, so that any padding after their last entry is free."""
        return self

    def row_entries(self, X: Any) -> int:
        """Roughly how many numbers stand for each row."""
        return X.shape[1]

    def device(self, dtype: Any) -> jax.Device:
        return placement.device_for(dtype)

    @contextlib.contextmanager
    def computing(self, dtype: Any, *, x64: bool = False) -> Iterator[None]:
        """JAX's settings for this packing and dtype, in this thread alone."""
        programs.refuse_if_forked()
        # A solver's state holds NaN and infinity on purpose.
        with (
            jax.enable_x64(x64 or dtype == np.float64),
            jax.default_device(self.device(dtype)),
            jax.debug_nans(False),
            jax.debug_infs(False),
            compiled.in_use(),
        ):
            yield


class GramPacking(Packing):
    """Kernel values, whose columns are chosen and padded like their rows."""

    def block(self, X: Any, rows: np.ndarray) -> Any:
        return X if len(rows) == X.shape[0] else X[np.ix_(rows, rows)]

    def outline(self, rows: int, width: int, dtype: Any) -> Rows:
        return super().outline(rows, rows, dtype)

    def padded_width(self, rows: int, width: int, spare: int) -> int:
        return rows


@dataclasses.dataclass(frozen=True)
class SparsePacking(Packing):
    # Those that the training rows use.
    columns: np.ndarray
    one_pass: bool = False

    def outline(self, rows: int, width: int, dtype: Any) -> Rows:
        values, starts = (jax.ShapeDtypeStruct((length,), dtype) for length in (rows, rows + 1))
        return SparseRows(values, values, starts, len(self.columns) + 1)  # type: ignore[arg-type]

    def padded_width(self, rows: int, width: int, spare: int) -> int:
        # A column that no row uses costs next to nothing, unless Newton's matrix has a line for it.
        needed = len(self.columns) + 1
        return size_class(needed, needed if needed > NEWTON_MAX_FEATURES else 32)

    def centres(self, blocks: list[Any], dtype: Any) -> None:
        return None

    def stack(self, blocks: list[Any], shape: Shape, dtype: Any, centres: list[np.ndarray] | None = None) -> Rows:
        rows, width = shape
        blocks = [self._narrow(scipy.sparse.csr_array(block)) for block in blocks]
        lengths = [np.diff(block.indptr) for block in blocks]
        starts = np.zeros((len(blocks), rows + 1), np.int64)
        for row_starts, counts in zip(starts, lengths, strict=True):
            row_starts[1 : len(counts) + 1] = counts + -counts % GROUP
        starts = starts.cumsum(axis=1)
        # Entries are padded in proportion to the rows, so that few classes of them go with each class of rows.
        per_row = max(
            tiles_in(int(last[-1]), max(len(counts), 1)) for last, counts in zip(starts, lengths, strict=True)
        )
        entries = size_class(per_row, max(per_row, GROUP), GROUP) * rows
        if self.one_pass or entries > 2**26:
            entries = size_class(int(starts.max()), 2**22, least=2**18)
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
        full = np.zeros((*w.shape[:-1], width))
        full[..., self.columns] = w[..., : len(self.columns)]
        return full

    def for_one_pass(self) -> Packing:
        return dataclasses.replace(self, one_pass=True)

    def row_entries(self, X: Any) -> int:
        return 32

    def device(self, dtype: Any) -> jax.Device:
        if hardware.current().visits_rows:
            return hardware.default_device()
        return placement.cpu("X is too large to be made dense on this device, whose loops cannot take sparse rows")


def dense(kernel: BaseKernel) -> Packing:
    return Packing(pads_features=kernel.takes_sparse_rows) if kernel.takes_features else GramPacking()


def choose(X: Any, kernel: BaseKernel, *, bias: bool, once: bool = False) -> Packing:
    """With `once`, the rows are read too few times to repay making dense input sparse, or dropping columns."""
    sparse, entries, device = scipy.sparse.issparse(X), X.shape[0] * X.shape[1], hardware.current()
    if not kernel.takes_sparse_rows or entries <= 2**18 or (once and not sparse):
        return dense(kernel)
    density = survey.density(X)
    if not (sparse and entries > device.largest_dense_copy and density < 1 / 3):
        if not device.visits_rows or density >= (_SPARSE_LINEAR if kernel.explicit else _SPARSE_KERNEL):
            return dense(kernel)
        # Sparse rows cannot be centred, nor subtracted from one another.
        if kernel.may_centre(bias) and survey.has_far_column(X):
            return dense(kernel)
        if survey.has_long_rows(X if sparse else survey.sample_of(X), kernel, np.float64):
            return dense(kernel)
    if once:
        return SparsePacking(np.arange(X.shape[1]))
    used = np.bincount(X.indices[X.data != 0], minlength=X.shape[1]) if sparse else X.any(axis=0)
    return SparsePacking(np.flatnonzero(used))
