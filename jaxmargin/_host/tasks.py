"""What the host layer is asked to fit, and what it gives back. All of it is NumPy, in the caller's own terms."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from .._backend import hardware
from .._checks.status import Status
from .._matrices.kernels import BaseKernel
from .._matrices.rows import DenseRows, Rows
from .._qp.problem import FitPlan
from .._svm.plan import make_plan
from .packing import Packing


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `svm` that many tasks share, and how their rows are packed."""

    kernel: BaseKernel
    packing: Packing
    hard: bool
    tol: float
    solver: str = "auto"
    max_steps: int | None = None
    memory: int | None = None

    def plan(self, X: Rows) -> FitPlan:
        return make_plan(X, self.kernel, self.solver, bias=True, hard=self.hard, memory=self.memory)

    def side_by_side(self, rows: int, width: int, *, own_rows: bool) -> int:
        """How many tasks of this shape to solve in one call."""
        shape = rows, self.packing.width(rows, width)
        with self.packing.computing(np.float32):
            plan = self.plan(DenseRows(jax.ShapeDtypeStruct(shape, np.float32)))
        # There must be room for them in float64 too.
        return plan.lanes_at_once(DenseRows(jax.ShapeDtypeStruct(shape, np.float64)), 1, own_rows=own_rows)

    def job_bytes(self, rows: int) -> int:
        return min(8 * rows**2, self.memory or hardware.current().memory)


class Task(NamedTuple):
    y: np.ndarray
    # C times the weight of each row; for the hard margin, whether it is in use.
    cost: np.ndarray
    init: np.ndarray | None = None

    @property
    def has_both_classes(self) -> bool:
        return all(self.cost[side].any() for side in (self.y > 0, self.y < 0))


class Solution(NamedTuple):
    coef: np.ndarray
    free: np.ndarray
    b: float
    w: np.ndarray | None
    scores: np.ndarray
    status: Status = Status.CONVERGED
    primal: float = 0.0
    gap: float = 0.0
    steps: int = 0
    dtype: Any = np.float32

    @classmethod
    def walkover(cls, task: Task, kernel: BaseKernel, width: int) -> "Solution":
        """For a task that lacks a class, which then loses on every row."""
        zeros, b = np.zeros(len(task.y)), float(np.sign(task.y @ task.cost))
        return cls(zeros, zeros > 0, b, np.zeros(width) if kernel.explicit else None, zeros + b)
