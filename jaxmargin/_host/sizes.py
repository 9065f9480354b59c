"""The few sizes that inputs are padded to, so that similar ones share compiled code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backend.indexing import round_up, tiles_in


def size_class(size: int, spare: int, least: int = 16, finest: int = 8) -> int:
    """`size`, rounded up to a power of two, or to a finer step if that could add more than `spare`.

    There are never more than `finest` steps from one power of two to the next. The first class is `least`, if that
    is within `spare` too.
    """
    step = 1 << (max(spare, 1).bit_length() - 1)
    if size <= min(least, step):
        return min(least, step)
    octave = 1 << ((size - 1).bit_length() - 1)
    return round_up(size, max(min(octave, step), octave // finest))


def rung(size: int, ladder: Sequence[int], spare: int) -> int | None:
    """For padding that is skipped: the next size on a coarse `ladder`, unless that would add more than `spare`."""
    return next((step for step in ladder if size <= step <= size + spare), None)


def run_class(rows: int, entries: int, *, shuffled: bool) -> int:
    """For a Perceptron on rows of so many `entries`. Its padding is copied, but not played."""
    # The rounds of a random order's network change at both of these, so no class may span them.
    ladder, spare = (2**8, 2**12) if shuffled else (2**12,), 2**20 // entries
    return rung(rows, ladder, spare) or size_class(rows, spare, least=2**8)


def shared_sizes(sizes: list[int]) -> list[int]:
    """For each of many problems, the size to plan it for. There are few of those, each about twice the next."""
    largest = max(sizes)
    halvings = [(largest // size).bit_length() - 1 for size in sizes]
    tops = {
        level: max(size for size, own in zip(sizes, halvings, strict=True) if own == level) for level in set(halvings)
    }
    return [max(tops[level], min(largest, 256)) for level in halvings]


def equal_groups(members: Any, count: int) -> np.ndarray:
    """Filled up with repeats, so that they share compiled code."""
    return np.resize(members, (count, tiles_in(len(members), count)))


def padded(vectors: Sequence[Any], length: int, dtype: Any) -> np.ndarray:
    stacked = np.zeros((len(vectors), length, *np.shape(vectors[0])[1:]), dtype)
    with np.errstate(over="ignore"):
        for place, vector in zip(stacked, vectors, strict=True):
            place[: len(vector)] = vector
    return stacked
