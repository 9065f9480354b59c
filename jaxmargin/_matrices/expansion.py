"""Sums of kernel values, Σ coef K(x, ·), in bounded memory and with bounded-memory gradients."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import export, lax

from .._backend import indexing, loops
from .._backend.hardware import Hardware
from .._backend.lanes import in_any_lane
from .._backend.numerics import PRECISION, epsilon, matmul
from .._backend.shards import UNSHARDED

# New rows in a tile, when their number is not known while tracing.
_SYMBOLIC_TILE = 256
# Sums are split into runs once the rounding of one typical partial sum is this large.
_RUNS, _FELT = 16, 3e-5


class Terms(NamedTuple):
    """What to sum. Under `vmap`, lanes with the same rows and kernel share the kernel values."""

    kernel: Any
    # A vector or a matrix, which is zero outside `support`. No other row is read.
    coef: jax.Array
    support: jax.Array
    # If given, the only new rows that are read. The others score zero.
    wanted: jax.Array | None = None
    # Whether the sums must be accurate for rows that lie far from the others.
    careful: bool = True
    # If given, how many of the rows and of the new rows are not padding. Those are finite, and all of them are read.
    live: tuple[jax.Array, jax.Array] | None = None


def _tile_shape(train_rows: int, new_rows: Any, itemsize: int, hardware: Hardware) -> tuple[int, int]:
    """Equal tiles, so that little is spent on padding, with sides that fill whole vector registers."""

    def even(total: int, most: int) -> int:
        side = indexing.even_size(total, most)
        return indexing.round_up(side, 32) if side > 32 else side

    entries, new_rows = (
        hardware.tile_bytes // itemsize,
        _SYMBOLIC_TILE if export.is_symbolic_dim(new_rows) else new_rows,
    )
    across = even(train_rows, max(hardware.score_width, entries // new_rows // 16))
    return across, even(new_rows, max(entries // across // 2, 1))


def _unless_padding(ids: jax.Array, rows: int, compute: Callable[[], jax.Array], nothing: jax.Array) -> jax.Array:
    return loops.cond(ids[0] < rows, compute, lambda: nothing)


def _product_in_runs(values: jax.Array, factors: jax.Array) -> jax.Array:
    """`values @ factors`. In one long run, partial sums of large factors would lose more than a fit's tol."""
    runs = _RUNS if len(factors) % _RUNS == 0 else 1
    values, factors = values.reshape(len(values), runs, -1), factors.reshape(runs, -1, *factors.shape[1:])
    return jnp.einsum("nrk,rk...->rn...", values, factors, precision=PRECISION).sum(axis=0)


@jax.custom_jvp
def _careful_product(values: jax.Array, factors: jax.Array, large: jax.Array) -> jax.Array:
    return loops.cond(large, lambda: _product_in_runs(values, factors), lambda: matmul(values, factors))


# No tol applies to a derivative, which would otherwise be compiled for both branches.
_careful_product.defjvps(
    lambda change, _, values, factors, large: loops.varying(matmul(change, factors)),
    lambda change, _, values, factors, large: loops.varying(matmul(values, change)),
    None,
)


def _tile_sums(terms: Terms, centre: Any, new: jax.Array, rows: jax.Array, factors: jax.Array, large: Any) -> jax.Array:
    values = terms.kernel.about(centre, new, rows, careful=terms.careful)
    return _careful_product(values, factors, large) if terms.careful else matmul(values, factors)


def _is_large(coef: jax.Array) -> jax.Array:
    return in_any_lane(jnp.linalg.norm(lax.stop_gradient(coef).ravel()) * epsilon(coef) > _FELT)


def _live_tile_shape(rows: int, new_rows: int, width: int) -> tuple[int, int]:
    """Small for its size class, since the last tile is mostly padding, and a divisor of it."""
    across = 64 if rows <= 512 else 512 if rows > 4096 else 128 if width <= 64 else 256
    # Long rows need a tall tile to repay reading the support vectors.
    down = min((2**18 if width <= 64 else 2**20) // across, max(new_rows // 8, 256))
    return math.gcd(max(across, min(rows // 4, 1024)) if new_rows <= 128 else across, rows), math.gcd(down, new_rows)


def in_live_tiles(terms: Terms, X: jax.Array, centre: Any, X_new: jax.Array) -> jax.Array:
    """For `terms.live`, on a CPU."""
    assert terms.live is not None
    (across, down), large = _live_tile_shape(len(X), *X_new.shape), _is_large(terms.coef)
    width, height = indexing.tiles_in(terms.live[0], across), indexing.tiles_in(terms.live[1], down)

    def score_tile(row: jax.Array, scores: jax.Array) -> jax.Array:
        new = indexing.tile(X_new, row, down)

        def add(column: jax.Array, total: jax.Array) -> jax.Array:
            rows, factors = (indexing.tile(part, column, across) for part in (X, terms.coef))
            return total + _tile_sums(terms, centre, new, rows, factors, large)

        return indexing.put_tile(scores, row, loops.fori_loop(width, add, jnp.zeros_like(scores[:down])))

    return loops.fori_loop(height, score_tile, jnp.zeros((len(X_new), *terms.coef.shape[1:]), terms.coef.dtype))


def in_tiles(terms: Terms, X: jax.Array, centre: Any, X_new: jax.Array, hardware: Hardware) -> jax.Array:
    coef, support, wanted = terms.coef, terms.support, terms.wanted
    rows, new_rows = X.shape[0], X_new.shape[0]
    across, down = _tile_shape(rows, new_rows, X.dtype.itemsize, hardware)
    train_tiles = hardware.compact(support, across)[0].reshape(-1, across)
    nothing, large = jnp.zeros((down, *coef.shape[1:]), coef.dtype), _is_large(coef)

    def rows_of(matrix: jax.Array, ids: jax.Array) -> jax.Array:
        # Padding repeats a real row, on which any kernel is defined.
        return indexing.take_rows(matrix, jnp.where(ids < matrix.shape[0], ids, ids[0]))

    def score_tile(new_ids: jax.Array) -> jax.Array:
        B = rows_of(X_new, new_ids)

        @jax.checkpoint
        def part(ids: jax.Array) -> jax.Array:
            def sums() -> jax.Array:
                return _tile_sums(terms, centre, B, rows_of(X, ids), UNSHARDED.take(coef, ids), large)

            return _unless_padding(ids, rows, sums, nothing)

        return loops.scan(lambda total, ids: (total + part(ids), None), nothing, train_tiles)[0]

    if wanted is None:
        new_tiles = jnp.arange(indexing.round_up(new_rows, down), dtype=jnp.int32).reshape(-1, down)
    else:
        new_tiles = hardware.compact(in_any_lane(wanted), down)[0].reshape(-1, down)
    scores = lax.map(
        jax.checkpoint(lambda ids: _unless_padding(ids, new_rows, lambda: score_tile(ids), nothing)), new_tiles
    )
    scores = scores.reshape(-1, *coef.shape[1:])
    if wanted is None:
        return indexing.take(scores, jnp.arange(new_rows)) if export.is_symbolic_dim(new_rows) else scores[:new_rows]
    return jnp.zeros((new_rows, *coef.shape[1:]), coef.dtype).at[new_tiles.ravel()].set(scores, mode="drop")
