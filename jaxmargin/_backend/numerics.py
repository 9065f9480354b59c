"""Arithmetic whose precision matters."""

import functools
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from . import indexing, loops

# The default is TF32 on recent GPUs and bfloat16 on TPUs: too coarse for a sign or a Gram matrix.
PRECISION = lax.Precision.HIGHEST
# The minimax polynomial for exp(-x) within ½ log 2 of zero, from its highest term. It is off by at most 2e-9.
_DECAY = (0.00138436536, -0.00837415549, 0.041668002, -0.166664313, 0.499999942, -1.00000003, 1.0)
# log 2, as a part whose small multiples are exact, and the rest.
_LOG_TWO = 355 / 512, math.log(2) - 355 / 512


def _is_short(length: Any) -> bool:
    return isinstance(length, int) and length < 8


def _plain(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, precision=PRECISION)


@jax.custom_jvp
@custom_vmap
def _by_reduction(a: jax.Array, b: jax.Array) -> jax.Array:
    """Of a matrix and a vector. Under `vmap` and `grad` it is a product again."""
    return jnp.sum(a[:, None] * b, axis=0) if a.ndim == 1 else jnp.sum(a * b[None, :], axis=1)


@_by_reduction.fun.def_vmap  # type: ignore[attr-defined]
def _batched(size: int, batched: list[bool], a: jax.Array, b: jax.Array) -> tuple[jax.Array, bool]:
    return jax.vmap(_plain, [0 if flag else None for flag in batched])(a, b), True


_by_reduction.defjvps(lambda change, _, a, b: _plain(change, b), lambda change, _, a, b: _plain(a, change))


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    if a.ndim == b.ndim == 2 and b.shape[1] == 1:
        return matmul(a, b[:, 0])[:, None]
    # A CPU takes a product with one vector entry by entry, ten times slower than with two.
    if a.ndim + b.ndim == 3 and jax.default_backend() == "cpu":
        rows, width = (a if b.ndim == 1 else b).shape
        # Even with two it is slow on rows that do not fill its registers.
        if isinstance(rows * width, int) and width > 16 and width % 8 and rows >= 4096:
            return _by_reduction(a, b)
        if a.ndim == 1 and not _is_short(width):
            return _plain(jnp.pad(a[None], ((0, 1), (0, 0))), b)[0]
        if b.ndim == 1 and not _is_short(width):
            return _plain(a, jnp.pad(b[:, None], ((0, 0), (0, 1))))[:, 0]
    return _plain(a, b)


def inner(a: jax.Array, b: jax.Array) -> jax.Array:
    """The inner product of each row of `a` with each row of `b`."""
    return lax.dot_general(a, b, (((a.ndim - 1,), (b.ndim - 1,)), ((), ())), precision=PRECISION)


def _mirrored(rows: jax.Array) -> jax.Array:
    size = indexing.tiles_in(rows.shape[0], 4 * 16) * 16
    parts = dict(enumerate(rows[start : start + size] for start in range(0, rows.shape[0], size)))
    upper = {(i, j): inner(parts[i], parts[j]) for i in parts for j in parts if i <= j}
    return jnp.block([[upper[i, j] if i <= j else upper[j, i].T for j in parts] for i in parts])


def self_inner(rows: jax.Array) -> jax.Array:
    """`inner(rows, rows)`, computing only the blocks on and above the diagonal."""
    count, width = rows.shape
    if width < 4 * count:
        return _mirrored(rows)
    # The blocks are copies. Those of a few columns at a time stay in the cache.
    size = indexing.even_size(width, 2 * count)

    def add(index: jax.Array, total: jax.Array) -> jax.Array:
        # The last tile slides back to fit, over columns that are done.
        first = jnp.minimum(index * size, width - size)
        fresh = first + jnp.arange(size, dtype=jnp.int32) >= index * size
        return total + _mirrored(jnp.where(fresh[None, :], lax.dynamic_slice_in_dim(rows, first, size, 1), 0))

    return loops.fori_loop(indexing.tiles_in(width, size), add, jnp.zeros((count, count), rows.dtype))


def library_of(array: Any) -> Any:
    """For the formulas that the host evaluates too."""
    return np if isinstance(array, np.ndarray) else jnp


