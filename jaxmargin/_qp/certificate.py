"""Primal and dual objectives, which bracket the optimum whatever method found the point."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import loops
from .._backend.numerics import tiny
from .problem import Audit, Point, Problem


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

    @classmethod
    def blank(cls, like: jax.Array) -> "Certificate":
        return cls(*[jnp.full((), jnp.nan, like.dtype)] * len(cls._fields))


def certify(problem: Problem, point: Point, audit: Audit) -> Certificate:
    """Without concavity there is no duality, and `margin`, `primal` and `gap` are NaN."""
    bracket = _hard_bracket if problem.hard else _soft_bracket
    offset, scale, margin, primal, dual = bracket(problem, point, audit)
    gap = relative_gap(primal, dual)
    margin, primal, gap = (jnp.where(audit.definite, value, jnp.nan) for value in (margin, primal, gap))
    offset, scores, errors = scale * offset, scale * point.scores, scale * audit.errors
    violation = problem.violation(point.coef, scores)
    error = problem.violation(point.coef, scores, errors) - violation
    if problem.hard:
        margins = problem.linear * (scores + offset)
        least, lowest = (problem.shards.min(jnp.where(problem.used, m, jnp.inf)) for m in (margins, margins - errors))
        error = jnp.maximum(error, 2 * (least - lowest))
    return Certificate(offset, scale, audit.primal_norm, margin, primal, dual, gap, violation, error)


def relative_gap(primal: jax.Array, dual: jax.Array) -> jax.Array:
    return jnp.where(jnp.isinf(primal), 1, jnp.maximum(primal - dual, 0) / jnp.maximum(primal, tiny(primal)))


def certifies(problem: Problem, certificate: Certificate) -> tuple[jax.Array, jax.Array]:
    """Whether the violation is small enough, and whether the gap is, with rounding error counted."""
    tol, gap, error = problem.tol, certificate.gap, certificate.error
    # A hard margin's gap is twice the relative distance of the margin from the best, which tol must bound.
    closed = gap / 2 + error / 2 <= tol if problem.hard else gap <= 10 * tol
    return certificate.violation + error <= tol, closed


def _soft_bracket(problem: Problem, point: Point, audit: Audit) -> tuple[jax.Array, ...]:
    offset = problem.offset(point.coef, point.scores)
    # The last term prices whatever rounding has left of Σ coef.
    dual = problem.dot(point.coef, problem.linear) - audit.dual_norm / 2 - offset * problem.shards.sum(point.coef)
    primal = _least_primal(problem, jnp.where(problem.used, point.scores + offset, 0), audit.primal_norm)
    return offset, jnp.ones_like(offset), lax.rsqrt(jnp.maximum(audit.primal_norm, 0)), primal, dual


def _least_primal(problem: Problem, scores: jax.Array, norm: jax.Array) -> jax.Array:
    """The least primal objective over rescalings of the model.

    At large C, a margin that falls short of 1 by tol costs far more than scaling it up does.
    """

    def objective(scale: jax.Array) -> jax.Array:
        return scale**2 * norm / 2 + problem.loss(scale * scores)

    # Bisect on the bits of the scale, which lands on the kink exactly.
    bits = 8 * scores.dtype.itemsize
    integer = jnp.dtype(f"int{bits}")

    def halve(_: jax.Array, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bracket
        middle = low + ((high - low) >> 1)
        scale = lax.bitcast_convert_type(middle, scores.dtype)
        rising = scale * norm >= problem.shards.sum(problem.prices(problem.linear - scale * scores) * scores)
        return jnp.where(rising, low, middle), jnp.where(rising, middle, high)

    low, high = (lax.bitcast_convert_type(jnp.asarray(end, scores.dtype), integer) for end in (2.0**-16, 2.0**16))
    _, high = loops.fori_loop(jnp.finfo(scores.dtype).nmant + 5, halve, (low, high))
    return jnp.minimum(objective(lax.bitcast_convert_type(high, scores.dtype)), objective(jnp.ones_like(norm)))


def _hard_bracket(problem: Problem, point: Point, audit: Audit) -> tuple[jax.Array, ...]:
    """The model's own margin from below, and the distance between the hulls that coef spans from above."""
    positive = problem.shards.min(jnp.where(problem.upper > 0, point.scores, jnp.inf))
    negative = problem.shards.min(jnp.where(problem.lower < 0, -point.scores, jnp.inf))
    offset = (negative - positive) / 2 if problem.bias else jnp.zeros_like(positive)
    attained = jnp.minimum(positive + offset, negative - offset)
    separates = attained > 0
    scale = jnp.where(separates, 1 / attained, 1)
    margin = jnp.where(audit.primal_norm > 0, attained * lax.rsqrt(audit.primal_norm), 0)
    primal = jnp.where(separates, scale * audit.primal_norm * scale / 2, jnp.inf)
    mass = problem.dot(point.coef, problem.linear)
    return offset, scale, margin, primal, jnp.where(mass > 0, mass / audit.dual_norm * mass / 2, 0)
