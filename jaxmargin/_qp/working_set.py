"""Decomposition: solve for a few hundred variables at a time, then update every score.

Half of a working set is new, the worst violators in each direction. The other half stays from the last
round, which stops pairs of rounds from undoing each other. A small problem is one working set.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import fusing, indexing
from .._matrices import cache
from .._matrices.gram import Gram
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import feature_methods, gram_audit, gram_methods, pair_steps, row_steps
from .conditions import Strain
from .method import Audit, FitPlan, Point, Step, is_behind
from .problem import Problem
from .program import products

NAME = "working_set"
AUDIT_PERIOD = 4
ON_GRAM = True

# A round cuts its own violation to this share: more would be undone by the variables left outside.
_REDUCTION = 0.1
_PAIR_STEPS_PER_VARIABLE = 16
# Cached rows go on alone while they have this share of the violation. Under a half, they might find nothing to do.
_CACHED_SHARE = 0.7
_STORED_ROWS = 4160


class Work(NamedTuple):
    kept: jax.Array
    rows: cache.RowCache | None
    # The residual that the last round was measured from.
    middle: jax.Array
    # Counted only by a fit that can hand over.
    rounds: jax.Array | None
    # Where a round may leave out the rows that are not cached: the violation that the others need, for the next to.
    enough_cached: jax.Array | None


def aim(kernel: BaseKernel, plan: FitPlan, tol: jax.Array) -> Any:
    return jnp.clip(1e-5 / tol, 0.01, 0.25) if kernel.explicit else 0.9


def least_memory(X: Rows, kernel: BaseKernel, plan: FitPlan) -> tuple[int, str]:
    return 0, "nothing"


def lane_entries(X: Rows, plan: FitPlan) -> int:
    rows, hardware = X.shape[0], plan.hardware
    return 3 * min(2 * rows, hardware.working_set(*X.shape)) ** 2 + 2 * min(rows, hardware.tile_rows) * rows


def lockstep(X: Rows, plan: FitPlan, own_rows: bool) -> int:
    # Only a linear fit hands over, and its rounds end in a product with X.
    return feature_methods.lockstep(X, plan, own_rows) if plan.hands_over and not stores_gram(X, plan, 1) else 1


def stores_gram(X: Rows, plan: FitPlan, lanes: int) -> bool:
    small = X.shape[0] * plan.shards.count <= plan.hardware.whole_problem
    # With few long rows, the blocks of the rounds would cost more than the whole matrix.
    wide = X.dense and X.shape[0] <= min(X.shape[1], _STORED_ROWS)
    shared = plan.hardware.repays_storing(lanes) and not plan.hands_over
    many_columns = plan.per_row > 1 and X.shape[0] <= 2 * _STORED_ROWS
    return small or ((wide or shared or many_columns or plan.needs_most_values) and plan.gram_bytes(X) <= plan.memory)


def default_max_steps(rows: int) -> int:
    return 2000 + 2 * rows


def _is_whole(gram: Gram) -> bool:
    return gram.size <= gram.hardware.whole_problem


def start(gram: Gram, problem: Problem, init: jax.Array | None) -> Point:
    inner = gram.of_rows
    memory, unwritten = problem.plan.memory, problem.plan.staged
    slots = 0 if _is_whole(inner) or inner is not gram else cache.slots_for(gram.distinct, memory, unwritten=unwritten)
    kept = jnp.full(inner.working_set // 2, inner.size, jnp.int32)
    rows = cache.empty(gram.distinct, slots, unwritten=unwritten) if slots else None
    rounds = jnp.int32(0) if problem.plan.hands_over else None
    passes_over = slots and gram.distinct.has_dear_rows_here
    work = Work(
        kept,
        rows,
        problem.zero_multipliers(),
        rounds,
        jnp.full((), jnp.inf, gram.diagonal.dtype) if passes_over else None,
    )
    return gram_methods.first_point(gram, problem, init, work)


def _passed_over(gram: Gram, problem: Problem, point: Point) -> tuple[jax.Array, jax.Array]:
    """The variables that this round should do without, and the `middle` of the others.

    On long rows, one that is not cached costs a whole tile. So those wait until they violate much more than the
    others, and then come together. That also spares many that would have left the support again.
    """
    coef, scores, work, _ = point
    cached = jnp.repeat(cache.holds(gram.distinct, work.rows), gram.size // gram.distinct.size)
    own = problem.strain_among(cached, coef, scores)
    alone = own.violation > work.enough_cached
    return ~cached & alone, jnp.where(alone, own.middle, work.middle)


def _choose(gram: Gram, problem: Problem, point: Point) -> jax.Array:
    shards, kept, middle = problem.shards, point.work.kept, point.work.middle
    taken = shards.put(jnp.zeros(gram.diagonal.shape, jnp.int32), kept, kept + 1) > 0
    if point.work.enough_cached is not None:
        waiting, middle = _passed_over(gram, problem, point)
        taken, kept = taken | waiting, jnp.where(indexing.take(waiting, kept), gram.size, kept)
    pulls = problem.urgencies(point.coef, point.scores, middle)
    # Ranking is done in float32, which tells float64 values apart only near zero.
    pulls = [
        jnp.where((pull > -jnp.inf) & ~taken, jnp.maximum(pull, -1e38), -jnp.inf).astype(jnp.float32) for pull in pulls
    ]
    new = [shards.top(pull, len(kept) // len(pulls)) for pull in fusing.once(pulls)]
    if problem.bias:
        # A free variable may be among the worst in both directions.
        new = fusing.once(new)
        new[1] = jnp.where(fusing.maxima(new[0][:, None] == new[1][None, :])[0], gram.size, new[1])
    # Alternating signs keep the partial sums of the score update, and so its rounding error, small.
    return jnp.concatenate([jnp.stack(new, axis=1).ravel(), kept])


def solve_block(sub: pair_steps.Subproblem, plan: FitPlan) -> jax.Array:
    hardware, max_steps = plan.hardware, _PAIR_STEPS_PER_VARIABLE * max(sub.coef.shape[0], 128)
    groups = max(plan.formulation.totals, plan.bias)
    if plan.per_row > 1:
        return row_steps.solve(sub, hardware)

    def with_pallas(sub: pair_steps.Subproblem) -> jax.Array:
        from . import pair_steps_gpu

        return pair_steps_gpu.solve(sub, max_steps, groups=groups)

    def with_xla(sub: pair_steps.Subproblem) -> jax.Array:
        return pair_steps.solve(sub, max_steps, groups, hardware)

    # No card has checked the kernel's answers for two totals.
    return with_xla(sub) if groups == 2 else hardware.as_kernel(with_pallas, with_xla, sub)


def _round(variables: Gram, problem: Problem, point: Point, target: jax.Array) -> tuple[Any, ...]:
    """The rows of a working set, their new coef and its change, which are free, their reach and their strain."""
    gram = variables.of_rows
    if whole := _is_whole(gram):
        size = max(1 << (gram.size - 1).bit_length(), gram.hardware.least_working_set)
        ids, block = jnp.arange(size, dtype=jnp.int32), gram.whole(size)
    else:
        ids = _choose(gram, problem, point)
        block = (
            gram.block(ids)
            if point.work.rows is None
            else cache.block(gram.distinct, point.work.rows, gram.distinct_ids(ids))
        )
    part, (scores, coef, diagonal, reach) = problem.restricted(
        ids, point.scores, point.coef, variables.diagonal, variables.rounding.reach
    )
    if part.ridge is not None:
        block, diagonal = block + jnp.diag(part.ridge), diagonal + part.ridge
    strain = part.strain(coef, scores)
    residual = jnp.where(part.used, part.residual(coef, scores), 0) - part.for_each(strain.middle)
    target *= problem.unit(point.work.middle, strain.violation)
    goal = 0.8 * target if whole else jnp.maximum(_REDUCTION * strain.violation, target / 2)
    sub = pair_steps.Subproblem(block, diagonal, coef, residual, part.lower, part.upper, goal)
    solved = part.tidied(solve_block(sub, problem.plan))

    change, free = fusing.once((solved - coef, part.free_rows(solved).astype(jnp.float32)))
    return ids, solved, change, free, reach, strain


def step(variables: Gram, problem: Problem, point: Point, target: jax.Array) -> Step:
    gram, shards, by_row = variables.of_rows, problem.shards, problem.by_row
    ids, solved, change, free, reach, strain = problem.plan.in_turn(_round)(variables, problem, point, target)
    coef = shards.put(by_row(point.coef), ids, by_row(solved)).ravel()
    kept, rows, _, rounds, enough_cached = point.work
    if rows is None:
        scores = gram.add_product(by_row(point.scores), ids, by_row(change)).ravel()
    else:
        urgency = jnp.where(coef == point.coef, -problem.slack(coef, point.scores, strain), -jnp.inf)
        add = functools.partial(cache.add_product, gram.distinct, rows)
        scores, rows = gram.on_distinct_rows(add, point.scores, ids, change, free > 0, urgency)
    moves, travel = fusing.tallies(change != 0, products(change, reach) ** 2)
    strain = problem.strain(coef, scores)
    idle = moves == 0
    stuck = idle
    if enough_cached is not None:
        # An idle round may have left rows out, so the next takes them all.
        stuck = idle & (enough_cached == jnp.inf)
        enough_cached = jnp.where(idle, jnp.inf, _CACHED_SHARE * strain.violation)
    kept, rounds = kept if _is_whole(gram) else _keep(ids, free), None if rounds is None else rounds + 1
    work = Work(kept, rows, strain.middle, rounds, enough_cached)
    point, violation = Point(coef, scores, work, point.travel + travel), problem.violation(strain)
    arrived = stuck | ~(violation > target)
    return point, violation, arrived if rounds is None else arrived | _is_hopeless(problem, point, strain, target)


def _is_hopeless(problem: Problem, point: Point, strain: Strain, target: jax.Array) -> jax.Array:
    """Whether the rounds that are left cannot take in the rows that wait, or close the violation at its rate so far."""
    spent = point.work.rounds.astype(target.dtype) / problem.max_steps.astype(target.dtype)
    pull = jnp.max(jnp.stack(problem.urgencies(point.coef, point.scores, strain.middle)), axis=0)
    needed = 3 * problem.shards.sum(pull > problem.tol) // len(point.work.kept)
    crowded = (spent > 1 / 8) & (point.work.rounds + needed > problem.max_steps)
    return crowded | ((spent > 0.4) & is_behind(strain.violation, target, spent))


def _keep(ids: jax.Array, free: jax.Array) -> jax.Array:
    """The half that stays: free variables first, since those at a bound seldom move again, then the newest."""
    return indexing.take(ids, lax.top_k(free, len(ids) // 2)[1])


def audit(gram: Gram, problem: Problem, point: Point) -> tuple[Point, Audit]:
    if point.work.rows is None or gram.distinct is not gram:
        return gram_methods.audit(gram, problem, point)
    return gram_audit.audit(gram, problem, point, functools.partial(cache.part, gram, point.work.rows))


space, weight_vector = gram_methods.space, gram_methods.weight_vector
needs, skips_padding = gram_methods.needs, gram_methods.skips_padding
