"""Gram matrices whose values are computed from the rows whenever they are needed."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._backend import fusing, indexing, loops
from .._backend.shards import UNSHARDED, Shards
from .gram import DEAR_ENTRY, Gram, Then, as_they_are
from .rows import DenseRows, Rows

_LEAST_PART = 1024
_MIRRORED_TILE = 704


class _Side(NamedTuple):
    """The rows along one side of a block."""

    ids: jax.Array
    chosen: Any
    norms: Any = None
    original: Any = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OfPairs(Gram):
    """For a kernel that is any function of two rows."""

    X: Rows

    @property
    def entry_cost(self) -> int:
        return 10 * self.X.product_cost

    @property
    def has_long_rows(self) -> bool:
        return self.entry_cost >= (DEAR_ENTRY if self.X.dense else 2000)

    def _side(self, ids: jax.Array | None, shards: Shards = UNSHARDED) -> _Side:
        return _Side(self._named(ids, shards), self.X.chosen(ids, shards))

    def _named(self, ids: jax.Array | None, shards: Shards) -> jax.Array:
        """The ids of rows that are given by their ids, by their places in this shard, or as None for all of it."""
        rows = self.diagonal.shape[0]
        places = jnp.arange(rows, dtype=jnp.int32) if ids is None else ids
        return places if shards == self.shards else places + self.shards.first_id(rows)

    def _values(self, left: _Side, right: _Side, then: Then = as_they_are) -> Any:
        return then(self.kernel, self.kernel.between(left.chosen, right.chosen))

    def block(self, ids: jax.Array, others: jax.Array | None = None) -> jax.Array:
        side = self._side(self._real(ids), self.shards)
        return self._values(side, side if others is None else self._side(self._real(others), self.shards))

    def part_width(self, rows: int) -> int:
        return min(self.diagonal.shape[0], max(_LEAST_PART, self.hardware.tile_bytes // (256 * rows)))

    def part(self, ids: jax.Array) -> Callable[..., Any]:
        side = self._side(self._real(ids), self.shards)

        def at(places: jax.Array | None, then: Then = as_they_are) -> Any:
            if places is None or places.ndim:
                return self._values(side, self._side(places), then)
            tile = functools.partial(indexing.tile, index=places, size=self.tile_columns)
            return self._values(side, jax.tree.map(tile, self._side(None)), then)

        return at


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OfProducts(OfPairs):
    """For a kernel that is a function of inner products and squared norms."""

    norms: jax.Array
    # The rows as the caller gave them, if values are to be accurate however far those are from the centre.
    original: DenseRows | None

    @property
    def entry_cost(self) -> int:
        return self.X.product_cost

    def _side(self, ids: jax.Array | None, shards: Shards = UNSHARDED) -> _Side:
        ids, norms = (ids, self.norms) if ids is None else fusing.once((ids, shards.take(self.norms, ids)))
        original = self.original and self.original.chosen(ids, shards)
        return _Side(self._named(ids, shards), self.X.chosen(ids, shards), norms, original)

    def _of(self, products: jax.Array, left: _Side, right: _Side, then: Then = as_they_are) -> Any:
        def by(kernel: Any) -> jax.Array:
            def finished(values: jax.Array) -> jax.Array:
                exact = self.exact_diagonal and kernel.shift_invariant
                return jnp.where(left.ids[:, None] == right.ids[None, :], 1, values) if exact else values

            if self.original is None:
                return finished(kernel.of_products(products, left.norms[:, None], right.norms[None, :]))
            return kernel.of_rows(products, (left.norms, right.norms), left.original, right.original, finished)

        return self.kernel.resolved(lambda kernel: then(kernel, by(kernel)))

    def _values(self, left: _Side, right: _Side, then: Then = as_they_are) -> Any:
        return self._of(self.X.inner(left.chosen, right.chosen), left, right, then)

    def _by_symmetry(self, then: Callable[..., Then]) -> jax.Array:
        """Each tile on or above the diagonal is computed, and written twice."""
        side = indexing.round_up(indexing.even_size(self.size, _MIRRORED_TILE), 16)
        # The last tile slides back to fit, over values that are done.
        corners = np.minimum(side * np.transpose(np.triu_indices(indexing.tiles_in(self.size, side))), self.size - side)

        def write(index: jax.Array, matrix: jax.Array) -> jax.Array:
            top, left = indexing.at(jnp.asarray(corners, jnp.int32), index)
            down, across = (first + jnp.arange(side, dtype=jnp.int32) for first in (top, left))
            values = jax.lax.optimization_barrier(
                self._values(self._side(down), self._side(across), then(down, across))
            )
            matrix = jax.lax.dynamic_update_slice(matrix, values, (top, left), allow_negative_indices=False)
            return jax.lax.dynamic_update_slice(matrix, values.T, (left, top), allow_negative_indices=False)

        return loops.fori_loop(len(corners), write, jnp.zeros((self.size, self.size), self.diagonal.dtype))

    def _everything(self, then: Callable[..., Then]) -> jax.Array:
        if self.hardware.visits_rows and self.has_dear_rows_here and self.size >= 3 * _MIRRORED_TILE:
            return self._by_symmetry(then)
        own, products = self._side(None)._replace(chosen=None), self.X.inner_of_all(self.shards)
        everyone = jax.tree.map(self.shards.gather, own)
        if self.original is None or self.size <= _LEAST_PART:
            return self._of(products, everyone, own, then(everyone.ids))
        # With care, values take several copies of themselves. So turn a few rows at a time into them, in place.
        height = min(self.size, max(64, self.hardware.tile_bytes // 8 // products[0].nbytes))

        def convert(index: jax.Array, matrix: jax.Array) -> jax.Array:
            # The last tile slides back to fit, over rows that are done.
            first = jnp.minimum(index * height, self.size - height)
            ids = first + jnp.arange(height, dtype=jnp.int32)
            left = fusing.once(jax.tree.map(lambda part: indexing.take(part, ids), everyone))
            tile = indexing.tile(matrix, index, height)
            values = self._of(tile, left, own, then(ids))
            return jax.lax.dynamic_update_slice_in_dim(
                matrix, jnp.where(ids[:, None] >= index * height, values, tile), first, 0
            )

        return loops.fori_loop(indexing.tiles_in(self.size, height), convert, products)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OfFeatures(OfProducts):
    """For the linear kernel, whose products pass through w."""

    @property
    def working_set(self) -> int:
        # Updating the scores costs so little beside a block that rounds may be more, and smaller.
        return self.hardware.working_set(self.size, 3 * self.entry_cost)

    @property
    def worth_caching(self) -> bool:
        return False

    def add_product(self, scores: jax.Array, ids: jax.Array, factors: jax.Array) -> jax.Array:
        places = self.shards.local(ids, scores.shape[0])
        change = self.X.combine(indexing.where_rows(places < len(scores), factors), places)
        return scores + self.X.times(self.shards.combine(change))
