"""The model to report for a point without a certificate.

A dual method passes through points whose own model is far worse than a constant. The best multiple of that model, up
to 1, with the best offset, never is: zero is among the multiples, and all of them are feasible.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from .._backend import loops
from .certificate import Certificate, relative_gap
from .problem import Problem

# A smaller gain is not worth moving the variables off their bounds.
_LEAST_GAIN = 0.01
_SMALLEST_EXPONENT, _SCALE_HALVINGS = -64, 20


def _bisect(rising: Callable[[jax.Array], jax.Array], low: jax.Array, high: jax.Array, halvings: object) -> jax.Array:
    def halve(_: jax.Array, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = bracket[0] / 2 + bracket[1] / 2
        return loops.select(rising(middle), (bracket[0], middle), (middle, bracket[1]))

    return loops.fori_loop(halvings, halve, (low, high))[1]


def best_multiple(
    problem: Problem, scores: jax.Array, errors: jax.Array, certificate: Certificate, wanted: jax.Array
) -> Certificate:
    """`certificate`, with a better scale and offset if they are `wanted`. Otherwise this costs next to nothing."""
    shards, norm, one = problem.shards, jnp.maximum(certificate.norm, 0), jnp.ones_like(certificate.offset)
    scores = jnp.where(problem.used, scores, 0)

    def objective(scores: jax.Array, scale: jax.Array, offset: jax.Array) -> jax.Array:
        return scale * norm * scale / 2 + problem.loss(scale * scores + offset)

    level = jnp.where(shards.sum(problem.upper + problem.lower) < 0, -one, one) if problem.bias else 0 * one
    constant = objective(scores, 0 * one, level)
    # Where rounding error alone could make the model worse than the constant, assume that it does.
    worst = scores - jnp.where(problem.used, problem.linear * errors, 0)
    scores = jnp.where(objective(worst, one, certificate.offset) <= constant, scores, worst)

    def best_offset(scale: jax.Array) -> jax.Array:
        if not problem.bias:
            return 0 * one
        shortfall = problem.linear - scale * scores
        reach = shards.max(jnp.abs(shortfall))
        halvings = jnp.where(wanted, jnp.finfo(scores.dtype).nmant + 8, 0)
        return _bisect(lambda offset: shards.sum(problem.prices(shortfall - offset)) <= 0, -reach, reach, halvings)

    def too_large(exponent: jax.Array) -> jax.Array:
        scale = jnp.exp2(exponent)
        shortfall = problem.linear - scale * scores - best_offset(scale)
        # The offset follows the row that it keeps on the margin.
        distance = jnp.where(problem.used, jnp.abs(shortfall), jnp.inf)
        pinned = shards.max(jnp.where(distance == shards.min(distance), scores, -jnp.inf)) if problem.bias else 0
        return scale * norm >= shards.sum(problem.prices(shortfall) * (scores - pinned))

    scale = jnp.exp2(_bisect(too_large, _SMALLEST_EXPONENT * one, 0 * one, jnp.where(wanted, _SCALE_HALVINGS, 0)))
    found = scale, best_offset(scale)
    least, present = objective(scores, *found), objective(scores, one, certificate.offset)
    (scale, offset), least = loops.select(least < constant, (found, least), ((0 * one, level), constant))
    primal = jnp.where(jnp.isnan(certificate.primal), jnp.nan, least)
    better = certificate._replace(
        scale=scale, offset=offset, margin=certificate.margin / scale, primal=primal,
        gap=relative_gap(primal, certificate.dual),
    )  # fmt: skip
    return loops.select(wanted & ~(present <= jnp.minimum(least * (1 + _LEAST_GAIN), constant)), better, certificate)
