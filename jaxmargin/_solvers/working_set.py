"""Decomposition: solve for a few hundred variables at a time, then update every score.

Half of a working set is new, the worst violators in each direction. The other half stays from the last
round, which stops pairs of rounds from undoing each other. A small problem is one working set.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._core import cache, loops
from .._core.gram import Gram, Stored
from . import gram_audit, pair_steps
from .problem import Audit, Point, Problem

AUDIT_PERIOD = 4

# A round cuts its own violation to this share: more would be undone by the variables left outside.
_REDUCTION = 0.1
_PAIR_STEPS_PER_VARIABLE = 16


class Work(NamedTuple):
    kept: jax.Array
    rows: cache.RowCache | None


def default_max_steps(rows: int) -> int:
    return 2000 + 2 * rows


def _is_whole(gram: Gram) -> bool:
    return gram.size <= gram.tuning.whole_problem


def start(gram: Gram, problem: Problem, init: jax.Array | None) -> Point:
    slots = 0 if _is_whole(gram) else cache.slots_for(gram, problem.memory)
    kept = jnp.full(gram.tuning.working_set(gram.size, gram.entry_cost) // 2, gram.size, jnp.int32)
    return gram_audit.first_point(gram, problem, init, Work(kept, cache.empty(gram, slots) if slots else None))


def _choose(gram: Gram, problem: Problem, point: Point) -> jax.Array:
    shards, kept = problem.shards, point.work.kept
    up, down = problem.pulls(point.coef, point.scores)
    if not problem.balanced:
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
    tuning, max_steps = problem.tuning, _PAIR_STEPS_PER_VARIABLE * max(sub.coef.shape[0], 128)

    def with_xla(sub: pair_steps.Subproblem) -> jax.Array:
        return pair_steps.solve(sub, max_steps, balanced=problem.balanced, serial=tuning.serial, unroll=tuning.unroll)

    if not tuning.pallas:
        return with_xla(sub)
    from . import pair_steps_gpu

    return lax.platform_dependent(
        sub, cuda=lambda sub: pair_steps_gpu.solve(sub, max_steps, balanced=problem.balanced), default=with_xla
    )


def step(gram: Gram, problem: Problem, point: Point, target: jax.Array) -> tuple[Point, jax.Array]:
    shards, whole = problem.shards, _is_whole(gram)
    if whole:
        size = max(1 << (gram.size - 1).bit_length(), gram.tuning.least_working_set)
        ids = jnp.arange(size, dtype=jnp.int32)
    else:
        ids = _choose(gram, problem, point)
    if whole and isinstance(gram, Stored) and shards.axis_name is None:
        block = gram.whole(ids.shape[0])
    else:
        block = gram.block(ids)
    columns = (problem.linear, point.scores, point.coef, problem.lower, problem.upper, gram.diagonal)
    linear, scores, coef, lower, upper, diagonal = (shards.take(column, ids) for column in columns)

    residual = jnp.where(lower < upper, linear - scores, 0)
    up = jnp.max(jnp.where(coef < upper, residual, -jnp.inf))
    down = jnp.max(jnp.where(coef > lower, -residual, -jnp.inf))
    violation = up + down if problem.balanced else jnp.maximum(up, down)
    middle = (up - down) / 2 if problem.balanced else 0
    residual -= middle
    goal = 0.8 * target if whole else jnp.maximum(_REDUCTION * violation, target / 2)
    solved = _solve(pair_steps.Subproblem(block, diagonal, coef, residual, lower, upper, goal), problem)

    change, (kept, rows) = solved - coef, point.work
    free = (solved > lower) & (solved < upper)
    if rows is None:
        new_scores = gram.add_product(point.scores, ids, change)
    else:
        rise, fall = problem.pulls(point.coef, point.scores)
        urgency = jnp.maximum(rise - middle, fall + middle)
        new_scores, rows = cache.add_product(gram, rows, point.scores, ids, change, free, urgency)
    if not whole:
        kept = _keep(ids, free, change != 0)
    travel = point.travel + gram_audit.squared_size(change, shards.take(gram.reach, ids))
    point = Point(shards.put(point.coef, ids, solved), new_scores, Work(kept, rows), travel)
    return point, ~jnp.any(change != 0) | ~(problem.violation(point.coef, point.scores) > target)


def _keep(ids: jax.Array, free: jax.Array, moved: jax.Array) -> jax.Array:
    """The half that stays: free variables first, since those at a bound seldom move again, then the newest."""
    size = ids.shape[0]
    newness = 1 - jnp.arange(size, dtype=jnp.float32) / size
    return loops.take(ids, lax.top_k(newness + free.astype(jnp.float32), size // 2)[1])


def audit(gram: Gram, problem: Problem, point: Point) -> tuple[Point, Audit]:
    return gram_audit.audit(gram, problem, point)
