"""A fit that a dual method begins, and that Newton's method ends if that one has not."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from .._backend import loops
from .._checks.status import is_uncertified
from .._qp import choice
from .._qp.method import FitPlan
from . import outcome, stages
from .outcome import Outcome
from .path import Start
from .plan import FitLane


def trial(lane: FitLane, patience: int) -> FitLane:
    """For the first method. Most of a limit on the steps is kept for the second."""
    return lane._replace(max_steps=(lane.max_steps // 4).clip(max=patience))


def prepared_again(prepared: stages.Prepared, plan: FitPlan) -> stages.Prepared:
    if not plan.method.ON_GRAM:
        return prepared
    space = choice.successor(plan).method.space(prepared.X, prepared.kernel, jnp.bool(True), plan, 1, None)
    return prepared._replace(space=space, X=None)


def rest(lane: FitLane, first: Outcome) -> FitLane:
    steps = jnp.where(is_uncertified(first.fit.status), lane.max_steps - first.fit.steps, 0)
    return lane._replace(start=Start(first.fit.iterate), max_steps=steps)


def joined(first: Outcome, second: Outcome) -> Outcome:
    fit = dataclasses.replace(second.fit, solver=first.fit.solver, steps=first.fit.steps + second.fit.steps)
    return loops.select(is_uncertified(first.fit.status), second._replace(fit=fit), first)


def solve(prepared: stages.Prepared, lane: FitLane, plan: FitPlan) -> Outcome:
    """`outcome.solve`, for any plan."""
    if not plan.hands_over:
        return outcome.solve(prepared, lane, plan)
    first = outcome.solve(prepared, trial(lane, choice.patience(plan, prepared.X or prepared.space.X)), plan)

    def take_over(_: Any) -> tuple[Any, Outcome]:
        second = outcome.solve(prepared_again(prepared, plan), rest(lane, first), choice.successor(plan))
        return jnp.bool(False), joined(first, second)

    # A loop, not a cond: under vmap a cond would always do both, and copy the rows for each lane.
    return loops.while_loop(lambda carry: carry[0], take_over, (is_uncertified(first.fit.status), first))[1]
