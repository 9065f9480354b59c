"""What is settled about a fit before any value is seen: the method, and whether to store the Gram matrix."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple, cast

import numpy as np

from .._core import arguments, kernels, tuning
from .._core.kernels import BaseKernel, Linear, Precomputed
from .._core.shards import Shards
from .._core.sparse import SparseRows
from .._core.tuning import Tuning
from .._solvers import newton, projected_gradient, working_set
from .._solvers.problem import Method

_METHODS = {"working_set": working_set, "newton": newton, "projected_gradient": projected_gradient}
# Beyond this, factorising a features × features matrix at every step costs more than the dual method does.
NEWTON_MAX_FEATURES = 3000


class Lane(NamedTuple):
    """The inputs that fits on the same rows and kernel may differ in."""

    y: Any
    C: Any
    weights: Any
    tol: Any
    max_steps: Any
    init: Any
    # What C times each weight lost when it was rounded to the dtype, if the caller will put that back.
    excess: Any = None


@dataclasses.dataclass(frozen=True)
class Plan:
    solver: str
    bias: bool
    hard: bool
    # Whether the caller has centred the rows, and whether kernel values must be accurate far from the centre.
    centred: bool
    careful: bool
    memory: int
    shards: Shards
    tuning: Tuning

    @property
    def method(self) -> Method:
        return cast(Method, _METHODS[self.solver])

    def aim(self, kernel: BaseKernel) -> float:
        """The share of tol to solve to. A linear model is judged by its primal objective, which needs more
        digits than the dual does, and these solvers gain them cheaply."""
        if self.solver == "newton":
            return 0.1
        return 0.01 if self.solver == "working_set" and isinstance(kernel, Linear) else 0.9

    def padded_rows(self, rows: int) -> int:
        """XLA vectorises a loop that it shares among threads only if the shares are even."""
        small = rows <= self.tuning.whole_problem
        return rows if small or rows % 8 == 0 or self.shards.axis_name is not None else rows + -rows % 64

    def stores_gram(self, X: Any, lanes: int) -> bool:
        if self.solver != "working_set":
            return self.solver == "projected_gradient"
        small = X.shape[0] * self.shards.count <= self.tuning.whole_problem
        # With few long rows, the blocks of the rounds would cost more than the whole matrix.
        wide = X.shape[0] <= min(X.shape[1], 4160) and not isinstance(X, SparseRows)
        return small or ((wide or lanes >= 3) and gram_bytes(X, self.shards) <= self.memory)

    def lanes_at_once(self, X: Any, lanes: int, *, own_rows: bool) -> int:
        """How many lanes fit in memory side by side. With `own_rows`, each has its own X or kernel."""
        if self.tuning.serial or self.shards.axis_name is not None:
            return 1
        rows, width = X.shape
        if self.solver == "newton":
            entries = 4 * width * (width + min(rows, self.tuning.newton_rows))
        else:
            entries = (
                3 * min(2 * rows, self.tuning.working_set(rows, width)) ** 2
                + 2 * min(rows, self.tuning.tile_rows) * rows
            )
        if own_rows:
            entries += 2 * rows * width + (rows * rows if self.stores_gram(X, lanes) else 0)
        return max(1, self.memory // (entries * X.dtype.itemsize))


def gram_bytes(X: Any, shards: Shards) -> int:
    return X.shape[0] ** 2 * shards.count * X.dtype.itemsize


def _choose_solver(solver: str, X: Any, kernel: BaseKernel, shards: Shards, hard: bool) -> str:
    if solver == "auto":
        rows, width = X.shape[0] * shards.count, X.shape[1]
        # The hard margin takes Newton's finer resolution whenever that is cheap.
        narrow = width <= min(NEWTON_MAX_FEATURES, max(rows, 512 if hard else 64))
        return "newton" if isinstance(kernel, Linear) and narrow else "working_set"
    if solver not in _METHODS:
        raise ValueError(f"solver must be 'auto' or one of {', '.join(map(repr, _METHODS))}, not {solver!r}.")
    if solver == "newton" and not isinstance(kernel, Linear):
        raise ValueError("solver='newton' needs the linear kernel. Use solver='auto'.")
    return solver


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.0f}" if size >= 1e10 else f"{size / 1e9:.2g}"


def _refuse_if_too_large(plan: Plan, X: Any, kernel: BaseKernel, limit: int) -> None:
    if plan.solver == "projected_gradient" and not isinstance(kernel, Precomputed):
        needed, what = (gram_bytes(X, plan.shards), f"the whole Gram matrix of {X.shape[0] * plan.shards.count:,} rows")
    elif plan.solver == "newton":
        needed, what = 3 * X.shape[1] ** 2 * X.dtype.itemsize, f"matrices of {X.shape[1]:,} features squared"
    else:
        return
    if needed > limit:
        raise MemoryError(
            f"solver={plan.solver!r} stores {what}, {_gigabytes(needed)} GB, but at most {_gigabytes(limit)} GB are "
            "allowed. Use solver='working_set', which works in bounded memory, or raise memory=."
        )


def make_plan(
    X: Any,
    kernel: BaseKernel,
    solver: str,
    *,
    bias: Any,
    hard: bool,
    memory: int | None,
    axis_name: Hashable | None = None,
) -> Plan:
    """Only the shape and the dtype of `X` count."""
    shards, choices = Shards(axis_name), tuning.current()
    if memory is not None and not memory >= 0:
        raise ValueError(f"memory must be a number of bytes, not {memory!r}.")
    plan = Plan(
        solver=_choose_solver(solver, X, kernel, shards, hard),
        bias=arguments.flag(bias, "bias"),
        hard=hard,
        centred=False,
        # float32 can end in STALLED, but float64 has the last word.
        careful=X.dtype == np.float64,
        memory=choices.memory if memory is None else int(memory),
        shards=shards,
        tuning=choices,
    )
    if solver != "auto":
        # Building the matrix takes a second copy of it for a moment.
        _refuse_if_too_large(plan, X, kernel, choices.device_memory // 3 if memory is None else plan.memory)
    return plan


def arrange(
    X: Any,
    y: Any,
    *,
    C: Any,
    kernel: Any,
    bias: Any,
    weights: Any,
    tol: Any,
    solver: str,
    init: Any,
    max_steps: Any,
    hard: bool,
    memory: int | None = None,
    axis_name: Hashable | None = None,
) -> tuple[Any, BaseKernel, Lane, Plan]:
    """Check the shapes and options of a fit, and plan it."""
    X, y = arguments.examples(X, y)
    kernel = kernels.checked(kernel, X, Shards(axis_name).count)
    plan = make_plan(X, kernel, solver, bias=bias, hard=hard, memory=memory, axis_name=axis_name)
    if max_steps is None:
        max_steps = plan.method.default_max_steps(X.shape[0] * plan.shards.count)
    if init is not None:
        init = arguments.vector(getattr(init, "iterate", init), "init", X.shape[0], X.dtype)
    lane = Lane(
        y=y,
        C=arguments.scalar(C, "C", X.dtype),
        weights=arguments.row_weights(weights, X),
        tol=arguments.scalar(tol, "tol", X.dtype),
        max_steps=arguments.count(max_steps, "max_steps"),
        init=init,
    )
    return X, kernel, lane, plan
