"""How a computation ended."""

import enum
from typing import Any, Self

import jax
import numpy as np

from .._backend import meshes


class Status(enum.IntEnum):
    """The outcome of a run or a fit. Compare it with a result's `status` array."""

    CONVERGED = 0
    MAX_STEPS = 1
    STALLED = 2
    NOT_SEPARABLE = 3
    INVALID_INPUT = 4

    @property
    def message(self) -> str:
        """What happened and what to do about it."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "The answer meets its stopping rule.",
    Status.MAX_STEPS: (
        "The step limit came before the answer. Raise the limit or scale the features. A Perceptron never "
        "finishes on data that is not separable; max_margin tells whether it is."
    ),
    Status.STALLED: (
        "Rounding error exceeds tol, so the answer cannot be certified. Use float64, scale the features "
        "and any targets, lower C or raise tol."
    ),
    Status.NOT_SEPARABLE: (
        "The classes are not separable at the resolution of this dtype. Use a finite C, a larger nu or "
        "another kernel; "
        "float64 resolves thinner margins."
    ),
    Status.INVALID_INPUT: (
        "An input value is invalid. Repeat this lane's call outside jit and vmap for an error that names it."
    ),
}


def is_uncertified(status: Any) -> Any:
    """Whether there is a model, but no certificate for it."""
    return (status == int(Status.MAX_STEPS)) | (status == int(Status.STALLED))


class ConvergenceWarning(UserWarning):
    """A call on concrete arrays ended in `MAX_STEPS` or `STALLED`."""


class HasStatus:
    """Base of every result."""

    status: jax.Array

    @property
    def ok(self) -> jax.Array:
        """Whether `status` is `CONVERGED`."""
        return self.status == int(Status.CONVERGED)

    @property
    def lanes(self) -> tuple[int, ...]:
        """The leading axes that `vmap` has added."""
        return self.status.shape

    def __getitem__(self, index: Any) -> Self:
        """The lanes that `index` picks, as in an array of shape `lanes`."""
        if not self.lanes:
            raise TypeError(f"This {type(self).__name__} is of one call, not of a vmap, so it has no lanes to index.")
        whole, index = meshes.whole((self, index if isinstance(index, tuple) else (index,)))
        index = tuple(np.asarray(part) if isinstance(part, list) else part for part in index)
        if not any(isinstance(part, jax.core.Tracer) for part in index):
            # JAX would clamp an index that is out of range, where NumPy raises.
            np.broadcast_to(0, self.lanes)[index]
        return jax.tree.map(lambda leaf: leaf[(*index, *[slice(None)] * (leaf.ndim - len(self.lanes)))], whole)

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.lanes))

    def __bool__(self) -> bool:
        return True
