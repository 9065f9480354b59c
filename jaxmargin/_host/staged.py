"""The stages of `svm` as separate programs, each on a list of lanes."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from .._backend import lanes, programs
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from .._qp import driver
from .._qp.method import FitPlan
from .._qp.problem import Problem
from .._svm import handover, stages
from .._svm.outcome import Outcome, finish
from .._svm.plan import FitLane


def _at_once(plan: FitPlan, count: int) -> int:
    return count if plan.together else plan.hardware.side_by_side(count)


def _each(function: Callable[..., Any], plan: FitPlan, *many: Any) -> Any:
    return lanes.each(function, *many, at_once=_at_once(plan, lanes.count(many)))


@programs.jit("plan", "fits", "screened", "careful")
def prepare(
    X: Rows, kernel: BaseKernel, used: jax.Array, plan: FitPlan, fits: int, screened: bool, careful: bool
) -> stages.Prepared:
    return _each(lambda X, used: stages.prepare(X, kernel, used, plan, fits, screened, careful), plan, X, used)


@programs.jit("plan")
def begin(prepared: stages.Prepared, many: FitLane, plan: FitPlan) -> Any:
    return _each(functools.partial(stages.begin, plan=plan), plan, prepared, many)


@programs.jit(donate="state")
def take_steps(space: Any, problem: Problem, state: driver.State, until: jax.Array) -> driver.State:
    return _each(functools.partial(driver.take_steps, until=until), problem.plan, space, problem, state)


@programs.jit(donate="state")
def review(prepared: stages.Prepared, posed: stages.Posed, state: driver.State) -> Any:
    """The state after any audit that is due, and the outcome if it has ended."""

    def of_lane(prepared: stages.Prepared, posed: stages.Posed, state: driver.State) -> Any:
        state = driver.audit_if_due(prepared.space, posed.problem, state)
        return state, finish(prepared, posed, state, repair=False)

    return _each(of_lane, posed.problem.plan, prepared, posed, state)


@programs.jit()
def repair(prepared: stages.Prepared, posed: stages.Posed, state: driver.State) -> Outcome:
    return _each(finish, posed.problem.plan, prepared, posed, state)


@programs.jit("plan")
def prepare_again(prepared: stages.Prepared, plan: FitPlan) -> stages.Prepared:
    return _each(functools.partial(handover.prepared_again, plan=plan), plan, prepared)


@programs.jit()
def rest(many: FitLane, first: Outcome) -> FitLane:
    return handover.rest(many, first)


@programs.jit()
def joined(first: Outcome, second: Outcome) -> Outcome:
    return jax.vmap(handover.joined)(first, second)
