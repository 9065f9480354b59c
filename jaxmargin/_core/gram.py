"""The Gram matrix, stored or recomputed, behind blocks and products.

Rows are named by ids that count through all shards. An id out of range is padding, and has weight zero.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from . import features, loops
from .kernels import BaseKernel, Linear, Precomputed, ProductKernel
from .numerics import inner, matmul, self_inner
from .shards import Shards
from .sparse import SparseRows
from .tuning import Tuning

_STATIC = {"static": True}
_ROWS_PER_PASS = 8
# From this many features, mirroring a product is cheaper than computing it again.
_MIRRORED_WIDTH = 512


@dataclasses.dataclass(frozen=True)
class Gram:
    kernel: BaseKernel
    diagonal: jax.Array
    # What `kernel.sensitivity` judges each row by, and the two factors of `kernel.envelope`.
    lengths: jax.Array
    envelope: jax.Array
    reach: jax.Array
    # Whether the diagonal has no rounding error.
    exact_diagonal: bool = dataclasses.field(metadata=_STATIC)
    shards: Shards = dataclasses.field(metadata=_STATIC)
    tuning: Tuning = dataclasses.field(metadata=_STATIC)

    @property
    def size(self) -> int:
        return self.diagonal.shape[0] * self.shards.count

    @property
    def tile_rows(self) -> int:
        """How many rows to handle at once: a power of two."""
        fitting = self.tuning.tile_bytes // (self.diagonal.shape[0] * self.diagonal.dtype.itemsize)
        # Long rows need a wide tile to repay reading all of X.
        least = 64 if self.entry_cost > 32 else 16
        wanted = min(max(fitting, least), self.tuning.tile_rows, 2 * self.size)
        return 1 << (wanted.bit_length() - 1)

    @property
    def entry_cost(self) -> int:
        """Roughly the multiply-adds, at the speed of a matrix product, that one entry of a block takes."""
        raise NotImplementedError

    def rows(self, ids: jax.Array) -> jax.Array:
        """K[ids, :], restricted to this shard's columns."""
        raise NotImplementedError

    def block(self, ids: jax.Array) -> jax.Array:
        """K[ids][:, ids]."""
        raise NotImplementedError

    def add_product(self, scores: jax.Array, ids: jax.Array, weights: jax.Array) -> jax.Array:
        """`scores + weights @ K[ids, :]`, paying only for the weights that are not zero."""

        def add(total: jax.Array, ids: jax.Array, weights: jax.Array) -> jax.Array:
            return total + matmul(weights, self.rows(ids))

        return self.fold_tiles(ids, weights, add, scores)

    def add_full_product(self, scores: jax.Array, weights: jax.Array) -> jax.Array:
        """`scores + K @ weights`."""
        return self.add_product(scores, jnp.arange(self.size, dtype=jnp.int32), self.shards.gather(weights))

    def fold_tiles(self, ids: jax.Array, weights: jax.Array, visit: Callable[..., Any], start: Any) -> Any:
        """Fold `visit(carry, ids, weights)` over tiles of the entries whose weight is not zero."""
        size = self.tile_rows
        places, count = loops.compact(weights != 0, size, serial=self.tuning.serial)
        ids = ids.at[places].get(mode="fill", fill_value=self.size)
        weights = weights.at[places].get(mode="fill", fill_value=0)

        def step(index: jax.Array, carry: Any) -> Any:
            return visit(carry, loops.tile(ids, index, size), loops.tile(weights, index, size))

        return loops.fori_loop(loops.tiles_in(count, size), step, start)

    def part(self, ids: jax.Array) -> Callable[[jax.Array], jax.Array]:
        """A function from places among this shard's rows to K[ids][:, places], which needs no other shard."""
        raise NotImplementedError

    def rounded_part(self, ids: jax.Array) -> Callable[[jax.Array], tuple[jax.Array, jax.Array]]:
        """`part`, with the typical rounding error of each entry in units of epsilon."""
        values_at, own = self.part(ids), self.shards.take(self.lengths, ids)[:, None]

        def at(places: jax.Array) -> tuple[jax.Array, jax.Array]:
            values = values_at(places)
            errors = self.kernel.sensitivity(values, own, loops.take(self.lengths, places)[None, :])
            if self.exact_diagonal:
                errors = jnp.where(self._same(ids, places), values / 2, errors)
            return values, errors

        return at

    def shared_part(self, scores: jax.Array) -> jax.Array:
        """The error that all of a row's values have in common, through its own norm, per unit of its envelope."""
        return jnp.abs(scores) / 2 if self.kernel.shift_invariant else jnp.zeros_like(scores)

    def _same(self, ids: jax.Array, places: jax.Array) -> jax.Array:
        return self.shards.local(ids, self.diagonal.shape[0])[:, None] == places[None, :]


