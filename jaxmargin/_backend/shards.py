"""Reductions and look-ups over rows that may be spread across devices by `shard_map`."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from . import fusing, indexing, loops


@dataclasses.dataclass(frozen=True)
class Shards:
    """The mesh axis that splits the rows, or none. Row ids count through all shards in order."""

    axis_name: Hashable | None = None

    @property
    def count(self) -> int:
        return 1 if self.axis_name is None else lax.axis_size(self.axis_name)

    def combine[T](self, partial: T) -> T:
        """Add up what each shard computed from its own rows."""
        return partial if self.axis_name is None else lax.psum(loops.varying(partial), self.axis_name)

    def highest(self, value: jax.Array) -> jax.Array:
        if self.axis_name is None:
            return value
        number = value.astype(jnp.int32) if value.dtype == bool else value
        return lax.pmax(loops.varying(number), self.axis_name).astype(value.dtype)

    def sums(self, *values: jax.Array) -> tuple[jax.Array, ...]:
        """Of vectors of floats. Reductions that are asked for together share their kernels."""
        return tuple(self.combine(jnp.stack(values).sum(axis=1)))

    def maxima(self, *values: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(map(self.highest, fusing.maxima(*values)))

    def sum(self, values: jax.Array) -> jax.Array:
        return self.combine(fusing.tallies(values)[0] if values.dtype == bool else jnp.sum(values, axis=0))

    def max(self, values: jax.Array) -> jax.Array:
        return self.maxima(values)[0]

    def min(self, values: jax.Array) -> jax.Array:
        return -self.max(-values)

    def any(self, mask: jax.Array) -> jax.Array:
        return self.max(mask)

    def agreed[T](self, tree: T) -> T:
        """Tell `shard_map` that every shard holds the same `tree`."""
        if self.axis_name is None:
            return tree
        first = lax.axis_index(self.axis_name) == 0
        return self.combine(jax.tree.map(lambda leaf: jnp.where(first, leaf, 0), tree))

    def gather(self, values: jax.Array) -> jax.Array:
        return values if self.axis_name is None else lax.all_gather(values, self.axis_name, tiled=True)

    def first_id(self, local_rows: int) -> Any:
        return 0 if self.axis_name is None else lax.axis_index(self.axis_name) * local_rows

    def scattered(self, local_rows: int) -> jax.Array:
        """For each row a number in [0, 1), such that those of neighbours are far apart."""
        ids = self.first_id(local_rows) + jnp.arange(local_rows, dtype=jnp.int32)
        return ((ids * 40503) & 0xFFFF).astype(jnp.float32) / 0x10000

    def diagonal(self, matrix: jax.Array) -> jax.Array:
        """This shard's part of the diagonal of a square matrix, of which it holds some rows."""
        rows = jnp.arange(matrix.shape[0])
        return matrix[rows, self.first_id(matrix.shape[0]) + rows]

    def local(self, ids: jax.Array, local_rows: int) -> jax.Array:
        """Where this shard holds each of `ids`; `local_rows`, which is out of range, if it does not."""
        if self.axis_name is None:
            return ids
        places = ids - self.first_id(local_rows)
        return jnp.where((places >= 0) & (places < local_rows), places, local_rows)

    def take(self, values: jax.Array, ids: jax.Array) -> jax.Array:
        """Rows `ids` of `values`, on every shard. An id out of range gives zeros."""
        places = self.local(ids, values.shape[0])
        return self.combine(indexing.where_rows(places < values.shape[0], indexing.take(values, places)))

    def take_rows(self, matrix: jax.Array, ids: jax.Array) -> jax.Array:
        """Like `take`, but faster, and an id out of range gives any finite row."""
        return indexing.take_rows(matrix, ids) if self.axis_name is None else self.take(matrix, ids)

    def put(self, values: jax.Array, ids: jax.Array, new: Any) -> jax.Array:
        """`values` with rows `ids` replaced. An id out of range is dropped."""
        return values.at[self.local(ids, values.shape[0])].set(new, mode="drop", wrap_negative_indices=False)

    def top(self, priority: jax.Array, size: int) -> jax.Array:
        """The ids of the `size` highest priorities. Rows at -inf never count: ids out of range fill up."""
        rows = priority.shape[0]
        # XLA's CPU back end has a fast top_k for float32 alone.
        best, ids = lax.top_k(priority.astype(jnp.float32), min(size, rows))
        if self.axis_name is not None:
            best, ids = self.gather(best), self.gather(ids + self.first_id(rows))
            best, places = lax.top_k(best, min(size, best.shape[0]))
            ids = ids[places]
        nowhere = rows * self.count
        return indexing.pad_rows(jnp.where(best > -jnp.inf, ids, nowhere), size, nowhere)


UNSHARDED = Shards()
