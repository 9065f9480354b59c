"""The few sizes that inputs are padded to, so that similar ones share compiled code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backend.indexing import round_up


def size_class(size: int, least: int = 64) -> int:
    if size <= 512:
        return max(least, 1 << (size - 1).bit_length())
    # The offset keeps round numbers away from the edges, and rows of a matrix out of one cache set.
    return round_up(size - 64, 1 << (size.bit_length() - 4)) + 64


def shared_classes(sizes: list[int]) -> list[int]:
    """A padded size for each of many problems, from a few that are each twice the next."""
    largest = max(sizes)
    halvings = [(largest // size).bit_length() - 1 for size in sizes]
    tops = {
        level: max(size for size, own in zip(sizes, halvings, strict=True) if own == level) for level in set(halvings)
    }
    return [size_class(max(tops[level], min(largest, 256))) for level in halvings]


def padded(vectors: Sequence[Any], length: int, dtype: Any) -> np.ndarray:
    stacked = np.zeros((len(vectors), length), dtype)
    with np.errstate(over="ignore"):
        for place, vector in zip(stacked, vectors, strict=True):
            place[: len(vector)] = vector
    return stacked
