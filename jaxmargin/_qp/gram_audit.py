"""The audit for methods that keep K coef up to date by adding each change to it.

Two errors can hide a violation: drift in the running sum, and rounding inside the kernel values. Every row gets a
generous bound on both, from its norm alone. A row that could decide the violation within that bound is summed
again exactly, which removes its drift, and its rounding is then estimated from its own kernel values.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend import indexing, loops
from .._backend.numerics import epsilon, summation_grid, tiny
from .._matrices.gram import Gram
from .problem import Audit, Point, Problem

_DEFINITENESS_ROWS = 256
# The most rows that a CPU sums again at once.
_MOST_ROWS = 128
# From a typical rounding error to a bound on it, and from the worst drift that was seen to the worst of any row.
_NOISE_FACTOR = 1.5
_DRIFT_FACTOR = 4
# The share of tol that the rows which are not summed again may take up.
_UNCHECKED_SHARE = 1 / 8
_NEGLIGIBLE_SHARE = 1e-4


class _Review(NamedTuple):
    scores: jax.Array
    errors: jax.Array
    checked: jax.Array
    # The worst drift that was seen, per unit of a row's reach.
    drift: jax.Array
    # Positive for the rows that must still be summed again.
    doubts: jax.Array


def resolution(dtype: jnp.dtype) -> float:
    """The margin, as a share of the radius, under which a Gram matrix cannot tell two hulls apart."""
    return 4 * float(jnp.finfo(dtype).eps) ** 0.5


def squared_size(change: jax.Array, reach: jax.Array) -> jax.Array:
    """What a `change` in coef adds to a point's `travel`."""
    return jnp.sum(jnp.where(change != 0, change * reach, 0) ** 2)


def audit(gram: Gram, problem: Problem, point: Point) -> tuple[Point, Audit]:
    coef, travel, shards = point.coef, point.travel, problem.shards
    definite = gram.kernel.definite()
    if unknown := definite is None:
        definite = _looks_definite(gram, problem, coef)
    factors = gram.rounding.error_factors(coef)
    size = shards.combine(squared_size(factors, gram.rounding.reach))
    # Only a definite kernel's values are bounded by its diagonal.
    scores, errors, checked = _review(gram, problem, point, factors, size, trusted=definite if unknown else True)
    norm = problem.dot(coef, scores)
    if unknown:
        definite &= norm >= -problem.dot(jnp.abs(coef), errors)

    unbounded = jnp.bool(False)
    if problem.hard:
        mass = problem.dot(coef, problem.linear)
        squared_radius = shards.max(jnp.where(problem.used, gram.diagonal, 0))
        unbounded = (mass > 0) & (norm / mass / mass <= resolution(coef.dtype) ** 2 / 2 * squared_radius)
        # The best point on the ray through coef. Moving to it turns slow divergence into geometric.
        stretch = jnp.where((norm > 0) & ~unbounded, mass / norm, 1)
        coef, scores, errors = stretch * coef, stretch * scores, stretch * errors
        norm, travel = stretch * norm * stretch, stretch * (travel + size) * stretch
    verdict = Audit(norm, norm, errors, checked, jnp.bool(True), jnp.asarray(definite), unbounded)
    return Point(coef, scores, point.work, travel), verdict


def _review(
    gram: Gram, problem: Problem, point: Point, factors: jax.Array, size: jax.Array, trusted: Any
) -> tuple[jax.Array, ...]:
    """The scores, a bound on the error of each, and which of them were summed again."""
    coef, shards, eps = point.coef, problem.shards, epsilon(point.coef)
    envelope, reach = gram.rounding.envelope, gram.rounding.reach
    excess = jnp.where(problem.free(coef) | (coef == 0), 0, problem.excess)
    mass, excess_mass = (problem.dot(jnp.abs(part), reach) for part in (coef, excess))
    noise = jnp.where(trusted, eps * _NOISE_FACTOR * jnp.sqrt(size), jnp.inf)
    expected_drift = eps * _DRIFT_FACTOR * jnp.sqrt(point.travel) + excess_mass
    negligible = _NEGLIGIBLE_SHARE * problem.tol
    resum = _Resummer(gram, coef, excess, factors, mass)

    def judged(scores: jax.Array, errors: jax.Array, checked: jax.Array, drift: jax.Array) -> _Review:
        generous = (envelope + tiny(coef)) * (noise + eps * gram.shared_part(scores))
        generous += reach * jnp.maximum(expected_drift, _DRIFT_FACTOR * drift)
        errors = jnp.where(checked, errors, generous + 2 * eps * jnp.maximum(jnp.abs(scores), 1))
        violation, slack = problem.slack(coef, scores)
        room = jnp.clip(problem.tol - violation, 0, _UNCHECKED_SHARE * problem.tol) / 2
        doubts = jnp.where(problem.used & ~checked, errors - slack - jnp.maximum(room, negligible), -jnp.inf)
        return _Review(scores, errors, checked, drift, jnp.where(jnp.isnan(doubts), -jnp.inf, doubts))

    def check(review: _Review) -> _Review:
        ids = shards.top(review.doubts, resum.rows)
        exact, typical = resum(ids)
        moved = jnp.abs(exact - shards.take(review.scores, ids)) / (shards.take(reach, ids) + tiny(coef))
        return judged(
            shards.put(review.scores, ids, exact),
            shards.put(review.errors, ids, eps * (_NOISE_FACTOR * typical + jnp.maximum(jnp.abs(exact), 1))),
            shards.put(review.checked, ids, True),
            jnp.maximum(review.drift, jnp.max(jnp.where(ids < gram.size, moved, 0))),
        )

    def unfinished(review: _Review) -> jax.Array:
        return shards.max(review.doubts) > jnp.where(needs_sample & ~shards.any(review.checked), -jnp.inf, 0)

    start = judged(point.scores, jnp.zeros_like(coef), jnp.zeros(coef.shape, bool), jnp.zeros((), coef.dtype))
    # The first rows are checked anyway, as a sample of the drift, unless even far more than expected would not matter.
    needs_sample = shards.max(jnp.where(problem.used, start.errors, 0)) > negligible
    return loops.while_loop(unfinished, check, start)[:3]


