"""Linear systems in the Gram block of the free variables, whose number is not known while tracing."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve

from .._backend import loops
from .._backend.numerics import epsilon, matmul, ridged_cholesky, tiny
from .._matrices.gram import Gram

# Each is compiled. Factorising costs the cube of the size, so the steps shrink as that starts to matter.
_BLOCK_SIZES = (192, 512, 960, 1472, 2112, 2880, 4160, 6208, 9280, 16448, 32832)
_REFINEMENTS = 3
_MOST_ITERATIONS = 2000


def solve_free_block(gram: Gram, free: jax.Array, rhs: jax.Array, bias: bool, memory: int) -> jax.Array:
    """x on `free` with K x = rhs there; if `bias`, with Σ x = 0 and up to a constant added to `rhs`.

    It is linear in `rhs`, and can be transposed. A singular block gives a finite answer.
    """

    def product(x: jax.Array) -> jax.Array:
        return _projected_product(gram, free, x, bias)

    solve = sequential_vmap(functools.partial(_solve, bias=bias, memory=memory))
    return lax.custom_linear_solve(product, loops.varying(rhs), lambda _, rhs: solve(gram, free, rhs), symmetric=True)


def _project(x: jax.Array, members: jax.Array, bias: bool) -> jax.Array:
    x = jnp.where(members, x, 0)
    return jnp.where(members, x - jnp.sum(x) / jnp.maximum(jnp.sum(members), 1).astype(x.dtype), 0) if bias else x


def _projected_product(gram: Gram, free: jax.Array, x: jax.Array, bias: bool) -> jax.Array:
    return _project(gram.add_full_product(jnp.zeros_like(x), _project(x, free, bias)), free, bias)


def _solve(gram: Gram, free: jax.Array, rhs: jax.Array, bias: bool, memory: int) -> jax.Array:
    ids, count = gram.hardware.compact(free)
    largest = min(gram.size, max(_BLOCK_SIZES[0], math.isqrt(memory // (4 * rhs.dtype.itemsize))))
    sizes = [size for size in _BLOCK_SIZES if size < 0.9 * largest] + [largest]
    rhs = _project(rhs, free, bias)

    def by_cholesky(size: int) -> jax.Array:
        chosen = ids[:size]
        members = chosen < gram.size
        block = jnp.where(members[:, None] & members[None, :], gram.block(chosen), 0)
        scale = jnp.max(jnp.abs(jnp.diagonal(block))) + tiny(block) ** 0.5
        inside = members.astype(block.dtype)
        if bias:
            # Centre the block, and give the constant direction, which that removes, a weight of its own.
            share = inside / jnp.maximum(count, 1).astype(block.dtype)
            means = matmul(block, share)
            shift = jnp.sum(means * share) + scale * jnp.max(share)
            block += inside[:, None] * inside[None, :] * (shift - means[:, None] - means[None, :])
        block = jnp.where(
            chosen[:, None] + chosen[None, :] == 2 * gram.size, jnp.eye(size, dtype=block.dtype), block / scale
        )
        factor, wanted = ridged_cholesky(block, 16 * epsilon(block)), gram.shards.take(rhs, chosen) / scale
        # Refinement takes back the ridge's bias, except along directions that the block hardly sees.
        x = loops.fori_loop(
            _REFINEMENTS, lambda _, x: x + cho_solve((factor, True), wanted - matmul(block, x)), jnp.zeros_like(wanted)
        )
        return loops.varying(gram.shards.put(jnp.zeros_like(rhs), chosen, x))

    def by_conjugate_gradients() -> jax.Array:
        goal = epsilon(rhs) ** 1.5 * jnp.sum(rhs**2)
        ridge = 16 * epsilon(rhs) * jnp.max(jnp.where(free, jnp.abs(gram.diagonal), 0))

        def step(carry: Any) -> Any:
            steps, x, residual, direction, size = carry
            image = _projected_product(gram, free, direction, bias) + ridge * direction
            length = size / jnp.sum(direction * image)
            residual = _project(residual - length * image, free, bias)
            smaller = jnp.sum(residual**2)
            return steps + 1, x + length * direction, residual, residual + smaller / size * direction, smaller

        start = jnp.int32(0), jnp.zeros_like(rhs), rhs, rhs, jnp.sum(rhs**2)
        return loops.while_loop(lambda carry: (carry[4] > goal) & (carry[0] < _MOST_ITERATIONS), step, start)[1]

    branches = [functools.partial(by_cholesky, size) for size in sizes] + [by_conjugate_gradients] * (
        largest < gram.size
    )
    return _project(lax.switch(jnp.sum(count > jnp.asarray(sizes, jnp.int32)), branches), free, bias)
