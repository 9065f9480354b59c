"""Accelerated projected gradient ascent on the whole Gram matrix.

Momentum is Nesterov's, restarted when it points against the last step. The step length comes from the
curvature along the last move. Each step needs one product, with the change in coef alone, so variables that
stay at a bound cost nothing on a CPU.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._backend import loops
from .._backend.numerics import epsilon, tiny
from .._matrices.gram import Gram
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import gram_methods, working_set
from .method import FitPlan, Point, Step
from .problem import Problem
from .program import products

NAME = "projected_gradient"
AUDIT_PERIOD = 64
ON_GRAM = True

_RELAX = 0.92
_TIGHTEN = 2.0


class Work(NamedTuple):
    move: jax.Array
    score_move: jax.Array
    age: jax.Array
    curvature: jax.Array
    offset: jax.Array


def aim(kernel: BaseKernel, plan: FitPlan, tol: jax.Array) -> float:
    return 0.1 if kernel.explicit and plan.per_row > 1 else 0.9


def least_memory(X: Rows, kernel: BaseKernel, plan: FitPlan) -> tuple[int, str]:
    needed = plan.gram_bytes(X) if kernel.takes_features else 0
    return needed, f"the whole Gram matrix of {X.shape[0] * plan.shards.count:,} rows"


def lockstep(X: Rows, plan: FitPlan, own_rows: bool) -> int:
    """A step on a few variables is all overhead."""
    return 32 if plan.per_row > 1 and X.shape[0] * plan.per_row <= 256 else 1


def stores_gram(X: Rows, plan: FitPlan, lanes: int) -> bool:
    return True


def default_max_steps(rows: int) -> int:
    return 50_000


def start(gram: Gram, problem: Problem, init: jax.Array | None) -> Point:
    zeros, zero = jnp.zeros_like(problem.linear), jnp.zeros((), problem.linear.dtype)
    largest = problem.shards.max(jnp.where(problem.used, jnp.abs(gram.diagonal), 0))
    work = Work(zeros, zeros, zero, jnp.where(largest > 0, largest, 1), problem.zero_multipliers())
    return gram_methods.first_point(gram, problem, init, work)


def step(gram: Gram, problem: Problem, point: Point, target: jax.Array) -> Step:
    coef, scores, work, travel = point
    momentum = work.age / (work.age + 3)
    residual = jnp.where(
        problem.used, problem.linear - scores - momentum * work.score_move - problem.for_each(work.offset), 0
    )
    wish = coef + (momentum * work.move + residual / work.curvature)
    # The ridge is taken exactly, since its entries may differ by any factor.
    proposal, shift = problem.project(wish, 1 if problem.ridge is None else 1 / (1 + problem.ridge / work.curvature))

    move = proposal - coef
    score_move = gram.add_full_product(jnp.zeros_like(scores), move)
    # The gradient step proper, from the extrapolated point.
    ascent = move - momentum * work.move
    bent, sizes = ascent * (score_move - momentum * work.score_move), products(move, gram.rounding.reach)
    length, bend, agreement, travelled = problem.shards.sums(ascent * ascent, bent, ascent * move, sizes**2)
    curvature = bend / jnp.maximum(length, tiny(length))
    least = epsilon(coef) * problem.shards.max(jnp.where(problem.used, jnp.abs(gram.diagonal), 0)) + tiny(coef) ** 0.25
    accepted = Point(
        proposal,
        scores + score_move,
        Work(
            move,
            score_move,
            jnp.where(agreement < 0, 0, work.age + 1),
            jnp.maximum(_RELAX * work.curvature, least),
            work.offset + shift * work.curvature,
        ),
        travel + travelled,
    )
    retry = point._replace(work=work._replace(curvature=jnp.maximum(_TIGHTEN * work.curvature, curvature)))
    point = loops.select(curvature > work.curvature, retry, accepted)
    stuck = (length == 0) & (work.curvature <= least)
    violation = problem.violation(problem.strain(point.coef, point.scores))
    return point, violation, stuck | ~(violation > target)


space, audit, weight_vector = gram_methods.space, gram_methods.audit, gram_methods.weight_vector
needs, skips_padding, lane_entries = gram_methods.needs, gram_methods.skips_padding, working_set.lane_entries
