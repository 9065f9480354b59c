"""The scores of new rows for every pair of classes. A support vector's kernel values serve all its pairs."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._matrices.kernels import BaseKernel
from .pair_table import by_pair, class_pairs
from .scoring import scorer

_SCORES_AT_ONCE = 2**22
# With more classes and fewer support vectors in each, a sum per class costs more than a sparse product.
_MANY_CLASSES, _FEW_VECTORS = 64, 24
_VALUES_PER_GROUP = 256


class PairScorer:
    """The `vectors` are the training rows `support`, sorted into classes of these `counts`. `table` is their coef."""

    def __init__(
        self, kernel: BaseKernel, support: Any, vectors: Any, counts: np.ndarray, table: np.ndarray, w: Any, dtype: Any
    ) -> None:
        self._counts, self._table, self._w = counts, table, w
        self._scorer = functools.partial(scorer, kernel, support, vectors, w=w, dtype=dtype)

    def __call__(self, X: Any) -> Iterator[np.ndarray]:
        """Scores without b, (rows, pairs), for a few rows at a time."""
        size = 1 << max(_SCORES_AT_ONCE // math.comb(len(self._counts), 2), 1).bit_length()
        chunks = [X] if X.shape[0] <= size else (X[start : start + size] for start in range(0, X.shape[0], size))
        return map(self._scores, chunks)

    @functools.cached_property
    def _scores(self) -> Callable[[Any], np.ndarray]:
        classes, vectors = len(self._counts), self._table.shape[1]
        if classes == 2 or self._w is not None:
            # With both classes in one sum, their terms cancel as it goes, which keeps its rounding error small.
            sums = self._scorer(self._table.T, [np.argsort(np.arange(vectors) * 0.618 % 1)])
            return lambda X: sums(X)[0]
        return (
            self._from_values()
            if classes > _MANY_CLASSES and 0 < vectors < _FEW_VECTORS * classes
            else self._by_class()
        )

    def _by_class(self) -> Callable[[Any], np.ndarray]:
        ends, (first, second) = np.cumsum(self._counts).tolist(), class_pairs(len(self._counts))
        sums = self._scorer(self._table.T, [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)])

        def scores(X: Any) -> np.ndarray:
            shares = sums(X)
            return (shares[first, :, second - 1] + shares[second, :, first]).T

        return scores

    def _from_values(self) -> Callable[[Any], np.ndarray]:
        vectors, size = self._table.shape[1], _VALUES_PER_GROUP
        # Sums that each have one term are the kernel values themselves.
        groups = [slice(start, start + size) for start in range(0, vectors, size)]
        sums, coef = self._scorer(np.eye(size)[np.arange(vectors) % size], groups), by_pair(self._table, self._counts)
        return lambda X: (coef @ sums(X).transpose(0, 2, 1).reshape(-1, X.shape[0])[:vectors]).T
