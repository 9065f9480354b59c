"""Sums of kernel values, Σ coef K(x, ·), in bounded memory and with bounded-memory gradients."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from . import features, loops
from .kernels import BaseKernel, Linear, Precomputed, ProductKernel
from .lanes import in_any_lane
from .numerics import matmul
from .shards import Shards
from .sparse import PASS_WIDTH, SparseRows
from .tuning import Tuning


def _tile_shape(train_rows: int, new_rows: int, itemsize: int, tuning: Tuning) -> tuple[int, int]:
    """Equal tiles, so that little is spent on padding, with sides that fill whole vector registers."""

    def even(total: int, most: int) -> int:
        side = loops.tiles_in(total, loops.tiles_in(total, most))
        return side + -side % 32 if side > 32 else side

    entries = tuning.tile_bytes // itemsize
    across = even(train_rows, max(tuning.score_width, entries // new_rows // 16))
    return across, even(new_rows, max(entries // across // 2, 1))


def _listed_tiles(wanted: jax.Array, size: int, serial: bool) -> jax.Array:
    return loops.compact(wanted, size, serial=serial)[0].reshape(-1, size)


def _unless_padding(ids: jax.Array, rows: int, compute: Callable[[], jax.Array], nothing: jax.Array) -> jax.Array:
    return loops.cond(ids[0] < rows, compute, lambda: nothing)


def expand(
    kernel: BaseKernel,
    X: Any,
    coef: jax.Array,
    X_new: Any,
    tuning: Tuning,
    support: jax.Array,
    wanted: jax.Array | None = None,
    careful: bool = True,
) -> jax.Array:
    """`K(X_new, X) @ coef`, where `coef` is a vector or a matrix that is zero outside `support`.

    Only the rows of X in `support` are read and, if `wanted` is given, only those of X_new that it marks: the
    others score zero. Under `vmap`, lanes with the same rows and kernel share the kernel values. Without
    `careful`, no row may be far from the others.
    """
    support = in_any_lane(support)
    if isinstance(kernel, Precomputed):
        read = support[None, :] if wanted is None else support[None, :] & in_any_lane(wanted)[:, None]
        return matmul(jnp.where(read, X_new, 0), coef)
    if isinstance(X, SparseRows):
        return _expand_sparse(kernel, X, coef, X_new, support)
    # A broken row that another lane uses must not spoil this one.
    support &= in_any_lane(features.finite_rows(lax.stop_gradient(X)))
    if isinstance(kernel, Linear):
        return matmul(X_new, matmul(features.keep_rows(X, support).T, coef))
    centre = jnp.zeros(X.shape[1], X.dtype)
    if kernel.shift_invariant:
        centre = features.centre_of(X, support)

    rows, new_rows = X.shape[0], X_new.shape[0]
    across, down = _tile_shape(rows, new_rows, X.dtype.itemsize, tuning)
    train_tiles = _listed_tiles(support, across, tuning.serial)
    nothing = jnp.zeros((down, *coef.shape[1:]), coef.dtype)

    def rows_of(matrix: jax.Array, ids: jax.Array) -> jax.Array:
        # Padding repeats a real row, on which any kernel is defined.
        return loops.take_rows(matrix, jnp.where(ids < matrix.shape[0], ids, ids[0]))

    def score_tile(new_ids: jax.Array) -> jax.Array:
        B = rows_of(X_new, new_ids)

        @jax.checkpoint
        def part(ids: jax.Array) -> jax.Array:
            weights = Shards().take(coef, ids)

            def sums() -> jax.Array:
                return matmul(kernel.about(centre, B, rows_of(X, ids), careful=careful), weights)

            return _unless_padding(ids, rows, sums, nothing)

        return loops.scan(lambda total, ids: (total + part(ids), None), nothing, train_tiles)[0]

    if wanted is None:
        new_tiles = loops.pad_rows(jnp.arange(new_rows, dtype=jnp.int32), down, new_rows).reshape(-1, down)
    else:
        new_tiles = _listed_tiles(in_any_lane(wanted), down, tuning.serial)
    scores = lax.map(
        jax.checkpoint(lambda ids: _unless_padding(ids, new_rows, lambda: score_tile(ids), nothing)), new_tiles
    )
    scores = scores.reshape(-1, *coef.shape[1:])
    if wanted is None:
        return scores[:new_rows]
    return jnp.zeros((new_rows, *coef.shape[1:]), coef.dtype).at[new_tiles.ravel()].set(scores, mode="drop")


def _expand_sparse(
    kernel: BaseKernel, X: SparseRows, coef: jax.Array, X_new: SparseRows, support: jax.Array
) -> jax.Array:
    assert isinstance(kernel, ProductKernel)
    norms, new_norms = features.squared_norms(X), features.squared_norms(X_new)
    tiles, count = loops.compact(support, PASS_WIDTH, serial=True)

    def add(index: jax.Array, total: jax.Array) -> jax.Array:
        ids = loops.tile(tiles, index, PASS_WIDTH)
        values = kernel.of_products(X_new.times_rows(X, ids), new_norms[:, None], Shards().take(norms, ids)[None, :])
        return total + matmul(values, Shards().take(coef, ids))

    return loops.fori_loop(
        loops.tiles_in(count, PASS_WIDTH), add, jnp.zeros((X_new.shape[0], *coef.shape[1:]), coef.dtype)
    )
