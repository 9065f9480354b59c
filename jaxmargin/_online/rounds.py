"""Ways to play a list of rounds. All make the same updates; they differ in the hardware they suit.

A round is a row and its step, the label times the row's weight. A step of zero skips the round.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import indexing, loops, single_kernel
from .._backend.hardware import Hardware
from .._backend.numerics import inner
from .._matrices.gram import Gram
from .._matrices.rows import DenseRows, Rows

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
        return play_round(model, jnp.where(step != 0, indexing.take(X, row), 0), step, bias)

    return loops.scan(one_round, model, (rows, steps))


def row_by_row(X: Rows, model: Model, rows: jax.Array | None, steps: jax.Array, bias: bool) -> tuple[Model, jax.Array]:
    """For a CPU: a tight loop skips to the next mistake, and only then is anything written.

    Without `rows`, the rounds take the rows of X in order.
    """
    count = steps.shape[0]

    def row_at(place: jax.Array) -> jax.Array:
        return place if rows is None else indexing.at(rows, place)

    def next_mistake(model: Model, after: jax.Array, loop: Any = loops.while_loop) -> tuple[jax.Array, jax.Array]:
        def look(seen: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            return seen[0] + 1, X.row_times(row_at(seen[0] + 1), model.w) + model.b

        def correct(seen: tuple[jax.Array, jax.Array]) -> jax.Array:
            return (seen[0] < count) & ~is_mistake(indexing.at(steps, seen[0]), seen[1])

        return loop(correct, look, look((after, model.b)))

    def update(carry: tuple[Any, Model, jax.Array]) -> tuple[Any, Model, jax.Array]:
        (place, score), model, updated = carry

        def add(w: jax.Array, step: jax.Array) -> jax.Array:
            return X.add_row(row_at(place), step, w)

        learned = learn(model, indexing.at(steps, place), score, add, bias)
        return next_mistake(learned, place), learned, indexing.put(updated, place, model.allowance > 0)

    start = next_mistake(model, jnp.int32(-1), single_kernel.while_loop), model, jnp.zeros(count, bool)
    return single_kernel.while_loop(lambda carry: carry[0][0] < count, update, start)[1:]


def gathered(X: Rows, model: Model, rows: jax.Array, steps: jax.Array, bias: bool) -> tuple[Model, jax.Array]:
    """For rows in random order on a CPU: all the cores fetch a block into the cache, then one plays it."""

    def one_block(model: Model, block: tuple[jax.Array, jax.Array]) -> tuple[Model, jax.Array]:
        return row_by_row(DenseRows(X.chosen(block[0])), model, None, block[1], bias)

    return _in_blocks(one_block, max(1, _GATHERED_BYTES // (X.shape[1] * X.dtype.itemsize)), model, rows, steps)


def by_gram_blocks(gram: Gram, model: Model, rows: jax.Array, steps: jax.Array, bias: bool) -> tuple[Model, jax.Array]:
    """Take the scores of a block of rounds, then jump from mistake to mistake within the block's Gram matrix."""

    def one_block(model: Model, block: tuple[jax.Array, jax.Array]) -> tuple[Model, jax.Array]:
        rows, steps = block
        scored = model._replace(w=indexing.take(model.w, rows))
        resolved, updated = _resolve(gram.block(rows), scored, steps, bias, gram.hardware)
        return resolved._replace(w=gram.add_product(model.w, rows, jnp.where(updated, steps, 0))), updated

    return _in_blocks(one_block, gram.hardware.round_block, model, rows, steps)


def by_feature_blocks(
    X: jax.Array, model: Model, rows: jax.Array, steps: jax.Array, bias: bool, hardware: Hardware
) -> tuple[Model, jax.Array]:
    """The same with a weight vector, for rounds in the given order on an accelerator."""

    def one_block(model: Model, block: tuple[jax.Array, jax.Array]) -> tuple[Model, jax.Array]:
        Z, steps = DenseRows(indexing.take(X, block[0])), block[1]
        finite = Z.finite()
        Z = Z.keep(finite)
        scored = model._replace(w=jnp.where(finite, Z.times(model.w), jnp.nan))
        resolved, updated = _resolve(inner(Z.values, Z.values), scored, steps, bias, hardware)
        return resolved._replace(w=model.w + Z.combine(jnp.where(updated, steps, 0))), updated

    return _in_blocks(one_block, hardware.round_block, model, rows, steps)


def _in_blocks(
    play: Callable[..., Any], size: int, model: Model, rows: jax.Array, steps: jax.Array
) -> tuple[Model, jax.Array]:
    size = indexing.tiles_in(rows.shape[0], indexing.tiles_in(rows.shape[0], size))
    blocks = jax.tree.map(lambda values: indexing.pad_rows(values, size).reshape(-1, size), (rows, steps))
    model, updated = loops.scan(play, model, blocks)
    return model, updated.ravel()[: rows.shape[0]]


def _resolve(
    gram: jax.Array, model: Model, steps: jax.Array, bias: bool, hardware: Hardware
) -> tuple[Model, jax.Array]:
    """Play a block whose scores are `model.w`."""
    size = steps.shape[0]
    places = jnp.arange(size, dtype=jnp.int32)

    def next_mistake(model: Model, after: Any) -> jax.Array:
        return jnp.min(jnp.where((places > after) & is_mistake(steps, model.w + model.b), places, size))

    def update(carry: tuple[jax.Array, Model, jax.Array]) -> tuple[jax.Array, Model, jax.Array]:
        place, model, updated = carry
        updated |= (places == place) & (model.allowance > 0)
        score = indexing.at(model.w, place) + model.b
        model = learn(
            model, indexing.at(steps, place), score, lambda w, step: w + step * indexing.at(gram, place), bias
        )
        return next_mistake(model, place), model, updated

    start = next_mistake(model, -1), model, jnp.zeros(size, bool)
    return loops.while_loop(lambda carry: carry[0] < size, update, start, hardware.unroll)[1:]
