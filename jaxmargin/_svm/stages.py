"""The first stages of a fit: prepare the rows, and pose the dual."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend import fusing, indexing
from .._checks import faults
from .._checks.faults import Fault
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from .._qp import driver
from .._qp.method import FitPlan
from .._qp.problem import Problem
from .formulations import costs
from .plan import FitLane


class Prepared(NamedTuple):
    """All that fits on the same rows and kernel share."""

    kernel: BaseKernel
    space: Any
    # The screened rows, kept only where w must be rebuilt from them.
    X: Any
    centre: jax.Array | None
    flaws: dict[Fault, jax.Array]
    # The factor by which the rows were scaled, if they were.
    unit: jax.Array | None


class Posed(NamedTuple):
    problem: Problem
    fault: jax.Array
    # What was taken from the targets, and the half-width of their tube if that was given.
    shift: Any = None
    epsilon: Any = None


def prepare(
    X: Rows,
    kernel: BaseKernel,
    used: jax.Array,
    plan: FitPlan,
    lanes: int,
    screened: bool = False,
    careful: bool = True,
) -> Prepared:
    """`used` marks the rows that any of the `lanes` fits on.

    The caller may have `screened` and centred the rows, or found none so long that kernel values must be `careful`.
    """
    original, unit = X if careful else None, None
    centre, flaws = None, dict[Fault, jax.Array]()
    if not screened:
        X, centre, flaws = kernel.screen(X, used, plan.shards, centre=kernel.may_centre(plan.sums_to_zero))
    if kernel.explicit and plan.hard:
        # The hard margin has no scale of its own, and its alpha goes as the inverse square of the rows'.
        unit = jnp.ldexp(jnp.ones((), X.dtype), -jnp.frexp(plan.shards.max(X.column_magnitudes()))[1])
        X = X.map(lambda values: values * unit)
    X = kernel.pad_rows(X, plan.padded_rows(X.shape[0]) - X.shape[0])
    space = plan.method.space(X, kernel, used, plan, lanes, original)
    diagonal = space.diagonal[:: plan.per_row * plan.copies]
    sizes = diagonal + X.squared_norms() if screened else diagonal
    flaws[Fault.OVERFLOW] = flaws.get(Fault.OVERFLOW, False) | ~jnp.isfinite(sizes[: used.shape[0]])
    return Prepared(kernel, space, X if kernel.explicit and plan.method.ON_GRAM else None, centre, flaws, unit)


def begin(prepared: Prepared, lane: FitLane, plan: FitPlan) -> tuple[Posed, driver.State]:
    shards, formulation, used = plan.shards, plan.formulation, lane.weights > 0
    cost = costs(lane, plan)
    positive, negative = used & (lane.y > 0), used & (lane.y < 0)
    guess = None if lane.start is None else lane.start.guess()
    by_row = {
        Fault.WEIGHTS: faults.wrong_weights(lane.weights),
        Fault.COST: used & (not plan.hard) & ~(jnp.isfinite(cost) & (cost > 0)),
        **({} if guess is None else {Fault.INIT: used & indexing.nonzero_lines(~jnp.isfinite(guess))}),
        **{fault: used & flawed for fault, flawed in (prepared.flaws | formulation.flaws(lane.y)).items()},
    }
    any_used, any_positive, any_negative, *anywhere = shards.maxima(used, positive, negative, *by_row.values())
    found: dict[Fault, Any] = dict(zip(by_row, anywhere, strict=True))
    found[Fault.COST] |= (not plan.hard) & ~(lane.C > 0)
    found |= formulation.faults(lane, plan) | {
        Fault.NO_ROWS: ~any_used,
        Fault.ONE_CLASS: (plan.bias and formulation.two_sided) & ~(any_positive & any_negative),
        Fault.TOLERANCE: ~((lane.tol > 0) & jnp.isfinite(lane.tol)),
        Fault.LIMIT: lane.max_steps < 0,
        Fault.KERNEL: prepared.kernel.invalid(),
        Fault.INDEFINITE: plan.hard and prepared.kernel.known_indefinite(),
    }
    fault = faults.first(found)

    def padded(values: jax.Array) -> jax.Array:
        return (
            indexing.pad_rows(values, plan.padded_rows(len(used)) * plan.per_row * plan.copies)
            if values.ndim
            else values
        )

    problem = formulation.pose(lane, plan, jnp.asarray(plan.method.aim(prepared.kernel, plan, lane.tol), cost.dtype))
    init = None if guess is None else padded(jnp.where(problem.used, formulation.variables(guess, problem), 0))
    problem = fusing.once(jax.tree.map(padded, problem).aimed(prepared.space.diagonal))
    posed = Posed(problem, fault, formulation.shift(lane, plan), lane.setting if formulation.regression else None)
    return posed, driver.start(prepared.space, problem, init, fault > 0)
