"""The linear kernel without a bias, by moving one variable at a time and w with it (Hsieh et al., ICML 2008).

A move costs one row, however many rows and features there are. A step lists the variables that are free or want to
move, and passes over them several times, dropping those that have come to rest at a bound.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._backend import indexing, loops
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import feature_methods
from .feature_methods import Design, implied_w
from .method import FitPlan, Point, Step
from .pair_steps import curvature_of
from .problem import Problem

NAME = "coordinate_descent"
AUDIT_PERIOD = 8
ON_GRAM = False

# A step ends once it has cut the violation to this share, or has made this many visits for each row.
_REDUCTION, _VISITS = 0.05, 1
_BEHIND = 8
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
    # Two lists of rows, end to end: the one that is read, and the one that is written for the next pass.
    lists: jax.Array
    kept: jax.Array
    worst: jax.Array


# The place in the list, the row there and its coef.
_Visit = tuple[jax.Array, jax.Array, jax.Array, _Pass]


def needs(kernel: BaseKernel, plan: FitPlan) -> str | None:
    plain = kernel.explicit and not (plan.bias or plan.hard or plan.per_row > 1) and plan.shards.axis_name is None
    return None if plain else "the linear kernel, two classes, bias=False, a finite C and all the rows on one device"


def aim(kernel: BaseKernel, plan: FitPlan) -> float:
    return 0.7 if plan.formulation.smooth else 0.1


def least_memory(X: Rows, kernel: BaseKernel, plan: FitPlan) -> tuple[int, str]:
    return 0, "nothing"


def lane_entries(X: Rows, plan: FitPlan) -> int:
    return 4 * X.shape[1]


def default_max_steps(rows: int) -> int:
    return 20_000


def start(design: Design, problem: Problem, init: jax.Array | None) -> Point:
    coef = jnp.zeros_like(problem.linear) if init is None else init
    w = jnp.zeros(design.X.shape[1], coef.dtype) if init is None else implied_w(design, problem, coef)
    return Point(coef, coef if init is None else design.X.times(w), Work(w, jnp.int32(0), jnp.int32(0)))


def _passes(design: Design, problem: Problem, point: Point, target: jax.Array) -> tuple[jax.Array, Work]:
    X, rows, hardware = design.X, len(point.coef), problem.plan.hardware
    pull, ridge = jnp.maximum(*problem.pulls(point.coef, point.scores)), problem.ridge
    goal = jnp.maximum(_REDUCTION * problem.shards.max(pull), target / 2)
    listed, count = hardware.compact((pull >= 0) & (target < jnp.inf))
    curvatures = curvature_of(design.diagonal if ridge is None else design.diagonal + ridge, 0)

    def one_pass(carry: tuple[jax.Array, jax.Array, jax.Array, _Pass]) -> tuple[jax.Array, jax.Array, jax.Array, _Pass]:
        passes, visits, source, last = carry
        count = last.kept
        stride = (indexing.at(jnp.asarray(_STRIDES, jnp.int32), passes % len(_STRIDES))) % count

        def arriving(place: jax.Array, now: _Pass) -> _Visit:
            # Read after the last visit's writes. Before this one's, XLA would copy the arrays to keep them apart.
            row = indexing.at(now.lists, source + place)
            return place, row, indexing.at(now.coef, row), now

        def visit(_: jax.Array, carry: _Visit) -> _Visit:
            place, row, old, (coef, w, lists, kept, worst) = carry
            linear, lower, upper, curvature = (
                indexing.at(column, row) for column in (problem.linear, problem.lower, problem.upper, curvatures)
            )
            residual = linear - X.row_times(row, w) - (0 if ridge is None else indexing.at(ridge, row) * old)
            new = jnp.minimum(jnp.maximum(old + residual / curvature, lower), upper)
            pull = jnp.maximum(jnp.where(old < upper, residual, -jnp.inf), jnp.where(old > lower, -residual, -jnp.inf))
            after = _Pass(
                indexing.put(coef, row, new),
                X.add_row(row, new - old, w),
                indexing.put(lists, rows - source + kept, row),
                kept + (pull > -goal).astype(jnp.int32),
                jnp.maximum(worst, pull),
            )
            return arriving(jnp.where(place < count - stride, place + stride, place + stride - count), after)

        start = arriving(passes % count, last._replace(kept=jnp.int32(0), worst=jnp.zeros_like(goal)))
        after = loops.fori_loop(count, visit, start, hardware.tight_loop)[-1]
        return passes + 1, visits + count + 64, rows - source, after

    def worth_another(carry: tuple[jax.Array, jax.Array, jax.Array, _Pass]) -> jax.Array:
        return (carry[3].worst > goal) & (carry[3].kept > 0) & (carry[1] < max(_VISITS * rows, 4096))

    first = _Pass(point.coef, point.work.w, jnp.pad(listed, (0, rows)), count, jnp.full_like(goal, jnp.inf))
    passes, *_, last = loops.while_loop(worth_another, one_pass, (point.work.passes, jnp.int32(0), jnp.int32(0), first))
    return last.coef, Work(last.w, passes, point.work.steps + 1)


def step(design: Design, problem: Problem, point: Point, target: jax.Array) -> Step:
    coef, work = feature_methods.in_turn(_passes, design, problem, point, target)
    scores = design.X.times(work.w)
    violation = problem.strain(coef, scores).violation
    stuck = ~problem.shards.any(coef != point.coef)
    if problem.plan.hands_over:
        # The violation falls about geometrically, so it is soon clear whether the steps will be enough.
        stuck |= violation > _BEHIND * target ** (work.steps / problem.max_steps).astype(target.dtype)
    return Point(coef, scores, work), violation, stuck | ~(violation > target)


space, audit, weight_vector = feature_methods.space, feature_methods.audit, feature_methods.weight_vector
lockstep = feature_methods.lockstep
stores_gram, skips_padding = feature_methods.stores_gram, feature_methods.skips_padding
