"""The derivative of the program's solution, by implicit differentiation of its KKT conditions.

Near the solution each variable keeps its state. Those at a bound follow the bound. The free ones move so that the
equalities go on holding, and so that the residual of each stays equal to its group's multiplier.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from .._backend import indexing
from .._backend.lanes import in_any_lane
from .._matrices.columns import InColumns
from .._matrices.expansion import Terms
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from .free_block import Face, solve_free_block
from .problem import Problem


class Solved(NamedTuple):
    """Each has an entry for each variable. The scores include the offset."""

    coef: jax.Array
    scores: jax.Array
    free: jax.Array


class Changes(NamedTuple):
    coef: jax.Array
    offset: jax.Array
    w: jax.Array | None
    # Of coef K coef.
    norm: jax.Array
    objective: jax.Array


def _offset_pins(problem: Problem, solved: Solved) -> jax.Array:
    """With no free variable, the offset is the midpoint of an interval. The share of the variable at each end of it."""
    coef, scores, _ = solved
    # A bound may have been rounded since, so the states are read from the signs.
    able = jnp.where(coef == 0, problem.upper > 0, coef < 0), jnp.where(coef == 0, problem.lower < 0, coef > 0)
    residual = problem.residual(coef, scores)
    ends = [
        jnp.argmax(jnp.where(members, sign * residual, -jnp.inf)) for members, sign in zip(able, (1, -1), strict=True)
    ]
    return jnp.where(problem.used, jnp.zeros_like(coef).at[jnp.stack(ends)].add(0.5), 0)


def changes(
    pose: Callable[[Any], tuple[Rows, BaseKernel, Problem]], inputs: Any, tangents: Any, solved: Solved
) -> Changes:
    """How the solution of the program `pose(inputs)` moves along `tangents`."""
    original, kernel, problem = pose(inputs)
    (coef, scores, free), plan, by_row = solved, problem.plan, problem.by_row
    support, pivots, careful = coef != 0, problem.pivots(free), kernel.shift_invariant
    # The variables that set the offset, and those that make up for the moves of the bounds.
    shares = takers = pivots.astype(coef.dtype)
    if plan.bias:
        shares = jnp.where(jnp.any(free), shares, _offset_pins(problem, solved))
        # With none free, the model is smooth only if both pins are copies of one row. Scoring reads the filled copy.
        takers = jnp.where(support | ~jnp.any(support & (shares > 0)), shares, 0)
        takers /= jnp.maximum(jnp.sum(takers), 0.5)
    used, needed = (indexing.nonzero_lines(by_row(mask)) for mask in (problem.used, support | (shares > 0)))

    def with_unknowns_fixed(inputs: Any) -> tuple[Any, Any]:
        original, kernel, problem = pose(inputs)
        X, origin, _ = kernel.screen(original, in_any_lane(used), plan.shards, centre=kernel.may_centre(plan.bias))
        X, bounds = (
            kernel.differentiable(X),
            jnp.where(support & ~free, jnp.where(coef > 0, problem.upper, problem.lower), 0),
        )
        drift = bounds - lax.stop_gradient(bounds)
        moved = coef + (drift - takers * problem.group_sums(drift))
        rows, factors = original if careful else X, jnp.stack([moved, shares], axis=1) if plan.bias else by_row(moved)
        sums = kernel.expand(Terms(kernel, factors, needed, needed, careful), rows, rows, plan.hardware)
        products, column = (sums[:, 0], sums[:, 1]) if plan.bias else (sums.ravel(), None)
        gains, w = problem.gains(coef, 0 * coef), X.combine(by_row(moved)) if kernel.explicit else None
        return (moved, products, problem.residual(moved, products), gains, w), (column, X, origin)

    (_, products, *_), (known, push, pull, gain, w_change), (column, X, origin) = _jvp(
        with_unknowns_fixed, inputs, tangents
    )
    gram = kernel.gram(X, plan.shards, plan.hardware, original=original if careful else None)
    # A block of variables would compute the same kernel values for each of their columns.
    gram = gram.stored() if plan.per_row > 1 and gram.size <= plan.hardware.whole_problem else gram
    rest = solve_free_block(Face(problem, InColumns.of(gram, plan.per_row), free & ~pivots, pivots, column), pull)

    offset_change = jnp.zeros((), coef.dtype)
    if plan.bias:
        offset_change = jnp.sum(
            shares * (pull if problem.ridge is None else pull - problem.ridge * rest) - column * rest
        )
    if kernel.explicit:
        w_change += X.combine(by_row(rest))
        if origin is not None:
            offset_change -= jnp.sum(w_change * origin)
    kernel_part = jnp.sum(coef * push - known * products)
    objective_change = jnp.sum(gain + known * problem.residual(coef, scores)) - kernel_part / 2
    norm_change = kernel_part + 2 * jnp.sum((known + rest) * products)
    return Changes(known + rest, offset_change, w_change, norm_change, objective_change)


def _jvp(function: Any, inputs: Any, tangents: Any) -> Any:
    """`jax.jvp` with aux, along only the inputs that vary: a zero tangent of X would cost as much as any."""
    leaves, structure = jax.tree.flatten(inputs)
    varying = {k: leaf for k, leaf in enumerate(jax.tree.leaves(tangents)) if not isinstance(leaf, SymbolicZero)}

    def of_varying(values: dict[int, jax.Array]) -> Any:
        return function(jax.tree.unflatten(structure, [values.get(k, leaf) for k, leaf in enumerate(leaves)]))

    return jax.jvp(of_varying, ({k: leaves[k] for k in varying},), (varying,), has_aux=True)
