"""A whole fit as one traced program, which can be mapped, sharded and differentiated."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from .._backend import lanes, meshes, programs
from .._backend.shards import Shards
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from .._qp.method import FitPlan
from . import gradients, handover, stages
from .outcome import Outcome
from .plan import FitLane
from .result import PER_ROW, SVMResult


@programs.jit("plan", only_calls=True)
def fit(X: Rows, kernel: BaseKernel, lane: FitLane, plan: FitPlan) -> tuple[SVMResult, jax.Array]:
    if split := meshes.leading_split(X):
        return _fit_split(split, X, kernel, lane, plan)
    X = meshes.whole(X)
    outcome = _solve(*jax.lax.stop_gradient((X, kernel, lane)), plan)
    return dataclasses.replace(gradients.attach(outcome, X, kernel, lane, plan), kernel=kernel), outcome.fault


@programs.jit("plan")
def _solve(X: Rows, kernel: BaseKernel, lane: FitLane, plan: FitPlan) -> Outcome:
    def solve_all(shared: tuple[Any, BaseKernel], many: FitLane) -> Outcome:
        prepared = stages.prepare(*shared, jnp.any(many.weights > 0, axis=0), plan, lanes.count(many))
        at_once = plan.lanes_at_once(X, lanes.count(many), own_rows=False)
        own = plan.for_shared_rows(X, lanes.count(many))
        return lanes.map_lanes(lambda lane: handover.solve(prepared, lane, own), many, at_once)

    def lists_at_once(length: int) -> int:
        return plan.lanes_at_once(X, length, own_rows=True) // length

    return lanes.run_sharing(solve_all, lists_at_once, (X, kernel), lane)


def _fit_split(split: meshes.Split, X: Rows, kernel: BaseKernel, lane: FitLane, plan: FitPlan) -> Any:
    """Each device keeps its own rows, and its own part of each field that has an entry per row."""
    each = functools.partial(fit, plan=dataclasses.replace(plan, shards=Shards(split.axis)))
    by_row = FitLane._make(name in ("y", "weights", "start", "excess") for name in FitLane._fields)
    fields: dict[str, Any] = {field.name: field.name in PER_ROW for field in dataclasses.fields(SVMResult)}
    fields |= {"solver": plan.solver, "bias": plan.bias, "problem": plan.formulation.name}
    return split.run(each, (X, kernel, lane), (True, False, by_row), (SVMResult(**fields), False))
