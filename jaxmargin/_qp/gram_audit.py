"""The audit for methods that keep K coef up to date by adding each change to it.

Two errors can hide a violation: drift in the running sum, and rounding inside the kernel values. Every row gets a
generous bound on both, from its norm alone. A row that could decide the violation within that bound is summed
again exactly, which removes its drift, and its rounding is then estimated from its own kernel values.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend import fusing, indexing, loops
from .._backend.numerics import epsilon, summation_grid, tiny
from .._backend.shards import UNSHARDED
from .._matrices.gram import Gram
from .method import Audit, Point
from .problem import Problem
from .program import products

_DEFINITENESS_ROWS = 256
# The most rows that a CPU sums again at once.
_MOST_ROWS = 128
# From a typical rounding error to a bound on it, and from the worst drift that was seen to the worst of any row.
_NOISE_FACTOR = 1.5
_DRIFT_FACTOR = 4
# The share of tol that the rows which are not summed again may take up.
_UNCHECKED_SHARE = 1 / 8
_NEGLIGIBLE_SHARE = 1e-4

type _Part = Callable[[jax.Array], Callable[..., Any]]


class _Review(NamedTuple):
    scores: jax.Array
    errors: jax.Array
    checked: jax.Array
    # The worst drift that was seen, per unit of a row's reach.
    drift: jax.Array
    # Whether the last look found any row to sum again.
    unfinished: jax.Array


def resolution(dtype: jnp.dtype) -> float:
    """The margin, as a share of the radius, under which a Gram matrix cannot tell two hulls apart."""
    return 4 * float(jnp.finfo(dtype).eps) ** 0.5


def audit(gram: Gram, problem: Problem, point: Point, part: _Part | None = None) -> tuple[Point, Audit]:
    """`part` is a quicker `gram.of_rows.part`."""
    coef, travel, shards = point.coef, point.travel, problem.shards
    definite = gram.kernel.definite()
    if unknown := definite is None:
        definite = looks_definite(gram, problem.used, problem.free(coef).astype(coef.dtype) + jnp.sign(coef) ** 2)
    excess, reach = jnp.where(problem.free(coef) | (coef == 0), 0, problem.excess), gram.rounding.reach
    factors, excess = fusing.once((gram.rounding.error_factors(coef), excess))
    # These only scale bounds.
    size, *masses = shards.combine(
        fusing.tallies(products(factors, reach) ** 2, *(products(jnp.abs(part), reach) for part in (coef, excess)))
    )
    # Only a definite kernel's values are bounded by its diagonal.
    noise = jnp.where(definite if unknown else True, epsilon(coef) * _NOISE_FACTOR * jnp.sqrt(size), jnp.inf)
    drift = epsilon(coef) * _DRIFT_FACTOR * jnp.sqrt(travel) + masses[1]
    resum = _Resummer(gram, part or gram.of_rows.part, (coef, excess, factors), masses[0])
    scores, errors, checked = _review(gram, problem, point, resum, noise, drift)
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
    gram: Gram, problem: Problem, point: Point, resum: _Resummer, noise: jax.Array, expected_drift: jax.Array
) -> tuple[jax.Array, ...]:
    """The scores, a bound on the error of each, and which of them were summed again."""
    coef, shards, eps = point.coef, problem.shards, epsilon(point.coef)
    envelope, reach, tol = gram.rounding.envelope, gram.rounding.reach, problem.tolerance(coef, point.scores)
    negligible, sizes = _NEGLIGIBLE_SHARE * tol, jnp.broadcast_to(jnp.asarray(problem.sizes, coef.dtype), coef.shape)

    def look(review: _Review) -> _Review:
        scores, errors, checked, drift, _ = review
        generous = (envelope + tiny(coef)) * (noise + eps * gram.kernel.shared_error(scores))
        generous += reach * jnp.maximum(expected_drift, _DRIFT_FACTOR * drift)
        errors = jnp.where(checked, errors, generous + 2 * eps * jnp.maximum(jnp.abs(scores), sizes))
        strain = problem.strain(coef, scores)
        room = jnp.clip(tol - strain.violation, 0, _UNCHECKED_SHARE * tol) / 2
        doubts = errors - problem.slack(coef, scores, strain) - jnp.maximum(room, negligible)
        doubts = jnp.where(problem.used & ~checked & ~jnp.isnan(doubts), doubts, -jnp.inf)
        errors, doubts = fusing.once((errors, doubts))
        doubt, error, sampled = shards.maxima(doubts, jnp.where(problem.used, errors, 0), checked)
        # The first rows are checked anyway, as a sample of the drift, unless far more than expected would not matter.
        unfinished = doubt > jnp.where((error > negligible) & ~sampled, -jnp.inf, 0)
        ids = jnp.where(unfinished, shards.top(doubts, resum.rows), gram.size)
        ids, marks, (before, reaches, own) = fusing.once(
            (ids, ids >= 0, [shards.take(part, ids) for part in (scores, reach, sizes)])
        )
        exact, typical = resum(ids, reaches, unfinished)
        moved = jnp.abs(exact - before) / (reaches + tiny(coef))
        exact, bound = fusing.once((exact, eps * (_NOISE_FACTOR * typical + jnp.maximum(jnp.abs(exact), own))))
        return _Review(
            shards.put(scores, ids, exact),
            shards.put(errors, ids, bound),
            shards.put(checked, ids, marks),
            jnp.maximum(drift, UNSHARDED.max(jnp.where(ids < gram.size, moved, 0))),
            unfinished,
        )

    start = _Review(point.scores, coef, jnp.zeros(coef.shape, bool), jnp.zeros((), coef.dtype), jnp.bool(True))
    return loops.while_loop(lambda review: review.unfinished, look, start)[:3]


class _Resummer:
    """Scores with no error from summing, and the typical rounding of their terms in units of epsilon."""

    def __init__(self, gram: Gram, part: _Part, columns: tuple[jax.Array, ...], mass: jax.Array) -> None:
        self._gram, self._part, self._coef, self._mass = gram, part, columns[0], mass
        self.rows = min(max(gram.hardware.tile_rows, _MOST_ROWS), max(16, 1 << (gram.size // 128).bit_length()))
        # Only variables in the same column of their rows interact.
        self._per_row, self._width = gram.size // gram.of_rows.size, gram.of_rows.part_width(self.rows)
        self._columns = [column.reshape(-1, self._per_row) for column in columns] if self._per_row > 1 else columns
        # In parts, only the support vectors are read.
        support = indexing.nonzero_lines(self._columns[0])
        self._support = gram.hardware.compact(support, self._width) if self._width < len(support) else None

    def _lines(self, column: jax.Array, ids: jax.Array) -> jax.Array:
        return column[None] if self._per_row == 1 else indexing.take(column.T, ids % self._per_row)

    def __call__(self, ids: jax.Array, reaches: jax.Array, wanted: jax.Array) -> tuple[jax.Array, jax.Array]:
        gram, shards, rows = self._gram, self._gram.shards, ids if self._per_row == 1 else ids // self._per_row
        grid = summation_grid(self._mass * reaches)
        (grid, per_grid), against = fusing.once((grid, 1 / grid)), gram.of_rows.rounded_part(rows, self._part(rows))

        def add_part(index: jax.Array, totals: jax.Array) -> jax.Array:
            places, columns = None, self._columns
            if self._support:
                places = indexing.tile(self._support[0], index, self._width)
                real = jnp.where(places < len(columns[0]), places, places[0])
                places, columns = fusing.once((real, [UNSHARDED.take(column, places) for column in columns]))
            coef, excess, factors = (self._lines(column, ids) for column in columns)

            def split(*tile: jax.Array) -> tuple[jax.Array, ...]:
                values, errors = (jnp.where(coef != 0, part, 0) for part in tile)
                terms = values * coef
                coarse = jnp.round(terms * per_grid[:, None]) * grid[:, None]
                return fusing.once((coarse, terms - coarse + values * excess, (errors * factors) ** 2))

            return totals + jnp.stack([part.sum(axis=1) for part in against(places, split)])

        parts = indexing.tiles_in(self._support[1], self._width) if self._support else 1
        totals = loops.fori_loop(jnp.where(wanted, parts, 0), add_part, jnp.zeros((3, self.rows), grid.dtype))
        coarse, fine, squares = shards.combine(totals)
        scores, own = coarse + fine, shards.take(self._coef, ids) * shards.take(gram.diagonal, ids)
        shared = shards.take(gram.rounding.envelope, ids) * gram.kernel.shared_error(scores - own)
        return scores, jnp.sqrt(squares) + shared


def looks_definite(gram: Gram, used: jax.Array, priority: jax.Array) -> jax.Array:
    """Whether a block of `used` rows, those of highest `priority` first, has no eigenvalue clearly below zero."""
    gram = gram.of_rows
    used, priority = (part.reshape(len(gram.diagonal), -1).max(axis=1) for part in (used, priority))
    spread = gram.shards.scattered(len(used)).astype(priority.dtype)
    ids = gram.shards.top(jnp.where(used, priority + spread, -jnp.inf), min(_DEFINITENESS_ROWS, gram.size))
    real = ids < gram.size
    block = jnp.where(real[:, None] & real[None, :], gram.block(ids), 0)
    # Precomputed values have often been through float32, whatever their dtype is now.
    ridge = 8 * jnp.finfo(jnp.float32).eps.item() * jnp.sum(jnp.abs(jnp.diagonal(block))) + tiny(block)
    return jnp.all(jnp.isfinite(jnp.linalg.cholesky(block + ridge * jnp.eye(ids.shape[0], dtype=block.dtype))))
