"""Squared distances between rows.

‖x‖² + ‖z‖² - 2x·z is a matrix product, but its error grows with the norms. It is too coarse only for rows that are
both long and near each other, and those few pairs can be subtracted directly.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._backend import fusing, indexing, loops
from .._backend.numerics import epsilon, library_of

_COLUMNS, _ENTRIES = 64, 2**22


def longest(dtype: Any) -> float:
    """The squared norm, in units of the kernel's width, up to which products are accurate enough."""
    return 2.0**16 if np.dtype(dtype) == np.float64 else 128.0


def from_products(products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
    distances = (left_norms - products) + (right_norms - products)
    return library_of(distances).where(distances < 0, 0, distances)


def mended(
    rough: jax.Array, A: jax.Array, B: jax.Array, norms: tuple[jax.Array, jax.Array], gamma: Any, scales: Any
) -> jax.Array:
    """`rough`, with Σ scales (a - b)² for each pair of long rows that exp(-gamma × distance) can see.

    `A` and `B` are the rows as the caller gave them, before centring or scaling rounded them.
    """
    left, right = norms
    # Rows of padding are never long.
    A = indexing.pad_rows(A, len(left))
    left, right = gamma * left[:, None], gamma * right[None, :]
    long_left, long_right = left > longest(A.dtype), right > longest(A.dtype)
    unseen = gamma * rough > -1.5 * math.log(epsilon(A)) + 64 * epsilon(A) * (left + right)
    size = max(1, min(_COLUMNS, B.shape[0], _ENTRIES // A.size))

    def mend(carry: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        _, waiting, distances = carry
        # Columns that need no mending fill up, and come to no harm.
        found, chosen = lax.top_k(waiting, size)
        direct = jnp.sum(jnp.reshape(scales, (1, 1, -1)) * (A[:, None] - indexing.take(B, chosen)[None]) ** 2, axis=2)
        exact = jnp.where(long_left & (found > 0)[None, :], direct, indexing.take(distances.T, chosen).T)
        distances = distances.at[:, chosen].set(exact, unique_indices=True, wrap_negative_indices=False)
        return found[-1] > 0, jnp.where(jnp.arange(len(waiting), dtype=jnp.int32) > chosen[-1], waiting, 0), distances

    (waiting,) = fusing.maxima(long_left & long_right & ~unseen)
    return loops.while_loop(lambda carry: carry[0], mend, (jnp.bool(True), waiting.astype(jnp.float32), rough))[2]
