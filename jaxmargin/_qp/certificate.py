"""Primal and dual objectives, which bracket the optimum whatever method found the point."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .method import Audit, Point
from .problem import Problem
from .projections import bisect


class Certificate(NamedTuple):
    # The model to report has `scale` times coef and the scores, plus `offset`. `norm` is ‖w‖² before that.
    offset: jax.Array
    scale: jax.Array
    norm: jax.Array
    margin: jax.Array
    primal: jax.Array
    dual: jax.Array
    gap: jax.Array
    violation: jax.Array
    # How much rounding may hide of the violation.
    error: jax.Array
    # With totals: the spread of the multipliers, and what the whole model is divided by at the end.
    spread: Any = None
    unit: Any = None

    @classmethod
    def blank(cls, problem: Problem) -> Certificate:
        return cls(*[jnp.full((), jnp.nan, problem.linear.dtype)] * (len(cls._fields) - 2 * (not problem.totals)))


def certify(problem: Problem, point: Point, audit: Audit) -> Certificate:
    """Without concavity there is no duality, and `margin`, `primal` and `gap` are NaN."""
    bracket = _hard_bracket if problem.hard else _soft_bracket
    offset, scale, margin, primal, dual = bracket(problem, point, audit)
    gap = problem.gap(primal, dual)
    margin, primal, gap = (jnp.where(audit.definite, value, jnp.nan) for value in (margin, primal, gap))
    unscaled = offset, point.scores, audit.errors
    offset, scores, errors = (scale * part for part in unscaled) if problem.hard else unscaled
    violation = problem.strain(point.coef, scores).violation
    error = problem.strain(point.coef, scores, errors).violation - violation
    if problem.hard:
        view, scores, errors = problem.primal_view(scores, errors)
        margins = view.linear * (scores + offset)
        short, shortest = problem.shards.maxima(
            *(jnp.where(view.used, -m, -jnp.inf) for m in (margins, margins - errors))
        )
        error = jnp.maximum(error, 2 * (shortest - short))
    b, spread = problem.split(offset)
    unit = jnp.asarray(problem.unit(offset, violation), b.dtype) if problem.totals else None
    violation, error = (violation, error) if unit is None else (violation / unit, error / unit)
    return Certificate(b, scale, audit.primal_norm, margin, primal, dual, gap, violation, error, spread, unit)


def certifies(problem: Problem, certificate: Certificate) -> tuple[jax.Array, jax.Array]:
    """Whether the violation is small enough, and whether the gap is, with rounding error counted."""
    tol, gap, error = problem.tol, certificate.gap, certificate.error
    # A hard margin's gap is twice the relative distance of the margin from the best, which tol must bound.
    closed = gap / 2 + error / 2 <= tol if problem.hard else gap <= 10 * tol
    return certificate.violation + error <= tol, closed


def _soft_bracket(problem: Problem, point: Point, audit: Audit) -> tuple[jax.Array, ...]:
    coef, norm, strain = point.coef, audit.primal_norm, problem.strain(point.coef, point.scores)
    offset = problem.offset(coef, point.scores, strain)
    view, scores, _ = problem.primal_view(point.scores, audit.errors)
    scores, price = jnp.where(view.used, scores + problem.for_each(offset), 0), problem.price(offset)
    scale, gains = _best_scale(view, scores, norm, price), problem.gains(coef, problem.multipliers(offset, strain))
    gain, *losses = problem.shards.sums(
        gains.reshape(len(scores), -1).sum(axis=1), view.losses(scores), view.losses(scale * scores)
    )
    primal = jnp.minimum(norm / 2 + losses[0] + price, scale**2 * norm / 2 + losses[1] + scale * price)
    dual = gain + price - audit.dual_norm / 2
    return offset, jnp.ones_like(norm), lax.rsqrt(jnp.maximum(norm, 0)), primal, dual


def _best_scale(problem: Problem, scores: jax.Array, norm: jax.Array, price: Any) -> jax.Array:
    """The rescaling of the model with the least primal objective.

    At large C, a margin that falls short of 1 by tol costs far more than scaling it up does.
    """

    # Bisect on the bits of the scale, which lands on the kink exactly.
    def rising(bits: jax.Array, _: None) -> tuple[jax.Array, None]:
        scale = lax.bitcast_convert_type(bits, scores.dtype)
        return scale * norm + price >= problem.shards.sum(
            problem.prices(problem.linear - scale * scores) * scores
        ), None

    low, high = jnp.asarray(np.array([2.0**-16, 2.0**16], scores.dtype).view(f"int{8 * scores.dtype.itemsize}"))
    hardware, halvings = problem.plan.hardware, jnp.finfo(scores.dtype).nmant + 5
    tight_loop = hardware.tight_loop if len(scores) <= 2 * hardware.whole_problem else None
    return lax.bitcast_convert_type(bisect(rising, low, high, halvings, None, tight_loop)[0], scores.dtype)


def _hard_bracket(problem: Problem, point: Point, audit: Audit) -> tuple[jax.Array, ...]:
    """The model's own margin from below, and the distance between the hulls that coef spans from above."""
    view, scores, _ = problem.primal_view(point.scores, audit.errors)
    sides = jnp.where(view.upper > 0, -scores, -jnp.inf), jnp.where(view.lower < 0, scores, -jnp.inf)
    positive, negative = map(jnp.negative, problem.shards.maxima(*sides))
    offset = (negative - positive) / 2 if problem.bias else jnp.zeros_like(positive)
    attained = jnp.minimum(positive + offset, negative - offset)
    separates = attained > 0
    scale = jnp.where(separates, 1 / attained, 1)
    margin = jnp.where(audit.primal_norm > 0, attained * lax.rsqrt(audit.primal_norm), 0)
    primal = jnp.where(separates, scale * audit.primal_norm * scale / 2, jnp.inf)
    mass = problem.dot(point.coef, problem.linear)
    return offset, scale, margin, primal, jnp.where(mass > 0, mass / audit.dual_norm * mass / 2, 0)
