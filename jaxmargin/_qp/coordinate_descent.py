"""The linear kernel without a bias, by moving one variable at a time and w with it (Hsieh et al., ICML 2008).

A move costs one row, however many rows and features there are. A step lists the variables that are free or want to
move, and passes over them several times, dropping those that have come to rest at a bound. Where a row's variables
must sum to zero, each moves against a partner.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._backend import indexing, loops
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import feature_methods
from .feature_methods import Design, scores_of
from .method import FitPlan, Point, Step, is_behind
from .pair_steps import curvature_of, exchange
from .problem import Problem

NAME = "coordinate_descent"
AUDIT_PERIOD = 8
ON_GRAM = False

# A step ends once it has cut the violation to this share, or has made a visit for each variable, up to so many a row.
_REDUCTION, _MOST_VISITS = 0.05, 16
# A stride that is a prime above the length of a list reaches all of it.
_STRIDES = np.array(
    [1_000_000_007, 1_190_494_771, 1_355_000_057, 1_500_450_271, 1_610_612_741, 1_999_999_973, 2_038_074_743]
)


class Work(NamedTuple):
    w: jax.Array
    passes: jax.Array
    steps: jax.Array


class _Pass(NamedTuple):
    coef: jax.Array
    w: jax.Array
    # Two lists of variables, end to end: the one that is read, and the one that is written for the next pass.
    lists: jax.Array
    kept: jax.Array
    worst: jax.Array


class _Visit(NamedTuple):
    place: jax.Array
    row: jax.Array
    # The variable at that place in the list, then any partner, and their coef.
    variables: list[jax.Array]
    old: list[jax.Array]
    now: _Pass


# Their number, the visits made in them, where the list to read begins, and the last of them.
_Passes = tuple[jax.Array, jax.Array, jax.Array, _Pass]


def needs(kernel: BaseKernel, plan: FitPlan) -> str | None:
    plain = kernel.explicit and not (plan.bias or plan.hard) and plan.shards.axis_name is None
    return None if plain else "the linear kernel, bias=False, a finite C and all the rows on one device"


def aim(kernel: BaseKernel, plan: FitPlan, tol: jax.Array) -> Any:
    # A smooth loss is off by only the square of the violation.
    return 0.7 if plan.formulation.smooth else jnp.clip(1.5e-5 / tol, 0.015, 0.25)


def least_memory(X: Rows, kernel: BaseKernel, plan: FitPlan) -> tuple[int, str]:
    return 0, "nothing"


def lane_entries(X: Rows, plan: FitPlan) -> int:
    return 4 * X.shape[1] * plan.per_row


def default_max_steps(rows: int) -> int:
    return 20_000


def start(design: Design, problem: Problem, init: jax.Array | None) -> Point:
    coef, scores, w = feature_methods.first_model(design, problem, init)
    return Point(coef, scores, Work(w, jnp.int32(0), jnp.int32(0)))


def _move(design: Design, problem: Problem, curvatures: jax.Array, visit: _Visit) -> tuple[jax.Array, ...]:
    """coef and w after the best move of the variable, and the pull that was on it."""
    X, row, variables, old, coef, w = design.X, visit.row, visit.variables, visit.old, visit.now.coef, visit.now.w
    lines = [variable - row * problem.plan.per_row for variable in variables]
    linear, lower, upper = (
        [indexing.at(column, at) for at in variables] for column in (problem.linear, problem.lower, problem.upper)
    )
    residual, curvature = linear[0] - X.row_times(row, w, lines[0]), indexing.at(curvatures, variables[0])
    if len(variables) == 1:
        residual -= 0 if problem.ridge is None else indexing.at(problem.ridge, row) * old[0]
        new = [jnp.minimum(jnp.maximum(old[0] + residual / curvature, lower[0]), upper[0])]
        can_rise, can_fall = old[0] < upper[0], old[0] > lower[0]
    else:
        residual -= linear[1] - X.row_times(row, w, lines[1])
        wanted = jnp.abs(residual) / (2 * curvature)
        rising = exchange(wanted, old[0], upper[0], old[1], lower[1])[1:]
        new = loops.select(residual > 0, rising, exchange(wanted, old[1], upper[1], old[0], lower[0])[:0:-1])
        can_rise, can_fall = (old[0] < upper[0]) & (old[1] > lower[1]), (old[0] > lower[0]) & (old[1] < upper[1])
    for variable, line, before, after in zip(variables, lines, old, new, strict=True):
        coef, w = indexing.put(coef, variable, after), X.add_row(row, after - before, w, line)
    return coef, w, jnp.maximum(jnp.where(can_rise, residual, -jnp.inf), jnp.where(can_fall, -residual, -jnp.inf))


def _passes(design: Design, problem: Problem, point: Point, target: jax.Array) -> tuple[jax.Array, Work]:
    size, per_row, hardware, ridge = len(point.coef), problem.plan.per_row, problem.plan.hardware, problem.ridge
    partners, pull = problem.partners(point.coef, point.scores)
    goal = jnp.maximum(_REDUCTION * problem.shards.max(pull), target / (2 if partners is None else 4))
    listed, count = hardware.compact((pull >= 0) & (target < jnp.inf))
    curvatures = curvature_of(design.diagonal if ridge is None else design.diagonal + ridge, 0)
    most_visits = max(size // per_row * min(per_row, _MOST_VISITS), 4096)

    def one_pass(carry: _Passes) -> _Passes:
        passes, visits, source, last = carry
        count = last.kept
        stride = indexing.at(jnp.asarray(_STRIDES, jnp.int32), passes % len(_STRIDES)) % count

        def arriving(place: jax.Array, now: _Pass) -> _Visit:
            # Read after the last visit's writes. Before this one's, XLA would copy the arrays to keep them apart.
            variable = indexing.at(now.lists, source + place)
            row = lax.div(variable, jnp.int32(per_row))
            variables = [variable] if partners is None else [variable, indexing.at(partners, row)]
            return _Visit(place, row, variables, [indexing.at(now.coef, at) for at in variables], now)

        def visit(_: jax.Array, visit: _Visit) -> _Visit:
            coef, w, pull = _move(design, problem, curvatures, visit)
            place, (lists, kept, worst) = visit.place, visit.now[2:]
            lists = indexing.put(lists, size - source + kept, visit.variables[0])
            after = _Pass(coef, w, lists, kept + (pull > -goal).astype(jnp.int32), jnp.maximum(worst, pull))
            return arriving(jnp.where(place < count - stride, place + stride, place + stride - count), after)

        start = arriving(passes % count, last._replace(kept=jnp.int32(0), worst=jnp.zeros_like(goal)))
        after = loops.fori_loop(count, visit, start, hardware.tight_loop).now
        return passes + 1, visits + count + 64, size - source, after

    def worth_another(carry: _Passes) -> jax.Array:
        return (carry[3].worst > goal) & (carry[3].kept > 0) & (carry[1] < most_visits)

    w, passes, steps = point.work
    first = _Pass(point.coef, w.ravel(), jnp.pad(listed, (0, size)), count, jnp.full_like(goal, jnp.inf))
    passes, _, _, last = loops.while_loop(worth_another, one_pass, (passes, jnp.int32(0), jnp.int32(0), first))
    return problem.tidied(last.coef), Work(last.w.reshape(w.shape), passes, steps + 1)


def step(design: Design, problem: Problem, point: Point, target: jax.Array) -> Step:
    coef, work = problem.plan.in_turn(_passes)(design, problem, point, target)
    scores = scores_of(design, work.w)
    violation = problem.strain(coef, scores).violation
    stuck = ~problem.shards.any(coef != point.coef)
    if problem.plan.hands_over:
        stuck |= is_behind(violation, target, work.steps.astype(target.dtype) / problem.max_steps.astype(target.dtype))
    return Point(coef, scores, work), violation, stuck | ~(violation > target)


space, audit, weight_vector = feature_methods.space, feature_methods.audit, feature_methods.weight_vector
lockstep = feature_methods.lockstep
stores_gram, skips_padding = feature_methods.stores_gram, feature_methods.skips_padding
