"""Decomposition: solve for a few hundred variables at a time, then update every score.

Half of a working set is new, the worst violators in each direction. The other half stays from the last
round, which stops pairs of rounds from undoing each other. A small problem is one working set.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import indexing
from .._matrices import cache
from .._matrices.gram import Gram
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import gram_methods, pair_steps
from .problem import FitPlan, Point, Problem

NAME = "working_set"
AUDIT_PERIOD = 4
ON_GRAM = True

# A round cuts its own violation to this share: more would be undone by the variables left outside.
_REDUCTION = 0.1
_PAIR_STEPS_PER_VARIABLE = 16


class Work(NamedTuple):
    kept: jax.Array
    rows: cache.RowCache | None


def suits(kernel: BaseKernel) -> bool:
    return True


def aim(kernel: BaseKernel) -> float:
    return 0.01 if kernel.explicit else 0.9


def least_memory(X: Rows, kernel: BaseKernel, plan: FitPlan) -> tuple[int, str]:
    return 0, "nothing"


def lane_entries(X: Rows, plan: FitPlan) -> int:
    rows, hardware = X.shape[0], plan.hardware
    return 3 * min(2 * rows, hardware.working_set(*X.shape)) ** 2 + 2 * min(rows, hardware.tile_rows) * rows


def stores_gram(X: Rows, plan: FitPlan, lanes: int) -> bool:
    small = X.shape[0] * plan.shards.count <= plan.hardware.whole_problem
    # With few long rows, the blocks of the rounds would cost more than the whole matrix.
    wide = X.dense and X.shape[0] <= min(X.shape[1], 4160)
    return small or ((wide or lanes >= 3) and plan.gram_bytes(X) <= plan.memory)


def default_max_steps(rows: int) -> int:
    return 2000 + 2 * rows


def _is_whole(gram: Gram) -> bool:
    return gram.size <= gram.hardware.whole_problem


def start(gram: Gram, problem: Problem, init: jax.Array | None) -> Point:
    slots = 0 if _is_whole(gram) else cache.slots_for(gram, problem.plan.memory)
    kept = jnp.full(gram.hardware.working_set(gram.size, gram.entry_cost) // 2, gram.size, jnp.int32)
    return gram_methods.first_point(gram, problem, init, Work(kept, cache.empty(gram, slots) if slots else None))


def _choose(gram: Gram, problem: Problem, point: Point) -> jax.Array:
    shards, kept = problem.shards, point.work.kept
    up, down = problem.pulls(point.coef, point.scores)
    if not problem.bias:
        worst = shards.put(jnp.maximum(up, down), kept, -jnp.inf)
        return jnp.concatenate([shards.top(_rankable(worst, problem), kept.shape[0]), kept])
    rising = shards.top(shards.put(_rankable(up, problem), kept, -jnp.inf), kept.shape[0] // 2)
    taken = jnp.concatenate([kept, rising])
    falling = shards.top(shards.put(_rankable(down, problem), taken, -jnp.inf), kept.shape[0] // 2)
    # Alternating signs keep the partial sums of the score update, and so its rounding error, small.
    return jnp.concatenate([jnp.stack([rising, falling], axis=1).ravel(), kept])


def _rankable(pull: jax.Array, problem: Problem) -> jax.Array:
    """Ranking is done in float32, which tells float64 values apart only near zero."""
    if pull.dtype == jnp.float32:
        return pull
    worst = problem.shards.max(pull)
    return jnp.where(pull > -jnp.inf, jnp.maximum(pull - worst, -1e38), pull)


def _solve(sub: pair_steps.Subproblem, problem: Problem) -> jax.Array:
    hardware, max_steps = problem.plan.hardware, _PAIR_STEPS_PER_VARIABLE * max(sub.coef.shape[0], 128)

    def with_pallas(sub: pair_steps.Subproblem) -> jax.Array:
        from . import pair_steps_gpu

        return pair_steps_gpu.solve(sub, max_steps, bias=problem.bias)

    return hardware.as_kernel(with_pallas, lambda sub: pair_steps.solve(sub, max_steps, problem.bias, hardware), sub)


def step(gram: Gram, problem: Problem, point: Point, target: jax.Array) -> tuple[Point, jax.Array]:
    shards, whole = problem.shards, _is_whole(gram)
    if whole:
        size = max(1 << (gram.size - 1).bit_length(), gram.hardware.least_working_set)
        ids, block = jnp.arange(size, dtype=jnp.int32), gram.whole(size)
    else:
        ids = _choose(gram, problem, point)
        block = gram.block(ids)
    part = problem.restricted(ids)
    scores, coef, diagonal = (shards.take(column, ids) for column in (point.scores, point.coef, gram.diagonal))

    violation, middle = part.violation(coef, scores), part.middle(coef, scores)
    residual = jnp.where(part.used, part.linear - scores, 0) - middle
    goal = 0.8 * target if whole else jnp.maximum(_REDUCTION * violation, target / 2)
    solved = _solve(pair_steps.Subproblem(block, diagonal, coef, residual, part.lower, part.upper, goal), problem)

    change, (kept, rows) = solved - coef, point.work
    free = part.free(solved)
    if rows is None:
        new_scores = gram.add_product(point.scores, ids, change)
    else:
        rise, fall = problem.pulls(point.coef, point.scores)
        urgency = jnp.maximum(rise - middle, fall + middle)
        new_scores, rows = cache.add_product(gram, rows, point.scores, ids, change, free, urgency)
    if not whole:
        kept = _keep(ids, free, change != 0)
    travel = point.travel + gram_methods.squared_size(change, shards.take(gram.rounding.reach, ids))
    point = Point(shards.put(point.coef, ids, solved), new_scores, Work(kept, rows), travel)
    return point, ~jnp.any(change != 0) | ~(problem.violation(point.coef, point.scores) > target)


def _keep(ids: jax.Array, free: jax.Array, moved: jax.Array) -> jax.Array:
    """The half that stays: free variables first, since those at a bound seldom move again, then the newest."""
    size = ids.shape[0]
    newness = 1 - jnp.arange(size, dtype=jnp.float32) / size
    return indexing.take(ids, lax.top_k(newness + free.astype(jnp.float32), size // 2)[1])


space, audit, weight_vector = gram_methods.space, gram_methods.audit, gram_methods.weight_vector
