"""Gram matrices whose values are computed from the rows whenever they are needed."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend import indexing, loops
from .._backend.shards import UNSHARDED, Shards
from .gram import Gram
from .rows import DenseRows, Rows

_LEAST_PART = 1024


class _Side(NamedTuple):
    """The rows along one side of a block."""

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

    def _side(self, ids: jax.Array | None, shards: Shards = UNSHARDED) -> _Side:
        return _Side(self.X.chosen(ids, shards))

    def _values(self, left: _Side, right: _Side, same: jax.Array) -> jax.Array:
        return self.kernel.between(left.chosen, right.chosen)

    def rows(self, ids: jax.Array) -> jax.Array:
        ids = self._real(ids)
        return self._values(self._side(ids, self.shards), self._side(None), self._same(ids, None))

    def block(self, ids: jax.Array) -> jax.Array:
        ids = self._real(ids)
        side = self._side(ids, self.shards)
        return self._values(side, side, ids[:, None] == ids[None, :])

    def part_width(self, rows: int) -> int:
        return min(self.diagonal.shape[0], max(_LEAST_PART, self.hardware.tile_bytes // (256 * rows)))

    def part(self, ids: jax.Array) -> Callable[[jax.Array | None], jax.Array]:
        ids = self._real(ids)
        side = self._side(ids, self.shards)
        return lambda places: self._values(side, self._side(places), self._same(ids, places))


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
        norms = self.norms if ids is None else self.hardware.once(lambda: shards.take(self.norms, ids))
        return _Side(self.X.chosen(ids, shards), norms, self.original and self.original.chosen(ids, shards))

    def _of(self, products: jax.Array, left: _Side, right: _Side, same: jax.Array) -> jax.Array:
        def finished(values: jax.Array) -> jax.Array:
            return jnp.where(same, 1, values) if self.unit_diagonal else values

        if self.original is None:
            return finished(self.kernel.of_products(products, left.norms[:, None], right.norms[None, :]))
        return self.kernel.of_rows(products, (left.norms, right.norms), left.original, right.original, finished)

    def _values(self, left: _Side, right: _Side, same: jax.Array) -> jax.Array:
        return self._of(self.X.inner(left.chosen, right.chosen), left, right, same)

    def _everything(self) -> jax.Array:
        own, products = self._side(None)._replace(chosen=None), self.X.inner_of_all(self.shards)
        everyone = jax.tree.map(self.shards.gather, own)
        if self.original is None or self.size <= _LEAST_PART:
            return self._of(products, everyone, own, self._same(jnp.arange(self.size, dtype=jnp.int32), None))
        # With care, values take several copies of themselves. So turn a few rows at a time into them, in place.
        height = min(self.size, max(64, self.hardware.tile_bytes // 8 // products[0].nbytes))

        def convert(index: jax.Array, matrix: jax.Array) -> jax.Array:
            # The last tile slides back to fit, over rows that are done.
            first = jnp.minimum(index * height, self.size - height)
            ids = self.hardware.once(lambda: first + jnp.arange(height, dtype=jnp.int32))
            left = self.hardware.once(lambda: jax.tree.map(lambda part: indexing.take(part, ids), everyone))
            tile = indexing.tile(matrix, index, height)
            values = self._of(tile, left, own, self._same(ids, None))
            return jax.lax.dynamic_update_slice_in_dim(
                matrix, jnp.where(ids[:, None] >= index * height, values, tile), first, 0
            )

        return loops.fori_loop(indexing.tiles_in(self.size, height), convert, products)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OfFeatures(OfProducts):
    """For the linear kernel, whose products pass through w."""

    @property
    def worth_caching(self) -> bool:
        return False

    def add_product(self, scores: jax.Array, ids: jax.Array, factors: jax.Array) -> jax.Array:
        places = self.shards.local(ids, scores.shape[0])
        change = self.X.combine(jnp.where(places < scores.shape[0], factors, 0), places)
        return scores + self.X.times(self.shards.combine(change))
