"""The linear kernel, by a semismooth Newton method on an augmented Lagrangian.

It works on (w, b), where b has a multiplier for each equality.
Around an anchor, coef is `clip(anchor + penalty * residual)`; Newton steps with an exact line search
make that consistent with w, then the anchor moves and the penalty grows. The Newton matrix needs
only the rows whose coef is off its bounds, and the clip leaves the others exactly at theirs. A step costs
O(rows × features), and the number of steps hardly depends on C or on the scale of the features.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from .._backend import cholesky, fusing, indexing, loops
from .._backend.numerics import epsilon, matmul, tiny
from .._backend.shards import UNSHARDED
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import feature_methods
from .feature_methods import Design, implied_w, is_consistent, scores_of
from .method import FitPlan, Point, Step
from .problem import Problem
from .projections import rising_root

NAME = "newton"
AUDIT_PERIOD = 8
ON_GRAM = False

# The first penalty, over the mean squared norm of a row.
_START = 100
_SMOOTH = 30
# The anchor moves once what is left of its problem is this share of the move.
_INEXACTNESS = 0.1
# The penalty grows if that took fewer than _EASY steps. Rounding has won if it takes _HOPELESS.
_GROWTH = 4.0
_EASY = 6
_HOPELESS = 400


class Work(NamedTuple):
    w: jax.Array
    b: jax.Array
    # Kept up to date by itself: near zero it holds digits that `linear - scores - b` would lose.
    residual: jax.Array
    anchor: jax.Array
    penalty: jax.Array
    # Newton steps since the anchor last moved.
    effort: jax.Array


def needs(kernel: BaseKernel, plan: FitPlan) -> str | None:
    return None if kernel.explicit else "the linear kernel"


def aim(kernel: BaseKernel, plan: FitPlan, tol: jax.Array) -> float:
    return 0.1


def least_memory(X: Rows, kernel: BaseKernel, plan: FitPlan) -> tuple[int, str]:
    size = X.shape[1] * plan.per_row
    return 3 * size**2 * X.dtype.itemsize, f"matrices of {size:,} weights squared"


def lane_entries(X: Rows, plan: FitPlan) -> int:
    size = X.shape[1] * plan.per_row
    return 4 * size * (size + min(X.shape[0], plan.hardware.newton_tile(X.shape[0], size)))


def default_max_steps(rows: int) -> int:
    return 2000


def start(design: Design, problem: Problem, init: jax.Array | None) -> Point:
    shards, (coef, scores, w) = problem.shards, feature_methods.first_model(design, problem, init)
    b = problem.offset(coef, scores, problem.strain(coef, scores))
    count, view = shards.sum(problem.used).astype(coef.dtype), problem.primal_view(scores, scores)[0]
    # The first step should take a cheap row to its bound, although its variables share their pull.
    costs = jnp.repeat(view.upper - view.lower, problem.plan.per_row) * min(problem.plan.per_row**2, 4)
    mean_norm, mean_cost = shards.sums(jnp.where(problem.used, design.diagonal, 0) / count, costs / count)
    penalty = jnp.minimum(mean_cost, _START / jnp.where(mean_norm > 0, mean_norm, 1))
    if problem.ridge is not None:
        # The loss is smooth already. Unless it is very stiff, it needs no anchor.
        stiffness = shards.sum(jnp.where(problem.used, 1 / problem.ridge, 0) / count)
        penalty = jnp.where(stiffness < _SMOOTH * penalty, stiffness / epsilon(w), penalty)
    return Point(coef, scores, Work(w, b, problem.linear - scores - problem.for_each(b), coef, penalty, jnp.int32(0)))


def _second_moments(design: Design, problem: Problem, free: jax.Array, damping: Any) -> jax.Array:
    """The derivative of Xᵀcoef in -w, per unit of penalty. The rows end in a feature for each group, 1 on its own."""
    (rows, width), per_row, free = design.X.shape, problem.plan.per_row, problem.by_row(free)
    size = min(rows, problem.plan.hardware.newton_tile(rows, width * per_row))
    ids, count = problem.plan.hardware.compact(free if per_row == 1 else free.sum(axis=1) > 1, size)

    def add(index: jax.Array, total: jax.Array) -> jax.Array:
        members = indexing.tile(ids, index, size)
        Z = design.X.block(members)
        if per_row > 1:
            return total + _moments_within_rows(Z, indexing.take(free, members).astype(Z.dtype))
        if problem.bias:
            own = [UNSHARDED.take(group, members) for group in problem.groups] if problem.totals else [members < rows]
            Z = jnp.concatenate([Z, jnp.stack(own, axis=1).astype(Z.dtype)], axis=1)
        if problem.ridge is not None:
            Z *= jnp.sqrt(indexing.take(damping, members))[:, None]
        return total + matmul(Z.T, Z)

    zeros = jnp.zeros((width * per_row + len(problem.groups),) * 2, design.diagonal.dtype)
    return problem.shards.combine(loops.fori_loop(indexing.tiles_in(count, size), add, zeros))


def _moments_within_rows(Z: jax.Array, free: jax.Array) -> jax.Array:
    """Σ P ⊗ zzᵀ, where P takes the mean out of the `free` variables of the row z."""
    spread = (free[:, :, None] * Z[:, None, :]).reshape(len(Z), -1)
    lines = jnp.arange(spread.shape[1]) // Z.shape[1]
    apart = jnp.where(lines[:, None] == lines[None, :], jnp.tile(matmul(spread.T, Z), (1, free.shape[1])), 0)
    return apart - matmul(spread.T, spread / jnp.maximum(free.sum(axis=1, keepdims=True), 1))


def _solve_definite(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Cholesky on unit diagonal, which makes it blind to the scale of each feature."""
    scale = jax.lax.rsqrt(jnp.diagonal(matrix))
    factor = cholesky.ridged(matrix * scale[:, None] * scale[None, :], epsilon(matrix))
    return scale * cho_solve((factor, True), scale * vector)


