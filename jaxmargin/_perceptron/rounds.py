"""Ways to play a list of rounds. All make the same updates; they differ in the hardware they suit.

A round is a row and its step, the label times the row's weight. A step of zero skips the round.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._core import features, loops, single_kernel
from .._core.gram import Gram
from .._core.numerics import inner, matmul, short_dot
from .._core.sparse import SparseRows
from .._core.tuning import Tuning

_GATHERED_BYTES = 2**21


class Model(NamedTuple):
    # The weight vector or, with a kernel, K coef.
    w: jax.Array
    b: jax.Array
    # Updates that may still be made. It goes negative if a mistake is met after the last of them.
    allowance: jax.Array


def is_mistake(step: jax.Array, score: jax.Array) -> jax.Array:
    """A tie is a mistake. So is a score that is not finite, which lets `learn` notice it at no cost."""
    margin = step * score
    return (step != 0) ^ ((margin > 0) & (margin < jnp.inf))


def learn(model: Model, step: jax.Array, score: jax.Array, add: Callable[..., jax.Array], bias: bool) -> Model:
    """The update after a mistake. `add(w, step)` adds the row. A score that is not finite turns b into NaN."""
    step = jnp.where(model.allowance > 0, step, 0)
    b = jnp.where(jnp.abs(score) < jnp.inf, model.b + step if bias else model.b, jnp.nan)
    return Model(add(model.w, step), b, model.allowance - 1)


def play_round(model: Model, x: jax.Array, step: jax.Array, bias: bool) -> tuple[Model, jax.Array]:
    """One round with no branch, and whether it made an update. If it is skipped, `x` must be finite.

    All may have a leading axis of lanes.
    """

    def add(w: jax.Array, step: jax.Array) -> jax.Array:
        return w + lax.broadcast_in_dim(step, x.shape, range(step.ndim)) * x

    score = jnp.sum(x * model.w, axis=-1) + model.b
    mistake = is_mistake(step, score)
    learned = learn(model, jnp.where(mistake, step, 0), score, add, bias)
    return loops.select(mistake, learned, model._replace(w=learned.w)), mistake & (model.allowance > 0)


def in_lockstep(X: jax.Array, model: Model, rows: jax.Array, steps: jax.Array, bias: bool) -> tuple[Model, jax.Array]:
    """For many lanes side by side, each in its own order."""

    def one_round(model: Model, example: tuple[jax.Array, jax.Array]) -> tuple[Model, jax.Array]:
        row, step = example
        return play_round(model, jnp.where(step != 0, loops.take(X, row), 0), step, bias)

    return loops.scan(one_round, model, (rows, steps))


def row_by_row(X: Any, model: Model, rows: jax.Array | None, steps: jax.Array, bias: bool) -> tuple[Model, jax.Array]:
    """For a CPU: a tight loop skips to the next mistake, and only then is anything written.

    Without `rows`, the rounds take the rows of X in order.
    """
    count, sparse = steps.shape[0], isinstance(X, SparseRows)

    def row_at(place: jax.Array) -> jax.Array:
        return place if rows is None else loops.at(rows, place)

    def next_mistake(model: Model, after: jax.Array, loop: Any = loops.while_loop) -> tuple[jax.Array, jax.Array]:
        def look(seen: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            row = row_at(seen[0] + 1)
            return seen[0] + 1, (
                X.row_times(row, model.w) if sparse else short_dot(loops.at(X, row), model.w)
            ) + model.b

        def correct(seen: tuple[jax.Array, jax.Array]) -> jax.Array:
            return (seen[0] < count) & ~is_mistake(loops.at(steps, seen[0]), seen[1])

        return loop(correct, look, look((after, model.b)))

    def update(carry: tuple[Any, Model, jax.Array]) -> tuple[Any, Model, jax.Array]:
        (place, score), model, updated = carry

        def add(w: jax.Array, step: jax.Array) -> jax.Array:
            return X.add_row(row_at(place), step, w) if sparse else w + step * loops.at(X, row_at(place))

        learned = learn(model, loops.at(steps, place), score, add, bias)
        return next_mistake(learned, place), learned, loops.put(updated, place, model.allowance > 0)

    start = next_mistake(model, jnp.int32(-1), single_kernel.while_loop), model, jnp.zeros(count, bool)
    return single_kernel.while_loop(lambda carry: carry[0][0] < count, update, start)[1:]


def gathered(X: jax.Array, model: Model, rows: jax.Array, steps: jax.Array, bias: bool) -> tuple[Model, jax.Array]:
    """For rows in random order on a CPU: all the cores fetch a block into the cache, then one plays it."""

    def one_block(model: Model, block: tuple[jax.Array, jax.Array]) -> tuple[Model, jax.Array]:
        return row_by_row(loops.take_rows(X, block[0]), model, None, block[1], bias)

    return _in_blocks(one_block, max(1, _GATHERED_BYTES // (X.shape[1] * X.dtype.itemsize)), model, rows, steps)


def by_blocks(
    source: jax.Array | Gram, model: Model, rows: jax.Array, steps: jax.Array, bias: bool, tuning: Tuning
) -> tuple[Model, jax.Array]:
    """Score a block of rounds at once, then jump from mistake to mistake within the block's Gram matrix."""

    def one_block(model: Model, block: tuple[jax.Array, jax.Array]) -> tuple[Model, jax.Array]:
        rows, steps = block
        if isinstance(source, Gram):
            scores, gram = loops.take(model.w, rows), source.block(rows)
        else:
            Z = loops.take(source, rows)
            finite = features.finite_rows(Z)
            Z = features.keep_rows(Z, finite)
            scores, gram = jnp.where(finite, matmul(Z, model.w), jnp.nan), inner(Z, Z)
        resolved, updated = _resolve(gram, model._replace(w=scores), steps, bias, tuning)
        moves = jnp.where(updated, steps, 0)
        w = source.add_product(model.w, rows, moves) if isinstance(source, Gram) else model.w + matmul(moves, Z)
        return resolved._replace(w=w), updated

    return _in_blocks(one_block, tuning.round_block, model, rows, steps)


def _in_blocks(
    play: Callable[..., Any], size: int, model: Model, rows: jax.Array, steps: jax.Array
) -> tuple[Model, jax.Array]:
    size = loops.tiles_in(rows.shape[0], loops.tiles_in(rows.shape[0], size))
    blocks = jax.tree.map(lambda values: loops.pad_rows(values, size).reshape(-1, size), (rows, steps))
    model, updated = loops.scan(play, model, blocks)
    return model, updated.ravel()[: rows.shape[0]]


def _resolve(gram: jax.Array, model: Model, steps: jax.Array, bias: bool, tuning: Tuning) -> tuple[Model, jax.Array]:
    """Play a block whose scores are `model.w`."""
    size = steps.shape[0]
    places = jnp.arange(size, dtype=jnp.int32)

    def next_mistake(model: Model, after: Any) -> jax.Array:
        return jnp.min(jnp.where((places > after) & is_mistake(steps, model.w + model.b), places, size))

    def update(carry: tuple[jax.Array, Model, jax.Array]) -> tuple[jax.Array, Model, jax.Array]:
        place, model, updated = carry
        updated |= (places == place) & (model.allowance > 0)
        score = loops.at(model.w, place) + model.b
        model = learn(model, loops.at(steps, place), score, lambda w, step: w + step * loops.at(gram, place), bias)
        return next_mistake(model, place), model, updated

    start = next_mistake(model, -1), model, jnp.zeros(size, bool)
    return loops.while_loop(lambda carry: carry[0] < size, update, start, tuning.unroll)[1:]