class _Side(NamedTuple):
    X: Any
    norms: Any
    original: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Recomputed(Gram):
    X: features.Features
    # Squared norms of the rows, for a kernel that is a function of inner products.
    norms: jax.Array | None
    # The rows as the caller gave them, if values are to be accurate however far those are from the centre.
    original: jax.Array | None

    @property
    def entry_cost(self) -> int:
        if isinstance(self.X, SparseRows):
            return 10 * self.X.mean_entries
        return self.X.shape[1] * (1 if isinstance(self.kernel, ProductKernel) else 10)

    def _real(self, ids: jax.Array) -> jax.Array:
        """Padding repeats a real row, whose values are finite."""
        return jnp.where(ids < self.size, ids, jnp.min(ids) % self.size)

    def _side(self, take: Callable[[jax.Array], jax.Array], take_rows: Callable[[jax.Array], jax.Array]) -> "_Side":
        X = None if isinstance(self.X, SparseRows) else take_rows(self.X)
        return _Side(X, jax.tree.map(take, self.norms), jax.tree.map(take_rows, self.original))

    def _chosen(self, ids: jax.Array) -> "_Side":
        return self._side(lambda values: self.shards.take(values, ids), lambda X: self.shards.take_rows(X, ids))

    def _values(self, left: "_Side", right: "_Side", same: jax.Array, products: Callable[[], jax.Array]) -> jax.Array:
        if not isinstance(self.kernel, ProductKernel):
            return self.kernel.between(left.X, right.X)
        if self.original is not None:
            return self.kernel.of_rows(products(), (left.norms, right.norms), left.original, right.original)
        values = self.kernel.of_products(products(), left.norms[:, None], right.norms[None, :])
        return jnp.where(same, 1, values) if self.exact_diagonal else values

    def _between(self, ids: jax.Array, left: "_Side", among: Any, right: "_Side", same: jax.Array) -> jax.Array:
        def products() -> jax.Array:
            return self.X.inner(ids, among) if isinstance(self.X, SparseRows) else inner(left.X, right.X)

        return self._values(left, right, same, products)

    def rows(self, ids: jax.Array) -> jax.Array:
        ids, everyone = self._real(ids), _Side(self.X, self.norms, self.original)
        same = self._same(ids, jnp.arange(self.diagonal.shape[0], dtype=jnp.int32))
        return self._between(ids, self._chosen(ids), None, everyone, same)

    def block(self, ids: jax.Array) -> jax.Array:
        ids = self._real(ids)
        chosen = self._chosen(ids)
        return self._between(ids, chosen, ids, chosen, ids[:, None] == ids[None, :])

    def part(self, ids: jax.Array) -> Callable[[jax.Array], jax.Array]:
        ids = self._real(ids)
        chosen = self._chosen(ids)

        def at(places: jax.Array) -> jax.Array:
            others = self._side(lambda values: loops.take(values, places), lambda X: loops.take_rows(X, places))
            return self._between(ids, chosen, places, others, self._same(ids, places))

        return at

    def everything(self) -> jax.Array:
        """`rows` of every id."""
        X, ids = self.X, jnp.arange(self.size, dtype=jnp.int32)
        if not (self.shards.axis_name is None and X.shape[1] >= _MIRRORED_WIDTH and isinstance(X, jax.Array)):
            return self.rows(ids)
        everyone = _Side(X, self.norms, self.original)
        return self._values(everyone, everyone, self._same(ids, ids), lambda: self_inner(X))

    def add_product(self, scores: jax.Array, ids: jax.Array, weights: jax.Array) -> jax.Array:
        if not isinstance(self.kernel, Linear):
            return super().add_product(scores, ids, weights)
        places = self.shards.local(ids, scores.shape[0])
        change = features.combine(self.X, jnp.where(places < scores.shape[0], weights, 0), places)
        return scores + features.times(self.X, self.shards.combine(change))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stored(Gram):
    """A precomputed value that is not finite reads as zero: it belongs to a row that only an invalid lane can use."""

    matrix: jax.Array
    # Whether all of `matrix` is finite. Only a CPU, where a copy is dear, is ever given one that is not.
    finite: jax.Array

    @property
    def entry_cost(self) -> int:
        return 400

    def _readable(self, values: jax.Array) -> jax.Array:
        return finite_part(values) if isinstance(self.kernel, Precomputed) else values

    def whole(self, size: int) -> jax.Array:
        """`block(arange(size))` on one shard, without the gather."""
        return jnp.pad(self._readable(self.matrix), (0, size - self.size))

    def rows(self, ids: jax.Array) -> jax.Array:
        return self._readable(loops.take_rows(self.matrix, ids))

    def part(self, ids: jax.Array) -> Callable[[jax.Array], jax.Array]:
        rows = self.rows(jnp.where(ids < self.size, ids, ids[0]))
        return lambda places: loops.take(rows.T, places).T

    def block(self, ids: jax.Array) -> jax.Array:
        places = self.shards.local(ids, self.matrix.shape[1])
        values = self.matrix.at[ids[:, None], places[None, :]].get(mode="clip", wrap_negative_indices=False)
        if self.shards.axis_name is not None:
            values = self.shards.combine(jnp.where(places[None, :] < self.matrix.shape[1], values, 0))
        return self._readable(values)

    def add_product(self, scores: jax.Array, ids: jax.Array, weights: jax.Array) -> jax.Array:
        if self.tuning.serial:
            return scores + self._readable(add_stored_rows(jnp.zeros_like(scores), self.matrix, ids, weights))
        spread = jnp.zeros(self.size, weights.dtype).at[ids].add(weights, mode="drop")
        return scores + matmul(spread, self.matrix)

    def add_full_product(self, scores: jax.Array, weights: jax.Array) -> jax.Array:
        def whole() -> jax.Array:
            if self.shards.axis_name is None:
                return scores + matmul(self.matrix, weights)
            return scores + matmul(self.shards.gather(weights), self.matrix)

        if not self.tuning.serial:
            return whole()
        # Reading every row on all the cores beats reading most of them on one.
        most = self.shards.sum(weights != 0) > self.size * 3 // 4
        return loops.cond(most & self.finite, whole, lambda: Gram.add_full_product(self, scores, weights))


