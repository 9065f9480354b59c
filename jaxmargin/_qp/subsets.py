"""Many small programs on subsets of the rows of one stored Gram matrix, in float64.

Each gets one run of pair steps and one audit, with a generous bound on rounding. That certifies nearly all of them, at
a few microseconds each. The others are left to the driver.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend import lanes
from .._backend.numerics import epsilon
from .._matrices.gram import Gram
from . import working_set
from .certificate import certifies, certify
from .method import Audit, Point
from .pair_steps import Subproblem
from .problem import Problem


class Found(NamedTuple):
    coef: jax.Array
    offset: jax.Array
    norm: jax.Array
    gap: jax.Array
    certified: jax.Array


def solve(gram: Gram, definite: Any, ids: jax.Array, problems: Problem, init: jax.Array) -> Found:
    """`ids`, `init` and the arrays of `problems` are lists of lanes. A subset's size is a power of two."""

    each = functools.partial(lanes.each, at_once=len(ids))

    def scores_of(block: jax.Array, coef: jax.Array) -> jax.Array:
        return jnp.sum(block * coef[:, None], axis=0)

    def pose(ids: jax.Array, problem: Problem, init: jax.Array) -> Subproblem:
        block, coef = gram.block(ids), problem.feasible(init)
        residual, target = problem.linear - scores_of(block, coef), problem.aim * problem.tol / 2
        return Subproblem(
            block, gram.shards.take(gram.diagonal, ids), coef, residual, problem.lower, problem.upper, target
        )

    def audit(ids: jax.Array, problem: Problem, block: jax.Array, coef: jax.Array) -> Found:
        envelope, reach = (gram.shards.take(part, ids) for part in (gram.rounding.envelope, gram.rounding.reach))
        coef = problem.at_vertex(coef, jnp.max(reach) ** 2)[0]
        scores = scores_of(block, coef)
        mass, norm = jnp.sum(jnp.abs(coef) * reach), jnp.sum(coef * scores)
        errors = epsilon(coef) * (2 + (2 * envelope + len(ids) * reach) * mass)
        verdict = Audit(norm, norm, errors, problem.used, jnp.bool(True), definite & (norm >= 0), jnp.bool(False))
        certificate = certify(problem, Point(coef, scores, None), verdict)
        stationary, closed = certifies(problem, certificate)
        return Found(coef, certificate.offset, norm, certificate.gap, stationary & (closed | ~definite))

    subs, plan = each(pose, ids, problems, init), problems.plan
    solved = each(lambda sub: working_set.solve_block(sub, plan), subs, at_once=plan.hardware.side_by_side(len(ids)))
    return each(audit, ids, problems, subs.block, solved)
