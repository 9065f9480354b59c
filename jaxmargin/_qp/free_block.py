"""Linear systems in the Gram block of the free variables, whose number is not known while tracing."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap

from .._backend import cholesky, fusing, indexing, loops
from .._backend.numerics import epsilon, tiny
from .._backend.shards import UNSHARDED
from .._matrices.gram import Gram

_FEW_FREE = 1536
_REFINEMENTS = 3
_MOST_ITERATIONS = 2000


def solve_free_block(
    gram: Gram, free: jax.Array, means: jax.Array, rhs: jax.Array, bias: bool, memory: int
) -> jax.Array:
    """x on `free` with K x = rhs there; if `bias`, with Σ x = 0 and up to a constant added to `rhs`.

    `means` are those of the block's rows. It is linear in `rhs`, and can be transposed. A singular block gives a
    finite answer.
    """

    def product(x: jax.Array) -> jax.Array:
        return _projected_product(gram, free, x, bias)

    solve = sequential_vmap(functools.partial(_solve, bias=bias, memory=memory))
    return lax.custom_linear_solve(
        product, loops.varying(rhs), lambda _, rhs: solve(gram, free, means, rhs), symmetric=True
    )


def _project(x: jax.Array, members: jax.Array, bias: bool) -> jax.Array:
    x = jnp.where(members, x, 0)
    if not bias:
        return x
    total, count = jnp.stack([x, members.astype(x.dtype)]).sum(axis=1)
    return jnp.where(members, x - total / jnp.maximum(count, 1), 0)


def _projected_product(gram: Gram, free: jax.Array, x: jax.Array, bias: bool) -> jax.Array:
    return _project(gram.add_full_product(jnp.zeros_like(x), _project(x, free, bias)), free, bias)


def _solve(gram: Gram, free: jax.Array, means: jax.Array, rhs: jax.Array, bias: bool, memory: int) -> jax.Array:
    largest = min(gram.size, max(math.isqrt(memory // (4 * rhs.dtype.itemsize)), 192))
    size = min(gram.hardware.factor_tile, largest)
    # The factor must be filled with zeros first, so the usual few variables have a smaller one.
    most = indexing.tiles_in(largest, size)
    tiers = sorted({most, min(most, indexing.tiles_in(_FEW_FREE, size))})
    ids, count = gram.hardware.compact(free, size)
    rhs, scale = _project(rhs, free, bias), UNSHARDED.max(jnp.where(free, jnp.abs(gram.diagonal), 0)) + tiny(rhs) ** 0.5
    # Centre the block, and give the constant direction, which that removes, a weight of its own.
    shift = (jnp.sum(jnp.where(free, means, 0)) + scale) / jnp.maximum(count, 1).astype(rhs.dtype)
    centre = UNSHARDED.take(means - shift / 2 if bias else jnp.zeros_like(rhs), ids)
    centre, wanted = fusing.once((centre, UNSHARDED.take(rhs, ids) / scale))

    def tile_at(i: jax.Array, j: jax.Array) -> jax.Array:
        (down, left), (across, right) = fusing.once(
            [(indexing.tile(ids, k, size), indexing.tile(centre, k, size)) for k in (i, j)]
        )
        real = (down < gram.size)[:, None] & (across < gram.size)[None, :]
        filler = (i == j) & jnp.eye(size, dtype=bool)
        return jnp.where(
            real, (gram.block(down, across) - left[:, None] - right[None, :]) / scale, filler.astype(rhs.dtype)
        )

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
            image = _projected_product(gram, free, direction, bias) + ridge * direction
            length = size / jnp.sum(direction * image)
            residual = _project(residual - length * image, free, bias)
            smaller = jnp.sum(residual**2)
            return steps + 1, x + length * direction, residual, residual + smaller / size * direction, smaller

        start = jnp.int32(0), jnp.zeros_like(rhs), rhs, rhs, jnp.sum(rhs**2)
        x = loops.while_loop(lambda carry: (carry[4] > goal) & (carry[0] < _MOST_ITERATIONS), step, start)[1]
        return UNSHARDED.take(x, ids)

    branches: list[Any] = [functools.partial(by_cholesky, most) for most in tiers]
    branches += [by_conjugate_gradients] * (most * size < gram.size)
    x = lax.switch(jnp.sum(count > size * jnp.asarray(tiers, jnp.int32)), branches)
    return _project(UNSHARDED.put(jnp.zeros_like(rhs), ids, x), free, bias)
