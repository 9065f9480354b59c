"""The Gram matrix behind blocks and products, and the form of it that is stored.

Rows are named by ids that count through all shards. An id out of range is padding, and has factor zero.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._backend import indexing, loops
from .._backend.hardware import Hardware
from .._backend.numerics import matmul
from .._backend.shards import Shards
from .rows import Rows

_STATIC = {"static": True}


class Rounding(NamedTuple):
    """For each row, what the rounding of its kernel values depends on."""

    # What `kernel.sensitivity` judges it by.
    lengths: jax.Array
    # The two factors of `kernel.envelope`.
    envelope: jax.Array
    reach: jax.Array
    # The place of a row of this shard that it repeats, or its own. Their rounding errors are the same.
    twins: jax.Array

    @classmethod
    def of(cls, kernel: Any, lengths: jax.Array, X: Rows) -> "Rounding":
        own = jnp.arange(len(lengths), dtype=jnp.int32)
        prints = X.times(jnp.cos(jnp.arange(X.shape[1], dtype=X.dtype) * 1.7 + 0.4))
        slots = jax.lax.bitcast_convert_type(prints.astype(jnp.float32), jnp.uint32) % np.uint32(4 * len(own) + 1)
        last = jnp.zeros(4 * len(own) + 1, jnp.int32).at[slots].max(own)[slots]
        envelope, reach = kernel.envelope(lengths)
        return cls(lengths, envelope, reach, jnp.where(prints[last] == prints, last, own))

    def error_factors(self, coef: jax.Array) -> jax.Array:
        """Factors on independent errors that add up as those of `coef` do, with repeated rows taken together."""
        together = jnp.zeros_like(coef).at[self.twins].add(coef)[self.twins]
        return jnp.sqrt(jnp.abs(coef)) * jnp.sqrt(jnp.maximum(jnp.abs(coef), jnp.abs(together)))


@dataclasses.dataclass(frozen=True)
class Gram:
    kernel: Any
    diagonal: jax.Array
    rounding: Rounding
    # Whether the diagonal is exactly 1.
    unit_diagonal: bool = dataclasses.field(metadata=_STATIC)
    shards: Shards = dataclasses.field(metadata=_STATIC)
    hardware: Hardware = dataclasses.field(metadata=_STATIC)

    @property
    def size(self) -> int:
        return self.diagonal.shape[0] * self.shards.count

    @property
    def tile_rows(self) -> int:
        """How many rows to handle at once: a power of two."""
        fitting = self.hardware.tile_bytes // (self.diagonal.shape[0] * self.diagonal.dtype.itemsize)
        # Long rows need a wide tile to repay reading all of X.
        least = 64 if self.entry_cost > 32 else 16
        wanted = min(max(fitting, least), self.hardware.tile_rows, 2 * self.size)
        return 1 << (wanted.bit_length() - 1)

    @property
    def entry_cost(self) -> int:
        """Roughly the multiply-adds, at the speed of a matrix product, that one entry of a block takes."""
        raise NotImplementedError

    @property
    def worth_caching(self) -> bool:
        """Whether reading a row that was kept beats what `add_product` does."""
        return self.hardware.visits_rows

    def rows(self, ids: jax.Array) -> jax.Array:
        """K[ids, :], restricted to this shard's columns."""
        raise NotImplementedError

    def block(self, ids: jax.Array) -> jax.Array:
        """K[ids][:, ids]."""
        raise NotImplementedError

    def whole(self, size: int) -> jax.Array:
        """The `block` of every id, and of padding up to `size`."""
        return self.block(jnp.arange(size, dtype=jnp.int32))

    def part_width(self, rows: int) -> int:
        """How many columns to take at once, for so many rows."""
        return self.diagonal.shape[0]

    def part(self, ids: jax.Array) -> Callable[[jax.Array | None], jax.Array]:
        """A function from `part_width` places, or None for all, to K[ids][:, places]. It needs no other shard."""
        rows = self.rows(self._real(ids))
        return lambda places: rows

    def add_product(self, scores: jax.Array, ids: jax.Array, factors: jax.Array) -> jax.Array:
        """`scores + factors @ K[ids, :]`, paying only for the factors that are not zero."""
        size = self.tile_rows
        places, count = self.hardware.compact(factors != 0, size)
        ids = ids.at[places].get(mode="fill", fill_value=self.size)
        factors = factors.at[places].get(mode="fill", fill_value=0)

        def add(index: jax.Array, total: jax.Array) -> jax.Array:
            return total + matmul(indexing.tile(factors, index, size), self.rows(indexing.tile(ids, index, size)))

        return loops.fori_loop(indexing.tiles_in(count, size), add, scores)

    def add_full_product(self, scores: jax.Array, factors: jax.Array) -> jax.Array:
        """`scores + K @ factors`."""
        return self.add_product(scores, jnp.arange(self.size, dtype=jnp.int32), self.shards.gather(factors))

    def rounded_part(self, ids: jax.Array) -> Callable[[Any], tuple[jax.Array, jax.Array]]:
        """`part`, with the typical rounding error of each entry in units of epsilon."""
        values_at, lengths = self.part(ids), self.rounding.lengths
        own = self.shards.take_rows(lengths, ids)[:, None]

        def at(places: Any) -> tuple[jax.Array, jax.Array]:
            values = values_at(places)
            errors = self.kernel.sensitivity(
                values, own, (lengths if places is None else indexing.take_rows(lengths, places))[None, :]
            )
            return values, jnp.where(self._same(ids, places), values / 2, errors) if self.unit_diagonal else errors

        return at

    def shared_part(self, scores: jax.Array) -> jax.Array:
        """The error that all of a row's values have in common, through its own norm, per unit of its envelope."""
        return jnp.abs(scores) / 2 if self.kernel.shift_invariant else jnp.zeros_like(scores)

    def stored(self) -> "Gram":
        """The same matrix, with every value computed now."""
        # Another lane may use a row whose values overflow, which this lane's zero factor would not cancel.
        sound = jnp.isfinite(self.diagonal)
        matrix = jnp.where(self.shards.gather(sound)[:, None] & sound[None, :], self._everything(), 0)
        return Stored(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Gram)}, matrix=matrix)

    def _everything(self) -> jax.Array:
        return self.rows(jnp.arange(self.size, dtype=jnp.int32))

    def _real(self, ids: jax.Array) -> jax.Array:
        """Padding repeats a real row, whose values are finite."""
        return self.hardware.once(lambda: jnp.where(ids < self.size, ids, jnp.min(ids) % self.size))

    def _same(self, ids: jax.Array, places: jax.Array | None) -> jax.Array:
        places = jnp.arange(self.diagonal.shape[0], dtype=jnp.int32) if places is None else places
        return self.shards.local(ids, self.diagonal.shape[0])[:, None] == places[None, :]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stored(Gram):
    matrix: jax.Array

    @property
    def entry_cost(self) -> int:
        return 400

    @property
    def worth_caching(self) -> bool:
        return False

    @property
    def finite(self) -> Any:
        """Whether all of `matrix` is."""
        return True

    def _readable(self, values: jax.Array) -> jax.Array:
        return values

    def stored(self) -> Gram:
        return self

    def rows(self, ids: jax.Array) -> jax.Array:
        return self._readable(indexing.take_rows(self.matrix, ids))

    def block(self, ids: jax.Array) -> jax.Array:
        places = self.shards.local(ids, self.matrix.shape[1])
        values = self.matrix.at[ids[:, None], places[None, :]].get(mode="clip", wrap_negative_indices=False)
        if self.shards.axis_name is not None:
            values = self.shards.combine(jnp.where(places[None, :] < self.matrix.shape[1], values, 0))
        return self._readable(values)

    def whole(self, size: int) -> jax.Array:
        if self.shards.axis_name is not None:
            return super().whole(size)
        return jnp.pad(self._readable(self.matrix), (0, size - self.size))

    def add_product(self, scores: jax.Array, ids: jax.Array, factors: jax.Array) -> jax.Array:
        if self.hardware.visits_rows:
            return scores + self._readable(self.hardware.add_rows(jnp.zeros_like(scores), self.matrix, ids, factors))
        return scores + matmul(jnp.zeros(self.size, factors.dtype).at[ids].add(factors, mode="drop"), self.matrix)

    def add_full_product(self, scores: jax.Array, factors: jax.Array) -> jax.Array:
        def whole() -> jax.Array:
            if self.shards.axis_name is None:
                return scores + matmul(self.matrix, factors)
            return scores + matmul(self.shards.gather(factors), self.matrix)

        if not self.hardware.visits_rows:
            return whole()
        # Reading every row on all the cores beats reading most of them on one.
        most = self.shards.sum(factors != 0) > self.size * 3 // 4
        return loops.cond(most & self.finite, whole, lambda: Gram.add_full_product(self, scores, factors))
