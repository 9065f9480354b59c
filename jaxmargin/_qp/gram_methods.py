"""What the methods that work on the Gram matrix have in common."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from .._backend import fusing
from .._matrices.gram import Gram, live_tile
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import gram_audit
from .method import Audit, FitPlan, Point
from .problem import Problem
from .program import products


def needs(kernel: BaseKernel, plan: FitPlan) -> None:
    return None


def skips_padding(X: Rows, kernel: BaseKernel, plan: FitPlan, lanes: int) -> bool:
    in_tiles = plan.staged and plan.hardware.visits_rows and X.dense and kernel.takes_features and not kernel.explicit
    return in_tiles and not plan.method.stores_gram(X, plan, lanes)


def space(X: Rows, kernel: BaseKernel, used: jax.Array, plan: FitPlan, lanes: int, original: Any) -> Gram:
    gram, rows = kernel.gram(X, plan.shards, plan.hardware, original), X.shape[0]
    if skips_padding(X, kernel, plan, lanes) and rows % live_tile(rows) == 0:
        last = plan.shards.max(jnp.where(used, jnp.arange(rows, dtype=jnp.int32), 0))
        gram = dataclasses.replace(gram, live_tiles=last // live_tile(rows) + 1)
    return plan.of_variables(gram.stored() if plan.method.stores_gram(X, plan, lanes) else gram)


def first_point(gram: Gram, problem: Problem, init: jax.Array | None, work: object) -> Point:
    zeros = jnp.zeros_like(problem.linear)
    if (init := problem.filled(init, lambda factors: gram.add_full_product(zeros, factors))) is None:
        return Point(zeros, zeros, work, jnp.zeros((), zeros.dtype))
    (travel,) = gram.shards.combine(fusing.tallies(products(init, gram.rounding.reach) ** 2))
    return Point(init, gram.add_full_product(zeros, init), work, travel)


def audit(gram: Gram, problem: Problem, point: Point) -> tuple[Point, Audit]:
    return problem.plan.in_turn(gram_audit.audit)(gram, problem, point)


def weight_vector(X: Rows, problem: Problem, point: Point) -> jax.Array:
    combine = problem.plan.in_turn(lambda X, coef: X.exact_combine(coef, problem.plan.hardware))
    return problem.shards.combine(combine(X, problem.plan.of_rows(point.coef)))
