"""Positive definite systems. Their diagonal is at most about 1, and gains a ridge, or as much more as it needs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from . import fusing, indexing, loops
from .numerics import inner, matmul

_GROWTH, _LARGEST_RIDGE = 8, 1e4


def _factor(matrix: jax.Array, ridge: jax.Array) -> jax.Array:
    rows, columns = (lax.broadcasted_iota(jnp.int32, matrix.shape, axis) for axis in (0, 1))
    # Transposing the symmetric matrix gives LAPACK its layout for free.
    return lax.linalg.cholesky(jnp.where(rows == columns, matrix + ridge, matrix).T, symmetrize_input=False)


def _must_retry(factor: jax.Array, ridge: jax.Array) -> jax.Array:
    return jnp.isnan(factor[-1, -1]) & (ridge < _LARGEST_RIDGE)


def ridged(matrix: jax.Array, ridge: float) -> jax.Array:
    """The lower factor."""

    def factorise(attempt: tuple[Any, jax.Array, jax.Array]) -> tuple[Any, jax.Array, jax.Array]:
        factor = _factor(matrix, attempt[1])
        return *fusing.once((_must_retry(factor, attempt[1]), _GROWTH * attempt[1])), factor

    return loops.while_loop(
        lambda attempt: attempt[0], factorise, (jnp.bool(True), jnp.asarray(ridge, matrix.dtype), matrix)
    )[2]


class InTiles(NamedTuple):
    """The lower factor of a matrix whose size is traced. Its work grows with that size, and its code with none."""

    # Those on and below the diagonal, line by line.
    tiles: jax.Array
    lines: jax.Array
    ridge: jax.Array

    @classmethod
    def of(cls, tile_at: Callable[..., jax.Array], lines: jax.Array, most: int, size: int, ridge: jax.Array) -> InTiles:
        """`tile_at(i, j)` is a part of the matrix, which has `lines` of them, and at `most` so many, on each side."""

        def advance(carry: Any) -> Any:
            i, j, ridge, tiles = carry

            def subtract(k: jax.Array, rest: jax.Array) -> jax.Array:
                return rest - inner(_at(tiles, i, k), _at(tiles, j, k))

            def below() -> jax.Array:
                return lax.linalg.triangular_solve(_at(tiles, j, j), rest, lower=True, transpose_a=True)

            rest = tile_at(i, j) if most == 1 else loops.fori_loop(j, subtract, tile_at(i, j))
            found = _factor(rest, ridge) if most == 1 else loops.cond(i == j, lambda: _factor(rest, ridge), below)
            onward = jnp.where(i == j, i + 1, i), jnp.where(i == j, 0, j + 1), ridge
            place = loops.select(_must_retry(found, ridge), (0 * i, 0 * j, _GROWTH * ridge), onward)
            return *fusing.once(place), indexing.put(tiles, _place(i, j), found)

        start = jnp.int32(0), jnp.int32(0), ridge, jnp.zeros((most * (most + 1) // 2, size, size), ridge.dtype)
        *_, ridge, tiles = loops.while_loop(lambda carry: carry[0] < lines, advance, start)
        return cls(tiles, lines, ridge)

    def solve(self, x: jax.Array) -> jax.Array:
        """For a vector with a line for each line of tiles."""

        def substitute(transposed: bool, step: jax.Array, x: jax.Array) -> jax.Array:
            i = self.lines - 1 - step if transposed else step

            def subtract(k: jax.Array, rest: jax.Array) -> jax.Array:
                if transposed:
                    return rest - matmul(indexing.at(x, i + 1 + k), _at(self.tiles, i + 1 + k, i))
                return rest - matmul(_at(self.tiles, i, k), indexing.at(x, k))

            rest = indexing.at(x, i) if len(x) == 1 else loops.fori_loop(step, subtract, indexing.at(x, i))
            options = {"left_side": True, "lower": True, "transpose_a": transposed}
            return indexing.put(x, i, lax.linalg.triangular_solve(_at(self.tiles, i, i), rest, **options))

        x = loops.fori_loop(self.lines, lambda step, x: substitute(False, step, x), x)
        return loops.fori_loop(self.lines, lambda step, x: substitute(True, step, x), x)


def _place(i: jax.Array, j: jax.Array) -> jax.Array:
    return (i * (i + 1) >> 1) + j


def _at(tiles: jax.Array, i: jax.Array, j: jax.Array) -> jax.Array:
    return indexing.at(tiles, _place(i, j))