class _Resummer:
    """Scores with no error from summing, and the typical rounding of their terms in units of epsilon."""

    def __init__(self, gram: Gram, coef: jax.Array, excess: jax.Array, factors: jax.Array, mass: jax.Array) -> None:
        self._gram, self._coef, self._columns, self._mass = gram, coef, (coef, excess, factors), mass
        self.rows = min(max(gram.hardware.tile_rows, _MOST_ROWS), max(16, 1 << (gram.size // 128).bit_length()))
        self._width = gram.part_width(self.rows)
        # In parts, only the support vectors are read.
        self._support = gram.hardware.compact(coef != 0, self._width) if self._width < len(coef) else None

    def __call__(self, ids: jax.Array) -> tuple[jax.Array, jax.Array]:
        gram, shards, columns = self._gram, self._gram.shards, self._columns
        grid = summation_grid(self._mass * shards.take(gram.rounding.reach, ids))[:, None]
        per_grid, against = 1 / grid, gram.rounded_part(ids)

        def sums(places: Any, coef: jax.Array, excess: jax.Array, factors: jax.Array) -> jax.Array:
            values, errors = (jnp.where(coef[None] != 0, part, 0) for part in against(places))
            terms = values * coef[None]
            coarse = jnp.round(terms * per_grid) * grid
            parts = coarse, terms - coarse + values * excess[None], (errors * factors[None]) ** 2
            return jnp.stack([part.sum(axis=1) for part in parts])

        def in_parts(support: jax.Array, count: jax.Array) -> jax.Array:
            def part(index: jax.Array) -> tuple[jax.Array, ...]:
                places = indexing.tile(support, index, self._width)
                real = places < len(self._coef)
                return jnp.where(real, places, places[0]), *(
                    jnp.where(real, indexing.take(c, places), 0) for c in columns
                )

            def add(index: jax.Array, total: jax.Array) -> jax.Array:
                return total + sums(*gram.hardware.once(lambda: part(index)))

            return loops.fori_loop(indexing.tiles_in(count, self._width), add, jnp.zeros((3, self.rows), grid.dtype))

        coarse, fine, squares = shards.combine(in_parts(*self._support) if self._support else sums(None, *columns))
        scores, own = coarse + fine, shards.take(self._coef * gram.diagonal, ids)
        return scores, jnp.sqrt(squares) + shards.take(gram.rounding.envelope, ids) * gram.shared_part(scores - own)


def _looks_definite(gram: Gram, problem: Problem, coef: jax.Array) -> jax.Array:
    """Whether a block of the Gram matrix, support vectors first, has no eigenvalue clearly below zero."""
    shards = problem.shards
    own_ids = shards.first_id(coef.shape[0]) + jnp.arange(coef.shape[0], dtype=jnp.int32)
    spread = ((own_ids * 40503) & 0xFFFF).astype(coef.dtype) / 0x10000
    priority = problem.free(coef).astype(coef.dtype) + (coef != 0).astype(coef.dtype) + spread
    ids = shards.top(jnp.where(problem.used, priority, -jnp.inf), min(_DEFINITENESS_ROWS, gram.size))
    real = ids < gram.size
    block = jnp.where(real[:, None] & real[None, :], gram.block(ids), 0)
    # Precomputed values have often been through float32, whatever their dtype is now.
    ridge = 8 * jnp.finfo(jnp.float32).eps.item() * jnp.sum(jnp.abs(jnp.diagonal(block))) + tiny(block)
    return jnp.all(jnp.isfinite(jnp.linalg.cholesky(block + ridge * jnp.eye(ids.shape[0], dtype=block.dtype))))
