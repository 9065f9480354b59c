"""Linear systems in the Gram block of the free variables, whose number is not known while tracing."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap

from .._backend import cholesky, fusing, indexing, loops
from .._backend.numerics import epsilon, tiny
from .._backend.shards import UNSHARDED
from .._matrices.gram import Gram
from .problem import Problem

_FEW_FREE = 1536
_REFINEMENTS = 3
_MOST_ITERATIONS = 2000


class Face(NamedTuple):
    """The moves that keep the bounds and the equalities. Each free variable but its group's pivot is an unknown."""

    problem: Problem
    gram: Gram
    unknown: jax.Array
    pivots: jax.Array
    # For each group that spans the rows, its pivot's column of K.
    columns: jax.Array | None

    def move(self, x: jax.Array) -> jax.Array:
        x = jnp.where(self.unknown, x, 0)
        return x - jnp.where(self.pivots, self.problem.group_sums(x), 0)

    def relative(self, residual: jax.Array) -> jax.Array:
        """The transpose of `move`: each unknown's entry, less its pivot's."""
        return jnp.where(self.unknown, residual - self.problem.group_sums(jnp.where(self.pivots, residual, 0)), 0)

    def product(self, x: jax.Array) -> jax.Array:
        move, ridge = self.move(x), self.problem.ridge
        return self.relative(self.gram.add_full_product(jnp.zeros_like(x) if ridge is None else ridge * move, move))


def solve_free_block(face: Face, residual: jax.Array) -> jax.Array:
    """The move after which each free variable's `residual` equals its pivot's, or is zero if there is no equality.

    It is linear in `residual`, and can be transposed. A singular block gives a finite answer.
    """
    solve, rhs = sequential_vmap(_solve), loops.varying(face.relative(residual))
    return face.move(lax.custom_linear_solve(face.product, rhs, lambda _, rhs: solve(face, rhs), symmetric=True))


def _solve(face: Face, rhs: jax.Array) -> jax.Array:
    problem, gram, free, pivots, columns = face
    memory, block_at = problem.plan.memory, problem.pivoted_block(gram, pivots, columns)
    largest = min(gram.size, max(math.isqrt(memory // (4 * rhs.dtype.itemsize)), 192))
    size = min(gram.hardware.factor_tile, largest)
    # The factor must be filled with zeros first, so the usual few variables have a smaller one.
    most = indexing.tiles_in(largest, size)
    tiers = sorted({most, min(most, indexing.tiles_in(_FEW_FREE, size))})
    ids, count = gram.hardware.compact(free, size)
    rhs, scale = jnp.where(free, rhs, 0), UNSHARDED.max(jnp.where(free, jnp.abs(gram.diagonal), 0)) + tiny(rhs) ** 0.5
    wanted = fusing.once(UNSHARDED.take(rhs, ids) / scale)

    def tile_at(i: jax.Array, j: jax.Array) -> jax.Array:
        down, across = fusing.once([indexing.tile(ids, k, size) for k in (i, j)])
        real = (down < gram.size)[:, None] & (across < gram.size)[None, :]
        diagonal, block = (i == j) & jnp.eye(size, dtype=bool), block_at(down, across)
        if problem.ridge is not None:
            block += jnp.where(diagonal, UNSHARDED.take(problem.ridge, down)[:, None], 0)
        return jnp.where(real, block / scale, diagonal.astype(rhs.dtype))

    def by_cholesky(most: int) -> jax.Array:
        ridge = jnp.asarray(16 * epsilon(rhs), rhs.dtype)
        factor = cholesky.InTiles.of(tile_at, indexing.tiles_in(count, size), most, size, ridge)
        lines = wanted.reshape(-1, size)
        # Refinement takes back the ridge's bias, except along directions that the block hardly sees.
        x = loops.fori_loop(_REFINEMENTS, lambda _, x: factor.solve(lines + factor.ridge * x), jnp.zeros_like(lines))
        return x.ravel()

    def by_conjugate_gradients() -> jax.Array:
        goal = epsilon(rhs) ** 1.5 * jnp.sum(rhs**2)
        ridge = 16 * epsilon(rhs) * scale

        def step(carry: Any) -> Any:
            steps, x, residual, direction, size = carry
            image = face.product(direction) + ridge * direction
            length = size / jnp.sum(direction * image)
            residual = residual - length * image
            smaller = jnp.sum(residual**2)
            return steps + 1, x + length * direction, residual, residual + smaller / size * direction, smaller

        start = jnp.int32(0), jnp.zeros_like(rhs), rhs, rhs, jnp.sum(rhs**2)
        x = loops.while_loop(lambda carry: (carry[4] > goal) & (carry[0] < _MOST_ITERATIONS), step, start)[1]
        return UNSHARDED.take(x, ids)

    branches: list[Any] = [functools.partial(by_cholesky, most) for most in tiers]
    branches += [by_conjugate_gradients] * (most * size < gram.size)
    x = lax.switch(jnp.sum(count > size * jnp.asarray(tiers, jnp.int32)), branches)
    return UNSHARDED.put(jnp.zeros_like(rhs), ids, x)
