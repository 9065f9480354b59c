"""What the methods that work on the Gram matrix have in common."""

from typing import Any

import jax
import jax.numpy as jnp

from .._matrices.gram import Gram
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from .gram_audit import audit as audit
from .gram_audit import squared_size as squared_size
from .problem import FitPlan, Point, Problem


def space(X: Rows, kernel: BaseKernel, plan: FitPlan, lanes: int, original: Any) -> Gram:
    gram = kernel.gram(X, plan.shards, plan.hardware, original)
    return gram.stored() if plan.method.stores_gram(X, plan, lanes) else gram


def first_point(gram: Gram, problem: Problem, init: jax.Array | None, work: object) -> Point:
    zeros = jnp.zeros_like(problem.linear)
    if init is None:
        return Point(zeros, zeros, work, jnp.zeros((), zeros.dtype))
    return Point(
        init, gram.add_full_product(zeros, init), work, gram.shards.combine(squared_size(init, gram.rounding.reach))
    )


def weight_vector(X: Rows, problem: Problem, point: Point) -> jax.Array:
    return problem.shards.combine(X.exact_combine(point.coef))
