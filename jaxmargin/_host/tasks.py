"""What the host layer is asked to fit, and what it gives back. All of it is NumPy, in the caller's own terms."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from .._backend import hardware
from .._checks.status import Status
from .._matrices.gram import DEAR_ENTRY
from .._matrices.kernels import BaseKernel
from .._matrices.rows import DenseRows, Rows
from .._qp.method import FitPlan
from .._svm.formulations import HINGE
from .._svm.plan import make_plan
from .packing import Packing, Shape
from .sizes import rung, size_class

# Size classes for a method that skips the padding, and the entries of it that may still be copied.
_SKIPPED, _SKIPPED_ENTRIES = (1536, 2**12, 2**13, 2**15, 2**17, 2**18, 2**19), 2**22
_LEAST_STORED = 4096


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
    bias: bool = True
    formulation: Any = HINGE
    setting: Any = None
    # Whether float32 is known to be too coarse.
    exacting: bool = False
    # For a regression, the median distance of a target from their median.
    spread: float = 0.0

    def _needs_most_values(self, X: Rows, plan: FitPlan) -> bool:
        """Whether the support will be so large, and its rows so dear, that half of the Gram matrix costs less."""
        long = X.dense and X.shape[0] >= _LEAST_STORED and X.shape[1] >= DEAR_ENTRY
        # A fit that goes on in float64 keeps both matrices.
        worthy = long and plan.hardware.visits_rows and 2 * plan.gram_bytes(X) <= plan.memory
        if not (worthy and self.kernel.takes_features) or self.kernel.explicit or self.setting is None:
            return False
        if self.formulation.totals:
            # The share ν of the rows is computed for the start. With two totals, most of it then moves.
            return bool(self.setting * self.formulation.totals >= 0.7)
        return self.formulation.regression and bool(self.spread > 3 * self.setting)

    def plan(self, X: Rows) -> FitPlan:
        with jax.default_device(self.packing.device(X.dtype)):
            plan = make_plan(
                X,
                self.kernel,
                self.solver,
                bias=self.bias,
                hard=self.hard,
                memory=self.memory,
                formulation=self.formulation,
            )
        return dataclasses.replace(plan, staged=True, needs_most_values=self._needs_most_values(X, plan))

    def size_class(self, rows: int, width: int, fits: int, *, crowded: bool = False) -> Shape:
        """The shape to pad a block to, for so many `fits` on it. A `crowded` one is solved with many others."""
        X = self.packing.outline(rows, width, np.float32)
        plan = self.plan(X)
        method, spare = plan.method, plan.hardware.spare_entries
        if rows <= plan.hardware.whole_problem:
            padded = size_class(rows, 4 * spare // self.packing.row_entries(X), least=64 if crowded else 128)
        elif method.skips_padding(X, self.kernel, plan, fits):
            # Off the ladder there is little padding, and no multiple of a tile, so whole rows are computed.
            padded = rung(rows, _SKIPPED, _SKIPPED_ENTRIES // width) or size_class(rows - 64, 0) + 64
        elif method.stores_gram(X, plan, fits) or not self.kernel.takes_features:
            # The offset keeps the rows of a matrix out of one cache set.
            padded = size_class(rows - 64, 2 * spare // rows) + 64
        else:
            padded = size_class(rows, spare // (self.packing.row_entries(X) + 32))
        # Next to an exponential a few features cost little, and in a matrix that is computed once, many do.
        features = min(spare // padded, 16) if self.kernel.explicit else 16
        if not self.kernel.explicit and (method.stores_gram(X, plan, fits) or not plan.hardware.visits_rows):
            features = max(spare // padded, 16)
        return padded, self.packing.padded_width(padded, width, features)

    def side_by_side(self, rows: int, width: int, *, own_rows: bool) -> int:
        """How many tasks of this shape to solve in one call."""
        plan = self.plan(self.packing.outline(rows, width, np.float32))
        # There must be room for them in float64 too.
        padded = DenseRows(jax.ShapeDtypeStruct(self.size_class(rows, width, 1), np.float64))
        return plan.lanes_at_once(padded, 1, own_rows=own_rows)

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
    # What the model has been divided by, and the half-width of a regression's tube.
    unit: float = 1.0
    epsilon: float | None = None

    @classmethod
    def walkover(cls, task: Task, kernel: BaseKernel, width: int) -> Solution:
        """For a task that lacks a class or a model. The lighter class then loses on every row."""
        zeros, b = np.zeros(len(task.y)), float(np.sign(task.y @ task.cost))
        return cls(zeros, zeros > 0, b, np.zeros(width) if kernel.explicit else None, zeros + b)