def decay(x: jax.Array) -> jax.Array:
    """`exp(-x)` for x ≥ 0."""
    by_hand = isinstance(x, jax.Array) and x.dtype == np.float32 and jax.default_backend() == "cpu"
    return _decay(x) if by_hand else library_of(x).exp(-x)


@jax.custom_jvp
def _decay(x: jax.Array) -> jax.Array:
    """Knowing the sign, it needs fewer instructions than XLA's exponential, and is as accurate."""
    x = lax.select(x > 88, lax.full_like(x, 88), x)
    # Adding this rounds to an integer, and leaves that, with the bias of an exponent, in the low bits.
    rounder = np.float32(1.5 * 2**23 + 127)
    bits = lax.bitcast_convert_type(rounder - x * math.log2(math.e), np.int32)
    power = (bits - rounder.view(np.int32)).astype(np.float32)
    rest = x + power * _LOG_TWO[0] + power * _LOG_TWO[1]
    mantissa = functools.reduce(lambda total, term: total * rest + term, _DECAY[2:], _DECAY[0] * rest + _DECAY[1])
    return mantissa * lax.bitcast_convert_type(bits << 23, np.float32)


_decay.defjvps(lambda change, value, _: -change * value)


def epsilon(like: Any) -> float:
    return float(jnp.finfo(like.dtype).eps)


def tiny(like: Any) -> float:
    return float(jnp.finfo(like.dtype).tiny)


def summation_grid(total_magnitude: jax.Array) -> jax.Array:
    """A power of two whose multiples add without rounding, up to `total_magnitude`."""
    least = tiny(total_magnitude) / epsilon(total_magnitude)
    # The next power of two above a number is twice what is left of it without its mantissa.
    integer, mantissa = f"int{8 * total_magnitude.dtype.itemsize}", jnp.finfo(total_magnitude.dtype).nmant
    bits = lax.bitcast_convert_type(jnp.maximum(total_magnitude, least), integer) >> mantissa << mantissa
    return lax.bitcast_convert_type(bits, total_magnitude.dtype) * (2 * epsilon(total_magnitude))


def split_sum(terms: jax.Array, grid: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    """A sum in two parts: the terms rounded to `grid`, which add exactly, and their small remainders."""
    coarse = jnp.round(terms / grid) * grid
    ones = jnp.ones(terms.shape[axis], terms.dtype)

    def add(part: jax.Array) -> jax.Array:
        return jnp.tensordot(ones, part, (0, axis), precision=PRECISION)

    return add(coarse), add(terms - coarse)


def add_carefully(total: jax.Array, carried: jax.Array, term: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Add `term` to a number that is held in two parts, `total` and the digits that it has no room for."""

    def two_sum(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        # The barrier stops XLA from computing the sum twice, in two different ways.
        a, b, rounded = lax.optimization_barrier((a, b, a + b))
        taken = rounded - a
        return rounded, (a - (rounded - taken)) + (b - taken)

    total, lost = two_sum(total, lax.optimization_barrier(term))
    return two_sum(total, carried + lost)


def short_dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a @ b` for a single-kernel loop, where XLA vectorises elementwise sums but not reductions."""
    if 512 <= len(a) < 4096:
        # At these lengths, a first sum of a few long lines is up to four times as fast as one of many short ones.
        whole = len(a) // 256 * 256
        return _short_sum((a[:whole] * b[:whole]).reshape(-1, 256).sum(0)) + _short_sum(a[whole:] * b[whole:])
    return _short_sum(a * b)


def _short_sum(terms: jax.Array) -> jax.Array:
    width = 16 if len(terms) >= 64 else 8
    whole = len(terms) // width * width
    if whole <= width:
        return terms.sum()
    if whole > 64 * width:
        partial = terms[:whole].reshape(-1, width).sum(0)
    else:
        partial = functools.reduce(operator.add, [terms[k : k + width] for k in range(0, whole, width)])
    if left := len(terms) - whole:
        partial += jnp.where(jnp.arange(width) >= width - left, terms[-width:], 0)
    return partial.sum()


def short_max(values: jax.Array) -> jax.Array:
    """`values.max()` for a single-kernel loop, folded by halves so that XLA vectorises it."""
    least = max(8, len(values) // 32)
    # XLA would cut a chain of more than six folds, and not vectorise its first part.
    while values.shape[0] > least and values.shape[0] % 2 == 0:
        half = values.shape[0] // 2
        values = jnp.maximum(values[:half], values[half:])
    return values.max()
