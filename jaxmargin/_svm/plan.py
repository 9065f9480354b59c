"""From a fit's arguments to what is traced, and what is settled before any value is seen."""

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple, cast

from .._backend import hardware
from .._backend.shards import Shards
from .._checks import arguments
from .._matrices import kernels
from .._matrices.kernels import BaseKernel
from .._matrices.rows import DenseRows, Rows
from .._qp import choice, coordinate_descent, newton, projected_gradient, working_set
from .._qp.method import FitPlan, Method
from .formulations import HINGE
from .path import Start

METHODS = {
    method.NAME: cast(Method, method) for method in (working_set, newton, projected_gradient, coordinate_descent)
}


class FitLane(NamedTuple):
    """The inputs that fits on the same rows and kernel may differ in."""

    y: Any
    C: Any
    weights: Any
    tol: Any
    max_steps: Any
    start: Start | None
    # What C times each weight lost when it was rounded to the dtype, if the caller will put that back.
    excess: Any = None
    # The formulation's own number: ε or ν.
    setting: Any = None


def _with_method(plan: FitPlan, solver: str, X: Rows, kernel: BaseKernel) -> FitPlan:
    if solver == "auto":
        return choice.cheapest(plan, X, kernel)
    if solver not in METHODS:
        raise ValueError(f"solver must be 'auto' or one of {', '.join(map(repr, METHODS))}, not {solver!r}.")
    if lacking := METHODS[solver].needs(kernel, plan):
        raise ValueError(f"solver={solver!r} needs {lacking}. Use solver='auto'.")
    return dataclasses.replace(plan, method=METHODS[solver])


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.0f}" if size >= 1e10 else f"{size / 1e9:.2g}"


def make_plan(
    X: Rows,
    kernel: BaseKernel,
    solver: str,
    *,
    bias: Any,
    hard: bool,
    memory: int | None,
    axis_name: Hashable | None = None,
    formulation: Any = HINGE,
) -> FitPlan:
    """Only the shape and the dtype of `X` count."""
    shards, device = Shards(axis_name), hardware.current()
    if memory is not None and not memory >= 0:
        raise ValueError(f"memory must be a number of bytes, not {memory!r}.")
    plan = FitPlan(
        method=METHODS[working_set.NAME],
        formulation=formulation,
        bias=arguments.flag(bias, "bias"),
        hard=hard,
        staged=False,
        memory=device.memory if memory is None else int(memory),
        shards=shards,
        hardware=device,
    )
    plan = _with_method(plan, solver, X, kernel)
    # Building a matrix takes a second copy of it for a moment.
    limit = device.device_memory // 3 if memory is None else plan.memory
    needed, what = plan.method.least_memory(X, kernel, plan)
    if solver != "auto" and needed > limit:
        raise MemoryError(
            f"solver={solver!r} stores {what}, {_gigabytes(needed)} GB, but at most {_gigabytes(limit)} GB are "
            "allowed. Use solver='working_set', which works in bounded memory, or raise memory=."
        )
    return plan


def arrange(
    X: Any,
    y: Any,
    *,
    C: Any,
    kernel: Any,
    weights: Any,
    tol: Any,
    solver: str,
    init: Any,
    max_steps: Any,
    may_be_split: bool = False,
    setting: tuple[str, Any] | None = None,
    **options: Any,
) -> tuple[Rows, BaseKernel, FitLane, FitPlan]:
    """Check the shapes and options of a fit, and plan it. A `setting` is given with its name."""
    X, y = arguments.examples(X, y, may_be_split=may_be_split)
    kernel = kernels.checked(kernel, X, Shards(options.get("axis_name")).count)
    plan = make_plan(DenseRows(X), kernel, solver, **options)
    if max_steps is None:
        max_steps = plan.method.default_max_steps(X.shape[0] * plan.shards.count)
    if init is not None:
        init = Start(arguments.vector(getattr(init, "iterate", init), "init", X.shape[0], X.dtype, each=plan.per_row))
    lane = FitLane(
        y=y,
        C=arguments.scalar(C, "C", X.dtype),
        weights=arguments.row_weights(weights, X),
        tol=arguments.scalar(tol, "tol", X.dtype),
        max_steps=arguments.count(max_steps, "max_steps"),
        start=init,
        setting=setting and arguments.scalar(setting[1], setting[0], X.dtype),
    )
    return DenseRows(X), kernel, lane, plan
