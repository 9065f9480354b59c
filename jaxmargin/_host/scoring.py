"""The scores of new rows, in float64 and without b: against weight vectors, or support vectors kept on the device."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from .._backend import hardware, lanes, programs
from .._backend.hardware import Hardware
from .._backend.indexing import even_size
from .._matrices.kernels import BaseKernel
from .._matrices.kernels.products import LINEAR_BY_PRODUCTS
from .._matrices.rows import Rows
from .._models import Separator
from . import forms, packing, survey
from .few_rows import FewRows
from .sizes import padded, rung, size_class

# Entries of new rows, and kernel values, in one call: the first bounds memory and the second the wait.
_CHUNK_ENTRIES = 2**24
_CHUNK_WORK = 2**35
_NEGLIGIBLE = 1e-4
# Size classes, whose padding is skipped.
_VECTORS, _NEW_ROWS = (2**9, 2**12, 2**15, 2**18), (2**4, 2**7, 2**11, 2**14)


class KernelOverflowError(ValueError):
    pass


def scorer(
    kernel: BaseKernel,
    support: np.ndarray,
    vectors: Any,
    coef: np.ndarray,
    groups: list[Any],
    w: Any,
    dtype: Any,
    *,
    once: bool = False,
) -> Callable[[Any], np.ndarray]:
    """A function from new rows to sums, indexed by group, row and model.

    The training rows `support`, which are `vectors`, have a column of `coef` for each model, and each of `groups` picks
    some of them to sum over. A linear model may have a row of `w` instead, and one group.
    `once` is as in `packing.choose`.
    """
    if w is not None and kernel.explicit:
        return lambda X: linear_scores(X, w)[None]
    kernel = LINEAR_BY_PRODUCTS if kernel.explicit else kernel
    if not kernel.takes_features:
        return lambda K: np.array([K[:, support[group]] @ coef[group] for group in groups])
    if not len(support):
        return lambda X: np.zeros((len(groups), X.shape[0], coef.shape[1]))
    few, many = (
        FewRows(kernel, vectors, coef, groups),
        _OnDevice(kernel, vectors, coef, groups, np.dtype(dtype).type, once),
    )
    return lambda X: many(X) if (sums := few.sums(X)) is None else sums


def linear_scores(X: Any, w: np.ndarray) -> np.ndarray:
    """`X @ w.T`. One pass over X is less than sending it to a device would cost."""
    if X.dtype == np.float64 or not isinstance(X, np.ndarray):
        return X @ w.T
    return np.concatenate([block @ w.T for block in survey.widened(X, least_rows=4 * len(w))])


@programs.jit("hardware", "careful")
def _sums(
    kernel: BaseKernel, vectors: Rows, coef: Any, lengths: Any, new: Rows, count: Any, hardware: Hardware, careful: bool
) -> jax.Array:
    def one_group(group: Any) -> jax.Array:
        coef, vectors, length, new = group
        return Separator(kernel, coef, 0).sums(vectors, new, hardware, careful=careful, live=(length, count))

    return lanes.map_lanes(one_group, (coef, vectors, lengths, new), 1)


class _Placed(NamedTuple):
    form: forms.Form
    # The first arguments of `_sums`.
    model: tuple[BaseKernel, Rows, jax.Array, jax.Array]


class _OnDevice:
    def __init__(
        self, kernel: BaseKernel, vectors: Any, coef: np.ndarray, groups: list[Any], dtype: Any, once: bool
    ) -> None:
        self._kernel, self._vectors, self._coef, self._groups, self._dtype = kernel, vectors, coef, groups, dtype
        self._once = once
        self._placed: dict[Any, _Placed | None] = {}

    @functools.cached_property
    def _packing(self) -> packing.Packing:
        return packing.choose(self._vectors, self._kernel, bias=False, once=self._once)

    def _size_class(self, rows: int, ladder: tuple[int, ...], entries: int) -> int:
        """For rows with so many `entries` each that are touched even if they are padding."""
        device = hardware.current()
        # Sparse rows are all visited, but the empty ones quickly.
        skipped = self._packing.outline(1, 1, np.float32).dense and self._kernel.takes_zero_rows
        spare = 16 * device.spare_entries // max(entries, self._packing.row_entries(self._vectors) // 8)
        coarse = rung(rows, ladder, spare if skipped and device.visits_rows else min(spare, 128))
        return coarse or size_class(rows, max(min(spare, 1024), min(rows, 512)))

    def _place(self, dtype: Any) -> _Placed | None:
        """None if some support vector is too far from the others for this dtype, and a wider one can follow."""
        form = forms.of(self._kernel, self._packing, [self._vectors], dtype, final=True)
        if dtype == np.float32 and form.careful:
            return None
        blocks = [self._vectors[group] for group in self._groups]
        lengths, coef = np.array([block.shape[0] for block in blocks], np.int32), self._coef
        # Many coefficients at one bound are rounded the same way, which adds up. What they lose is summed too.
        with np.errstate(over="ignore", invalid="ignore"):
            if np.abs(lost := coef - coef.astype(dtype)).sum(axis=0).max() > _NEGLIGIBLE:
                coef = np.c_[coef, lost]
        rows = self._size_class(int(lengths.max()), _VECTORS, len(blocks) * coef.shape[1])
        coef = np.stack([padded(list(coef[group].T), rows, dtype).T for group in self._groups])
        shape = rows, self._packing.padded_width(rows, self._vectors.shape[1], 32)
        vectors = self._packing.stack(blocks, shape, dtype, form.centres and form.centres * len(blocks))
        return _Placed(form, jax.device_put((form.kernel.checked(vectors), vectors, coef, lengths)))

    def __call__(self, X: Any) -> np.ndarray:
        width, outputs = self._packing.row_entries(X), len(self._groups) * self._coef.shape[1]
        work = _CHUNK_WORK * hardware.current().pace
        most = max(256, min(_CHUNK_ENTRIES // max(width, outputs), work // (len(self._coef) * (width + 64))))
        size = even_size(X.shape[0], min(most, _NEW_ROWS[-1] * hardware.current().pace))
        chunks = [X] if size == X.shape[0] else [X[start : start + size] for start in range(0, X.shape[0], size)]
        return np.concatenate([self._chunk(chunk, size, outputs) for chunk in chunks], axis=1, dtype=np.float64)

    def _chunk(self, X: Any, size: int, outputs: int) -> np.ndarray:
        for dtype in (np.float32, np.float64) if self._dtype == np.float32 else (np.float64,):
            with self._packing.computing(dtype):
                if dtype not in self._placed:
                    self._placed[dtype] = self._place(dtype)
                if (placed := self._placed[dtype]) is None:
                    continue
                shape = self._size_class(size, _NEW_ROWS, outputs), placed.model[1].shape[1]
                new = self._packing.for_one_pass().stack([X], shape, dtype, placed.form.centres)
                sums = _sums(*placed.model, new, np.int32(X.shape[0]), hardware.current(), placed.form.careful)
            found = np.asarray(sums)[:, : X.shape[0]]
            if np.isfinite(found).all():
                models = self._coef.shape[1]
                return found if found.shape[2] == models else found[..., :models] + found[..., models:]
        raise KernelOverflowError("The kernel overflows float64 on these rows. Scale them as the training rows were.")
