"""What the methods that keep their own w have in common. They need the linear kernel."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from .._backend.numerics import epsilon
from .._matrices.kernels import BaseKernel
from .._matrices.repeated import RepeatedRows
from .._matrices.rows import Rows
from .method import Audit, FitPlan, Point
from .problem import Problem


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Design:
    """The rows, with the sizes that rounding errors are measured against."""

    X: Rows
    diagonal: jax.Array
    magnitudes: jax.Array


def resolution(dtype: jnp.dtype) -> float:
    """The margin, as a share of the radius, under which this method cannot tell two hulls apart."""
    return float(jnp.finfo(dtype).eps) ** (2 / 3)


def lockstep(X: Rows, plan: FitPlan, own_rows: bool) -> int:
    """Lanes on the same long matrix read it once for all of them, in a matrix product."""
    shared = X.dense and not own_rows and plan.per_row == 1
    return 16 if shared and X.shape[0] * X.shape[1] >= 2**20 else 1


def stores_gram(X: Rows, plan: FitPlan, lanes: int) -> bool:
    return False


def skips_padding(X: Rows, kernel: BaseKernel, plan: FitPlan, lanes: int) -> bool:
    return False


def space(X: Rows, kernel: BaseKernel, used: jax.Array, plan: FitPlan, lanes: int, original: object) -> Design:
    diagonal = jnp.repeat(X.squared_norms(), plan.per_row * plan.copies)
    return Design(RepeatedRows.of(X, plan.copies), diagonal, plan.shards.highest(X.column_magnitudes()))


def weight_vector(X: Rows, problem: Problem, point: Point) -> jax.Array:
    return point.work.w.T


def implied_w(design: Design, problem: Problem, coef: jax.Array) -> jax.Array:
    """With several variables in a row, it has a line for each."""
    return problem.shards.combine(design.X.combine(problem.by_row(coef))).T


def scores_of(design: Design, w: jax.Array) -> jax.Array:
    return design.X.times(w.T).ravel()


def first_model(design: Design, problem: Problem, init: jax.Array | None) -> tuple[jax.Array, jax.Array, jax.Array]:
    """coef, the scores and w, at `init` or at zero."""
    if init is None:
        zeros = jnp.zeros_like(problem.linear)
        return zeros, zeros, jnp.zeros(problem.plan.variables(design.X.shape[1])[::-1], zeros.dtype)
    w = implied_w(design, problem, init)
    return init, scores_of(design, w), w


def is_consistent(problem: Problem, mass: jax.Array, imbalances: jax.Array, mismatch: jax.Array, tol: jax.Array) -> Any:
    """Whether w is Xᵀcoef but for a squared `mismatch`, and coef has its totals, well within `tol` of Σ |coef|."""
    balanced = (
        not problem.bias or jnp.sum(jnp.abs(imbalances)) <= (jnp.minimum(tol, problem.tol) / 100 + epsilon(mass)) * mass
    )
    return balanced & (mismatch <= tol / 10 * mass)


def audit(design: Design, problem: Problem, point: Point) -> tuple[Point, Audit]:
    shards, coef, w = problem.shards, point.coef, point.work.w
    mass, imbalances = totals = shards.sum(jnp.abs(coef)), problem.imbalances(coef)
    if problem.hard:
        imbalance = jnp.sum(imbalances)
        # Equal weight on both classes, as the distance between their hulls needs.
        coef = jnp.where(jnp.abs(imbalance) < mass, coef * mass / (mass + jnp.sign(coef) * imbalance), 0)
        mass = shards.sum(jnp.abs(coef))
    implied = implied_w(design, problem, coef)
    primal_norm, dual_norm = jnp.sum(w * w), jnp.sum(implied * implied)
    # A feature that the dtype cannot resolve looks useless, and its share of Xᵀcoef is all rounding.
    rounding = shards.sum(jnp.where(coef != 0, epsilon(w) * coef * jnp.sqrt(design.diagonal), 0) ** 2) / 4
    scores, lines = scores_of(design, w), w.reshape(problem.plan.per_row, -1)
    consistent = is_consistent(
        problem, *totals, jnp.sum((w - implied) ** 2) + rounding, problem.tolerance(coef, scores)
    )
    by_feature, norms = (jnp.linalg.norm(part, axis=1)[None] for part in (design.magnitudes[None] * lines, lines))
    terms = jnp.minimum(by_feature, jnp.sqrt(design.diagonal).reshape(-1, len(lines)) * norms).ravel()
    errors = epsilon(w) * (problem.sizes + terms + jnp.abs(scores))

    unbounded = jnp.bool(False)
    if problem.hard or problem.rescaled:
        # Each feature is also held to its own scale, since separability does not depend on units.
        reach, radius = (resolution(w.dtype) * mass, jnp.sqrt(shards.max(jnp.where(problem.used, design.diagonal, 0))))
        unbounded = (mass > 0) & (jnp.sqrt(dual_norm) <= reach * radius / 2)
        unbounded &= jnp.all(jnp.abs(implied).reshape(lines.shape) <= reach * design.magnitudes[None])
        unbounded &= problem.hard or is_consistent(problem, *totals, 0 * mass, problem.tol)
    verdict = Audit(primal_norm, dual_norm, errors, problem.used, consistent, jnp.bool(True), unbounded)
    return Point(coef, scores, point.work), verdict
