"""The derivative of the program's solution, by implicit differentiation of its KKT conditions.

Near the solution each variable keeps its state. Those at a bound follow the bound. The free ones move so that the
equalities go on holding, and so that the residual of each stays equal to its group's multiplier.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import derivatives, indexing
from .._backend.lanes import in_any_lane
from .._matrices.expansion import Terms
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from .free_block import Face, solve_free_block
from .problem import Problem


class Solved(NamedTuple):
    """Each has an entry for each variable. The scores include the multipliers."""

    coef: jax.Array
    scores: jax.Array
    free: jax.Array


class Changes(NamedTuple):
    coef: jax.Array
    offset: jax.Array
    spread: Any
    w: jax.Array | None
    # Of coef K coef.
    norm: jax.Array
    objective: jax.Array


def _pins(problem: Problem, solved: Solved, members: jax.Array) -> jax.Array:
    """With no free variable, a multiplier is the midpoint of an interval. The share of the variable at each end."""
    coef, scores, _ = solved
    # A bound may have been rounded since, so the states are read from the signs.
    able = jnp.where(coef == 0, problem.upper > 0, coef < 0), jnp.where(coef == 0, problem.lower < 0, coef > 0)
    residual = problem.residual(coef, scores)
    pulls = jnp.stack(
        [jnp.where(members & own, sign * residual, -jnp.inf) for own, sign in zip(able, (1, -1), strict=True)]
    )
    # The interval of a group that is full has one end.
    ends = (jnp.max(pulls, axis=1) > -jnp.inf).astype(coef.dtype)
    return jnp.zeros_like(coef).at[jnp.argmax(pulls, axis=1)].add(ends / jnp.maximum(ends.sum(), 1))


def _roles(problem: Problem, solved: Solved, pivots: jax.Array, members: jax.Array) -> tuple[jax.Array, jax.Array]:
    """In one group: the variables that set its multiplier, and those that make up for the moves of the bounds."""
    support, own = solved.coef != 0, pivots & members
    shares = jnp.where(jnp.any(own), own.astype(solved.coef.dtype), _pins(problem, solved, members))
    # With none free, the model is smooth only if both pins are copies of one row. Scoring reads the filled copy.
    takers = jnp.where(support | ~jnp.any(support & (shares > 0)), shares, 0)
    return shares, takers / jnp.maximum(jnp.sum(takers), 0.5)


def changes(
    pose: Callable[[Any], tuple[Rows, BaseKernel, Problem]], inputs: Any, tangents: Any, solved: Solved
) -> Changes:
    """How the solution of the program `pose(inputs)` moves along `tangents`."""
    original, kernel, problem = pose(inputs)
    (coef, scores, free), plan, of_rows = solved, problem.plan, problem.plan.of_rows
    support, pivots, careful = coef != 0, problem.pivots(free), kernel.shift_invariant
    roles = [_roles(problem, solved, pivots, members) for members in problem.groups]
    shares, takers = [own for own, _ in roles], sum(own for _, own in roles) if roles else pivots.astype(coef.dtype)
    read = support | (sum(shares) > 0 if roles else pivots)
    used, needed = (indexing.nonzero_lines(of_rows(mask)) for mask in (problem.used, read))

    def with_unknowns_fixed(inputs: Any) -> tuple[Any, Any]:
        original, kernel, problem = pose(inputs)
        X, origin, _ = kernel.screen(
            original, in_any_lane(used), plan.shards, centre=kernel.may_centre(plan.sums_to_zero)
        )
        X, bounds = (
            kernel.differentiable(X),
            jnp.where(support & ~free, jnp.where(coef > 0, problem.upper, problem.lower), 0),
        )
        drift = bounds - lax.stop_gradient(bounds)
        surplus = problem.group_sums(drift)
        if problem.totals:
            surplus -= problem.for_each(jnp.stack(problem.totals) - lax.stop_gradient(jnp.stack(problem.totals)))
        moved, rows = coef + (drift - takers * surplus), original if careful else X
        factors = jnp.stack([of_rows(part) for part in (moved, *shares)], axis=1) if shares else of_rows(moved)
        sums = kernel.expand(Terms(kernel, factors, needed, needed, careful), rows, rows, plan.hardware)
        sums = jnp.repeat(sums, plan.copies, axis=0)
        products, columns = (sums[:, 0], sums[:, 1:]) if shares else (sums.ravel(), None)
        gains, w = problem.gains(coef, 0 * coef), X.combine(of_rows(moved)) if kernel.explicit else None
        return (moved, products, problem.residual(moved, products), gains, w), (columns, X, origin)

    (_, products, *_), (known, push, pull, gain, w_change), (columns, X, origin) = derivatives.jvp_of_varying(
        with_unknowns_fixed, inputs, tangents, has_aux=True
    )
    gram = kernel.gram(X, plan.shards, plan.hardware, original=original if careful else None)
    # A block of variables would compute the same kernel values for each of their columns.
    gram = gram.stored() if plan.per_row > 1 and gram.size <= plan.hardware.whole_problem else gram
    rest = solve_free_block(Face(problem, plan.of_variables(gram), free & ~pivots, pivots, columns), pull)

    pull = pull if problem.ridge is None else pull - problem.ridge * rest
    multipliers = [jnp.sum(own * pull - columns[:, group] * rest) for group, own in enumerate(shares)]
    offset_change, spread_change = problem.split(
        jnp.stack(multipliers) if problem.totals else sum(multipliers, jnp.zeros((), coef.dtype))
    )
    if kernel.explicit:
        w_change += X.combine(of_rows(rest))
        if origin is not None:
            offset_change -= jnp.sum(w_change * origin)
    kernel_part = jnp.sum(coef * push - known * products)
    objective_change = jnp.sum(gain + known * problem.residual(coef, scores)) - kernel_part / 2
    norm_change = kernel_part + 2 * jnp.sum((known + rest) * products)
    # Each total is worth its multiplier, which `scores` hold and `products` do not.
    objective_change += jnp.sum(known * jnp.where(read, scores - products, 0)) if problem.totals else 0
    return Changes(known + rest, offset_change, spread_change, w_change, norm_change, objective_change)