def finite_part(values: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(values), values, 0)


def add_stored_rows(total: jax.Array, matrix: jax.Array, rows: jax.Array, weights: jax.Array) -> jax.Array:
    """`total + weights @ matrix[rows]` on a CPU: reads in place only the rows whose weight is not zero."""
    places, count = loops.compact(weights != 0, _ROWS_PER_PASS, serial=True)
    # The last pass is filled up with the first row, which unlike an arbitrary one is known to be finite.
    rows = loops.take(rows, jnp.where(places < rows.shape[0], places, places[0]))
    weights = weights.at[places].get(mode="fill", fill_value=0)

    def add(index: jax.Array, total: jax.Array) -> jax.Array:
        members = [index * _ROWS_PER_PASS + k for k in range(_ROWS_PER_PASS)]
        terms = [loops.at(weights, k) * loops.at(matrix, loops.at(rows, k)) for k in members]
        return total + functools.reduce(operator.add, terms)

    return loops.fori_loop(loops.tiles_in(count, _ROWS_PER_PASS), add, total)


def build(X: Any, kernel: BaseKernel, shards: Shards, tuning: Tuning, *, store: bool, original: Any = None) -> Gram:
    """Access to the Gram matrix of screened rows. Given the `original` rows too, it is accurate far from the centre."""
    dense_distances = kernel.shift_invariant and not isinstance(X, SparseRows)
    original = original if dense_distances else None

    def common(diagonal: jax.Array, lengths: jax.Array) -> Any:
        return kernel, diagonal, lengths, *kernel.envelope(lengths), dense_distances, shards, tuning

    if isinstance(kernel, Precomputed):
        X = X if tuning.serial else finite_part(X)
        finite, columns = ~shards.any(~features.finite_rows(X)), X if shards.axis_name is None else X.T
        diagonal = finite_part(shards.diagonal(X))
        return Stored(*common(diagonal, jnp.abs(diagonal)), columns, finite)
    diagonal, norms = kernel.diagonal(X), None
    lengths = jnp.abs(diagonal)
    if isinstance(kernel, ProductKernel):
        X = kernel.scaled(X)
        norms = features.squared_norms(X)
        lengths = norms if original is None else kernel.careful_norms(norms)
    fields = common(diagonal, lengths)
    gram = Recomputed(*fields, X, norms, original)
    return Stored(*fields, _silence_overflow(gram, gram.everything()), jnp.bool(True)) if store else gram


def _silence_overflow(gram: Gram, matrix: jax.Array) -> jax.Array:
    """Another lane may use a row whose values overflow, which this lane's zero weight would not cancel."""
    sound = jnp.isfinite(gram.diagonal)
    return jnp.where(gram.shards.gather(sound)[:, None] & sound[None, :], matrix, 0)
