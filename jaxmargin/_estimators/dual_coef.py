"""LIBSVM's layout of the coefficients of many pairs of classes."""

import numpy as np

from .._host.pairs import class_pairs


def _slots(labels: np.ndarray, pair: tuple[int, int]) -> np.ndarray:
    """The line of `dual_coef_` that holds a pair's coefficient for rows of these labels."""
    return np.where(labels == pair[0], pair[1] - 1, pair[0])


def pack(
    labels: np.ndarray, classes: int, members: list[np.ndarray], coefs: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """`support_` and `dual_coef_`."""
    table = np.zeros((classes - 1, len(labels)))
    for pair, rows, coef in zip(class_pairs(classes), members, coefs, strict=True):
        table[_slots(labels[rows], pair), rows] = coef
    support = np.flatnonzero(table.any(axis=0))
    support = support[np.argsort(labels[support], kind="stable")]
    return support, table[:, support]


def unpack(
    support: np.ndarray, dual_coef: np.ndarray, labels: np.ndarray, members: list[np.ndarray]
) -> list[np.ndarray]:
    """Each pair's coefficients on its `members`."""
    table = np.zeros((len(dual_coef), len(labels)))
    table[:, support] = dual_coef
    pairs = class_pairs(len(dual_coef) + 1)
    return [table[_slots(labels[rows], pair), rows] for pair, rows in zip(pairs, members, strict=True)]


def pair_scores(by_class: np.ndarray) -> np.ndarray:
    """From (class, row, other class), each class's share of the scores against the others, to (row, pair)."""
    first, second = np.triu_indices(len(by_class), 1)
    return (by_class[first, :, second - 1] + by_class[second, :, first]).T