def _direction(
    design: Design,
    problem: Problem,
    free: jax.Array,
    damping: Any,
    regulariser: jax.Array,
    penalty: jax.Array,
    gradient: jax.Array,
) -> jax.Array:
    return -_solve_definite(jnp.diag(regulariser) + penalty * _second_moments(design, problem, free, damping), gradient)


def step(design: Design, problem: Problem, point: Point, target: jax.Array) -> Step:
    shards, (w, b, residual, anchor, penalty, effort) = problem.shards, point.work
    damping = 1 if problem.ridge is None else 1 / (1 + penalty * problem.ridge)
    wish = damping * (anchor + penalty * residual)
    coef = problem.confined(wish)
    wish, coef, free = fusing.once((wish, coef, problem.free(coef)))

    gradient = (w - implied_w(design, problem, coef)).ravel()
    groups, weights = problem.groups, len(gradient)
    mass, *sums = shards.sums(jnp.abs(coef), *problem.within(coef), *problem.within(free.astype(coef.dtype)))
    imbalances, loose = jnp.asarray(sums, coef.dtype).reshape(2, -1)
    imbalances -= jnp.stack(problem.totals) if problem.totals else 0
    tol = problem.aim * problem.tolerance(coef, point.scores) / 10
    settled = is_consistent(problem, mass, imbalances, jnp.sum(gradient**2), tol)
    regulariser = jnp.ones_like(gradient)
    if problem.bias:
        gradient = jnp.append(gradient, -imbalances)
        # With no free row the bias has no curvature; the line search then finds how far to go.
        regulariser = jnp.append(regulariser, jnp.where(loose > 0, 0, penalty if problem.ridge is None else 1))
    inputs = free & (target < jnp.inf), damping, regulariser, penalty, gradient
    direction = problem.plan.in_turn(_direction)(design, problem, *inputs)
    dw, db = direction[:weights].reshape(w.shape), direction[weights:].reshape(b.shape) if groups else jnp.zeros_like(b)
    change = jnp.where(problem.used, scores_of(design, dw) + problem.for_each(db), 0)

    descent, stiffness = fusing.tallies(-gradient * direction, jnp.pad((dw * dw).ravel(), (0, len(groups))))

    def slope(length: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        trial = problem.confined(wish - length * penalty * damping * change)
        bend, pull = shards.sums(damping * problem.confined_change(trial, change) ** 2, change * (coef - trial))
        return length * stiffness - descent + pull, stiffness + penalty * bend, 1e-3 * descent

    one = jnp.ones_like(penalty)
    length = rising_root(slope, one, 0 * one, jnp.inf * one, problem.plan.hardware.unroll)
    w, b, residual = w + length * dw, b + length * db, residual - length * change
    moved = problem.confined(damping * (anchor + penalty * residual))
    residual = problem.recentred(moved, residual)
    residual, moved, scores = fusing.once((residual, moved, problem.linear - residual - problem.for_each(b)))

    # If no row changed its state, the function was quadratic along the step, which therefore solved it.
    decrease = jnp.maximum(length, 1) * descent
    switched = (problem.free(moved) != free) | (~free & (moved != coef))
    switches, mass, distance = shards.sums(switched.astype(coef.dtype), jnp.abs(moved), (moved - anchor) ** 2)
    exact = ((switches == 0) & (jnp.abs(length - 1) < 0.01)) | ~(decrease > 100 * epsilon(w) ** 2 * mass)
    violation = problem.violation(problem.strain(moved, scores))
    close = ~(violation > target)
    enough = decrease * penalty <= _INEXACTNESS * distance
    onward = ~close & (exact | enough)
    anchor = jnp.where(onward, moved, anchor)
    penalty = jnp.where(onward & (effort < _EASY), jnp.minimum(_GROWTH * penalty, tiny(w) ** -0.4), penalty)
    work = Work(w, b, residual, anchor, penalty, jnp.where(onward, 0, effort + 1))
    return Point(moved, scores, work), violation, (close & (exact | settled)) | (effort >= _HOPELESS)


space, audit, weight_vector = feature_methods.space, feature_methods.audit, feature_methods.weight_vector
lockstep = feature_methods.lockstep
stores_gram, skips_padding = feature_methods.stores_gram, feature_methods.skips_padding
