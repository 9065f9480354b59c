"""The model to report for a point without a certificate.

A dual method passes through points whose own model is far worse than a constant. The best multiple of that model, up
to 1, with the best offset, never is: zero is among the multiples, and all of them are feasible.
"""

from typing import Any

import jax
import jax.numpy as jnp

from .._backend import loops
from .certificate import Certificate
from .problem import Problem
from .projections import bisect

# A smaller gain is not worth moving the variables off their bounds.
_LEAST_GAIN = 0.01
_OCTAVES, _SCALE_HALVINGS = 64, 21


def best_multiple(
    problem: Problem, scores: jax.Array, errors: jax.Array, certificate: Certificate, wanted: jax.Array
) -> Certificate:
    """`certificate`, with a better scale and offset if they are `wanted`. Otherwise this costs next to nothing."""
    whole, (problem, price) = problem, problem.at_spread(certificate.spread)
    problem, scores, errors = problem.primal_view(scores, errors)
    shards, norm, one = problem.shards, jnp.maximum(certificate.norm, 0), jnp.ones_like(certificate.offset)
    scores = jnp.where(problem.used, scores, 0)
    worst = scores - jnp.where(problem.used, problem.signs * errors, 0)
    level = one if problem.bias else 0 * one
    models = level, -level, scores + certificate.offset, worst + certificate.offset
    above, below, present, at_worst = shards.sums(*map(problem.losses, models))
    level, constant = jnp.where(below < above, -level, level), jnp.minimum(above, below)
    # Where rounding error alone could make the model worse than the constant, assume that it does.
    scores, present = loops.select(norm / 2 + at_worst <= constant, (scores, present), (worst, at_worst))

    def best_offset(shortfall: jax.Array) -> jax.Array:
        def too_high(offset: jax.Array, _: None) -> tuple[jax.Array, None]:
            return shards.sum(problem.prices(shortfall - offset)) <= 0, None

        reach = shards.max(jnp.abs(shortfall))
        return bisect(too_high, -reach, reach, jnp.finfo(scores.dtype).nmant + 8, None)[0]

    def too_large(exponent: jax.Array, best: Any) -> tuple[jax.Array, Any]:
        scale = jnp.exp2(jnp.minimum(exponent, 0))
        offset = best_offset(problem.linear - scale * scores) if problem.bias else 0 * one
        shortfall = problem.linear - scale * scores - offset
        # The offset follows the row that it keeps on the margin.
        distance = jnp.where(problem.used, jnp.abs(shortfall), jnp.inf)
        pinned = shards.max(jnp.where(distance == shards.min(distance), scores, -jnp.inf)) if problem.bias else 0
        prices = problem.prices(shortfall)
        gain, loss = shards.sums(prices * (scores - pinned), problem.losses_at(shortfall))
        objective = scale * norm * scale / 2 + loss
        return scale * norm >= gain, loops.select(objective < best[0], (objective, scale, offset), best)

    # The first scale that is tried is 1.
    ends, halvings = (-_OCTAVES * one, _OCTAVES * one), jnp.where(wanted, _SCALE_HALVINGS, 0)
    least, scale, offset = bisect(too_large, *ends, halvings, (constant, 0 * one, level))[1]
    present += norm / 2
    primal = jnp.where(jnp.isnan(certificate.primal), jnp.nan, least + price)
    better = certificate._replace(
        scale=scale, offset=offset, margin=certificate.margin / scale, primal=primal,
        gap=whole.gap(primal, certificate.dual),
    )  # fmt: skip
    return loops.select(wanted & ~(present <= jnp.minimum(least * (1 + _LEAST_GAIN), constant)), better, certificate)
