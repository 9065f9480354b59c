"""A list of rounds as one Pallas kernel, which keeps w in registers instead of moving it at every round."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import indexing, lanes, mosaic
from .._backend.hardware import Hardware
from .._backend.mosaic import THREADS, WARPS
from .game import Game, Model, Played, Rounds

# Rounds whose flags share an integer.
_WORD = 32
# A block of threads holds this much of the rows to come, so that a round need not wait for its own.
_BYTES_AHEAD, _MOST_ROWS_AHEAD = 2**14, 4


def in_registers(X: jax.Array, game: Game, model: Model, rounds: Rounds, hardware: Hardware) -> tuple[Model, Played]:
    """For two classes, and a game that writes no moves."""
    play = functools.partial(_play_lanes, hardware=hardware)
    model, mistaken = lanes.run_sharing(play, lambda _: 2**31, X, (game, model, rounds))
    return model, Played(mistaken, None, None)


def _play_lanes(X: jax.Array, many: Any, hardware: Hardware) -> tuple[Model, jax.Array]:
    (game, model, (rows, steps, _)), count, width = many, lanes.count(many), X.shape[1]
    numbers, kind_of_game = jax.tree.flatten(game)
    group = (WARPS,) if hardware.lane_per_warp(count, width * X.dtype.itemsize) else ()
    columns = width + -width % (THREADS // WARPS if group else THREADS)
    ahead = _MOST_ROWS_AHEAD if not group and _MOST_ROWS_AHEAD * columns * X.dtype.itemsize <= _BYTES_AHEAD else 1
    words, copies = indexing.tiles_in(rows.shape[1], _WORD), THREADS // WARPS if group else 1

    def blocks(values: jax.Array, length: int, filler: int = 0) -> jax.Array:
        values = jnp.broadcast_to(values, (count, values.shape[1]))
        widths = (0, -count % WARPS if group else 0), (0, length - values.shape[1])
        return jnp.pad(values, widths, constant_values=jnp.asarray(filler, values.dtype)).reshape(-1, *group, length)

    def play_block(rows: jax.Array, steps: jax.Array, model: Model, numbers: list[jax.Array]) -> Any:
        flags = jax.ShapeDtypeStruct((words, *group, copies), jnp.int32)
        kernel = functools.partial(_kernel, kind_of_game, ahead)
        *final, flags = mosaic.call(kernel, (*model, flags), (), padded, rows, steps, *numbers, *model)
        return final, flags[..., 0].T

    # A skipped round reads a spare row of zeros.
    padded, spare = jnp.pad(X, ((0, 1), (0, columns - width))), X.shape[0]
    model, flags = jax.vmap(play_block)(
        blocks(jnp.where(steps != 0, rows, spare), words * _WORD + ahead, spare),
        blocks(steps, words * _WORD),
        Model(blocks(model.w, columns), blocks(model.b[:, None], copies), blocks(model.allowance[:, None], copies)),
        [blocks(number[:, None], copies) for number in numbers],
    )
    w, b, allowance, flags = (part.reshape(-1, part.shape[-1])[:count] for part in (*model, flags))
    mistaken = (flags[:, :, None] >> jnp.arange(_WORD - 1, -1, -1, dtype=jnp.int32)[None, None, :]) & 1 == 1
    return Model(w[:, :width], b[:, 0], allowance[:, 0]), mistaken.reshape(count, -1)[:, : rows.shape[1]]


def _kernel(kind_of_game: Any, ahead: int, X: Any, rows: Any, steps: Any, *refs: Any) -> None:
    """Plays one lane on all its threads or, if the refs have a leading axis, one lane on each warp."""
    given, final, flags = Model(*refs[-7:-4]), Model(*refs[-4:-1]), refs[-1]
    tile = mosaic.Tile(given.w.shape, given.w.dtype)
    game = jax.tree.unflatten(kind_of_game, [tile.column(number, 0) for number in refs[:-7]])

    def fetch(first: Any) -> list[jax.Array]:
        return [tile.fetch(X, rows, first + k) for k in range(ahead)]

    def one_word(word: jax.Array, carry: Any) -> Any:
        def few_rounds(index: jax.Array, carry: Any) -> Any:
            (model, examples, bits), first = carry, word * _WORD + index * ahead
            upcoming, own_steps = fetch(first + ahead), [tile.column(steps, first + k) for k in range(ahead)]
            for x, step in zip(examples, own_steps, strict=True):
                model, played = game.play_round(model, x, Rounds(None, step))
                bits = jnp.where(played.mistaken, 2 * bits + 1, 2 * bits)
            return model, upcoming, bits

        # The bits may start as anything, since all of them are shifted out.
        *carry, bits = lax.fori_loop(jnp.int32(0), jnp.int32(_WORD // ahead), few_rounds, (*carry, carry[0].allowance))
        tile.store(flags.at[word], bits)
        return tuple(carry)

    start = Model(mosaic.load(given.w), tile.column(given.b, 0), tile.column(given.allowance, 0))
    model, _ = lax.fori_loop(jnp.int32(0), jnp.int32(flags.shape[0]), one_word, (start, fetch(0)))
    final.w[...] = model.w
    tile.store(final.b, model.b)
    tile.store(final.allowance, model.allowance)
