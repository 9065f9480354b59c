"""The voted score of new rows: every model that a run passed through votes once for each round that it lasted.

A model's score is the one before it plus an update's. So a tile of updates gives a tile of models, by a product with a
triangular matrix, and no model is ever formed.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import derivatives, indexing, lanes, loops, programs
from .._backend.hardware import Hardware
from .._backend.numerics import PRECISION, inner
from .._backend.shards import UNSHARDED
from .._matrices.kernels import BaseKernel
from . import orders
from .game import by_class
from .result import History

_NO_DERIVATIVE = "A vote cannot be differentiated, since it counts signs. Use the mean."
_UPDATES = 128


def _listed(history: History, hardware: Hardware) -> Any:
    """Each place's row, the places of the updates, the rounds that each and the start lasted, and their number."""
    n, dtype = len(history.used), history.moves.dtype

    def order(epoch: jax.Array) -> jax.Array:
        shuffled = orders.whole_order(history.seeds, n, epoch, hardware)
        return jnp.where(history.keyed, shuffled, jnp.arange(n, dtype=jnp.int32))

    visited = lax.map(order, jnp.arange(len(history.moves) // n, dtype=jnp.int32)).ravel()
    rounds = jnp.cumsum(indexing.take(history.used, visited), dtype=jnp.int32)
    places, count = hardware.compact(history.moves != 0, _UPDATES)
    births = jnp.append(jnp.where(places < len(rounds), indexing.take(rounds, places), rounds[-1] + 1), rounds[-1] + 1)
    return visited, places, jnp.diff(births).astype(dtype), (births[0] - 1).astype(dtype), count


def _ballots(scores: jax.Array) -> jax.Array:
    """From scores whose first axis is the classes. With just one, it is a sign."""
    if len(scores) == 1:
        return jnp.sign(scores)
    classes = lax.broadcasted_iota(jnp.int32, scores.shape, 0)
    won = (classes == jnp.argmax(scores, axis=0, keepdims=True).astype(jnp.int32)).astype(scores.dtype)
    return jnp.where(jnp.isnan(scores), jnp.nan, won)


def _of_run(shared: tuple[BaseKernel, Any, jax.Array], history: History, hardware: Hardware) -> jax.Array:
    kernel, X, X_new = shared
    visited, places, lives, first_life, count = _listed(history, hardware)
    lines, values_at = history.b.size, kernel.against(X, history.used)
    steps = jnp.arange(_UPDATES, dtype=jnp.int32)

    def of_rows(new: jax.Array) -> jax.Array:
        def add_tile(index: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            some = indexing.tile(places, index, _UPDATES)
            rows = indexing.take(visited, jnp.where(some < len(visited), some, some[0]))
            factors = UNSHARDED.take(history.moves, some)[None, :]
            if history.labels is not None:
                classes = jnp.arange(lines, dtype=jnp.int32)[:, None]
                own, rival = indexing.take(history.labels, rows)[None], indexing.take(history.rivals, some)[None]
                factors = by_class(classes, factors, own, rival)
            so_far = jnp.where((steps[:, None] >= steps[None, :])[None], factors[:, None, :], 0)
            scores = carry[0][:, None] + jnp.einsum(
                "kab,bm->kam", so_far, values_at(rows, new) + history.constant, precision=PRECISION
            )
            ballots = _ballots(scores) * indexing.tile(lives, index, _UPDATES)[None, :, None]
            return scores[:, -1], carry[1] + ballots.sum(axis=1)

        start = jnp.broadcast_to(history.b.reshape(lines, 1), (lines, len(new)))
        start += 0 if history.w is None else inner(history.w.reshape(lines, -1), new)
        return loops.fori_loop(indexing.tiles_in(count, _UPDATES), add_tile, (start, first_life * _ballots(start)))[1].T

    most = max(hardware.tile_bytes // (16 * lines * _UPDATES * X_new.dtype.itemsize), 128)
    size = indexing.even_size(len(X_new), most)
    tiles = jnp.pad(X_new, ((0, -len(X_new) % size), (0, 0)), mode="edge").reshape(-1, size, X_new.shape[1])
    return lax.map(of_rows, tiles).reshape(-1, *history.b.shape)[: len(X_new)]


@programs.jit("hardware")
def scores(kernel: BaseKernel, history: History, X: Any, X_new: jax.Array, hardware: Hardware) -> jax.Array:
    dtype = jnp.promote_types(history.b.dtype, X_new.dtype)
    if len(X_new) == 0:
        return jnp.zeros((0, *history.b.shape), dtype)

    def of_runs(shared: Any, many: History) -> jax.Array:
        at_once = hardware.side_by_side(hardware.memory // hardware.tile_bytes)
        return lanes.map_lanes(lambda one: _of_run(shared, one, hardware), many, at_once)

    def in_dtype(leaf: jax.Array) -> jax.Array:
        return leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    def vote(shared: Any, history: History) -> jax.Array:
        return lanes.run_sharing(of_runs, lambda _: 1, shared, history)

    return derivatives.without_derivative(_NO_DERIVATIVE, vote, *jax.tree.map(in_dtype, ((kernel, X, X_new), history)))
