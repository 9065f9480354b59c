"""The Gram matrix behind blocks and products, and the form of it that is stored.

Rows are named by ids that count through all shards. An id out of range is padding, and has factor zero.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._backend import fusing, indexing, loops
from .._backend.hardware import Hardware
from .._backend.numerics import matmul
from .._backend.shards import UNSHARDED, Shards
from .rows import Rows

_STATIC = {"static": True}
# The `entry_cost` from which computing a value of dense rows costs several times what keeping it does.
DEAR_ENTRY = 300


Then = Callable[[Any, jax.Array], Any]


def as_they_are(kernel: Any, values: jax.Array) -> jax.Array:
    return values


def live_tile(rows: int) -> int:
    """The columns in a tile, when only those before the padding are computed. `rows` must be a multiple of it."""
    return 256 if rows <= 1536 else 512 if rows <= 4096 else 1024 if rows <= 8192 else 2048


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
    def of(cls, kernel: Any, lengths: jax.Array, X: Rows) -> Rounding:
        own = jnp.arange(len(lengths), dtype=jnp.int32)
        prints = X.times(jnp.asarray(np.cos(np.arange(X.shape[1]) * 1.7 + 0.4), X.dtype))
        slots = jax.lax.bitcast_convert_type(prints.astype(jnp.float32), jnp.uint32) % np.uint32(4 * len(own) + 1)
        own, slots = fusing.once((own, slots.astype(jnp.int32)))
        last = indexing.take(
            jnp.zeros(4 * len(own) + 1, jnp.int32).at[slots].max(own, wrap_negative_indices=False), slots
        )
        envelope, reach = kernel.envelope(lengths)
        return cls(lengths, envelope, reach, jnp.where(indexing.take(prints, last) == prints, last, own))

    def error_factors(self, coef: jax.Array) -> jax.Array:
        """Factors on independent errors that add up as those of `coef` do, with repeated rows taken together."""
        together = indexing.take(jnp.zeros_like(coef).at[self.twins].add(coef, wrap_negative_indices=False), self.twins)
        return jnp.sqrt(jnp.abs(coef)) * jnp.sqrt(jnp.maximum(jnp.abs(coef), jnp.abs(together)))


@dataclasses.dataclass(frozen=True)
class Gram:
    kernel: Any
    diagonal: jax.Array
    rounding: Rounding
    # Whether a row's distance from itself is taken as exactly 0.
    exact_diagonal: bool = dataclasses.field(metadata=_STATIC)
    shards: Shards = dataclasses.field(metadata=_STATIC)
    hardware: Hardware = dataclasses.field(metadata=_STATIC)
    # If given, the tiles of columns after so many are padding, and products leave their scores alone.
    live_tiles: jax.Array | None = dataclasses.field(default=None, kw_only=True)

    @property
    def size(self) -> int:
        return self.diagonal.shape[0] * self.shards.count

    @property
    def of_rows(self) -> Gram:
        """The matrix with a line for each row, where this one has a line for each of a row's variables."""
        return self

    @property
    def distinct(self) -> Gram:
        """The matrix without the lines that this one repeats on purpose."""
        return self

    def distinct_ids(self, ids: jax.Array) -> jax.Array:
        return ids

    def on_distinct_rows(
        self,
        add: Callable[..., Any],
        scores: jax.Array,
        ids: jax.Array,
        factors: jax.Array,
        free: jax.Array,
        urgency: jax.Array,
    ) -> tuple[jax.Array, Any]:
        """`add`, which is the cache's `add_product` for `distinct`, on arguments that are for this matrix."""
        return add(scores, ids, factors, free, urgency)

    @property
    def tile_rows(self) -> int:
        """How many rows to handle at once: a power of two."""
        if self.live_tiles is not None or (self.hardware.visits_rows and self.has_long_rows):
            return 128
        fitting = self.hardware.tile_bytes // (self.diagonal.shape[0] * self.diagonal.dtype.itemsize)
        # Long rows need a wide tile to repay reading all of X.
        least = 64 if self.entry_cost > 32 else 16
        wanted = min(max(fitting, least), self.hardware.tile_rows, 2 * self.size)
        return 1 << (wanted.bit_length() - 1)

    @property
    def tile_columns(self) -> int:
        return self.diagonal.shape[0] if self.live_tiles is None else live_tile(self.size)

    @property
    def entry_cost(self) -> int:
        """Roughly the multiply-adds, at the speed of a matrix product, that one entry of a block takes."""
        raise NotImplementedError

    @property
    def has_long_rows(self) -> bool:
        """Whether computing a value costs several times what keeping it would."""
        return False

    @property
    def has_dear_rows_here(self) -> bool:
        """Whether it has long rows, and this device has all of them."""
        return self.has_long_rows and self.shards.axis_name is None

    @property
    def working_set(self) -> int:
        return self.hardware.working_set(self.size, self.entry_cost)

    @property
    def worth_caching(self) -> bool:
        """Whether reading a row that was kept beats what `add_product` does."""
        return self.hardware.visits_rows

    @property
    def recomputes(self) -> bool:
        return True

    def rows(self, ids: jax.Array) -> jax.Array:
        """K[ids, :], restricted to this shard's columns."""
        raise NotImplementedError

    def block(self, ids: jax.Array, others: jax.Array | None = None) -> jax.Array:
        """K[ids][:, others], where those are `ids` too unless they are given."""
        raise NotImplementedError

    def whole(self, size: int) -> jax.Array:
        """The `block` of every id, and of padding up to `size`."""
        return self.block(jnp.arange(size, dtype=jnp.int32))

    def part_width(self, rows: int) -> int:
        """How many columns to take at once, for so many rows."""
        return self.diagonal.shape[0]

    def part(self, ids: jax.Array) -> Callable[..., Any]:
        """A function from `part_width` places, the index of a tile, or None for all, to those columns of K[ids].

        It needs no other shard. Its second argument, if any, is applied to the kernel and the values as they are made.
        """

        def at(places: jax.Array | None, then: Then = as_they_are) -> Any:
            values = self.rows(self._real(ids))
            values = values if places is None else indexing.take(values.T, places).T
            return self.kernel.resolved(lambda kernel: then(kernel, values))

        return at

    def add_product(self, scores: jax.Array, ids: jax.Array, factors: jax.Array) -> jax.Array:
        """`scores + K[:, ids] @ factors`, for vectors or matrices, paying only for the lines that are not zero."""
        places, count = self.hardware.compact(indexing.nonzero_lines(factors), self.tile_rows)
        listed = indexing.take(ids, jnp.where(places < len(ids), places, places[0])), UNSHARDED.take(factors, places)
        return self.add_listed(scores, *fusing.once(listed), count)[0]

    def add_listed(
        self,
        scores: jax.Array,
        ids: jax.Array,
        factors: jax.Array,
        count: jax.Array,
        keep: Callable[[Any, jax.Array, Any, jax.Array], Any] = lambda *_: None,
        kept: Any = None,
    ) -> tuple[jax.Array, Any]:
        """`add_product` when only the first `count` factors are not zero.

        It also folds `keep(kept, tile of rows, tile of columns, values)` over what it computes.
        """
        height, width = self.tile_rows, self.tile_columns

        def add_rows(down: jax.Array, carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
            values_at = self.part(indexing.tile(ids, down, height))

            def add_tile(across: Any, carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
                values = values_at(None if self.live_tiles is None else across)
                sums = indexing.tile(carry[0], across, width) + matmul(indexing.tile(factors, down, height).T, values).T
                return indexing.put_tile(carry[0], across, sums), keep(carry[1], down, across, values)

            return add_tile(0, carry) if self.live_tiles is None else loops.fori_loop(self.live_tiles, add_tile, carry)

        return loops.fori_loop(indexing.tiles_in(count, height), add_rows, (scores, kept))

    def add_full_product(self, scores: jax.Array, factors: jax.Array) -> jax.Array:
        """`scores + K @ factors`."""
        return self.add_product(scores, jnp.arange(self.size, dtype=jnp.int32), self.shards.gather(factors))

    def rounded_part[T](self, ids: jax.Array, values_at: Callable[..., Any]) -> Callable[[Any, Callable[..., T]], T]:
        """A `part`, which hands the values and the typical rounding error of each, in epsilons, to a function."""
        lengths = self.rounding.lengths
        own = self.shards.take_rows(lengths, self._real(ids))

        def at(places: Any, then: Callable[[jax.Array, jax.Array], T]) -> T:
            others = lengths if places is None else indexing.take_rows(lengths, places)

            def with_errors(kernel: Any, values: jax.Array) -> T:
                errors = kernel.sensitivity(values, own[:, None], others[None, :])
                exact = self.exact_diagonal and kernel.shift_invariant
                return then(values, jnp.where(self._same(ids, places), values / 2, errors) if exact else errors)

            return values_at(places, with_errors)

        return at

    def stored(self) -> Gram:
        """The same matrix, with every value computed now."""
        # Another lane may use a row whose values overflow, which this lane's zero factor would not cancel.
        sound = jnp.isfinite(self.diagonal)
        everyone = self.shards.gather(sound)

        def blanked(ids: jax.Array, others: jax.Array | None = None) -> Then:
            down = everyone if len(ids) == self.size else indexing.take_rows(everyone, ids)
            across = sound if others is None else indexing.take_rows(everyone, others)
            return lambda _, values: jnp.where(down[:, None] & across[None, :], values, 0)

        matrix = self._everything(blanked)
        return Stored(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Gram)}, matrix=matrix)

    def _everything(self, then: Callable[..., Then]) -> jax.Array:
        """All the values, after `then(ids, others)` for those rows, and those columns or else all."""
        ids = jnp.arange(self.size, dtype=jnp.int32)
        return self.part(ids)(None, then(ids))

    def _real(self, ids: jax.Array) -> jax.Array:
        """Padding repeats a real row, whose values are finite."""
        return jnp.where(ids < self.size, ids, jnp.minimum(ids[0], self.size - 1))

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
    def recomputes(self) -> bool:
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

    def block(self, ids: jax.Array, others: jax.Array | None = None) -> jax.Array:
        places = self.shards.local(ids if others is None else others, self.matrix.shape[1])
        values = self.matrix.at[ids[:, None], places[None, :]].get(mode="clip", wrap_negative_indices=False)
        if self.shards.axis_name is not None:
            values = self.shards.combine(jnp.where(places[None, :] < self.matrix.shape[1], values, 0))
        return self._readable(values)

    def whole(self, size: int) -> jax.Array:
        if self.shards.axis_name is not None:
            return super().whole(size)
        return jnp.pad(self._readable(self.matrix), (0, size - self.size))

    def add_product(self, scores: jax.Array, ids: jax.Array, factors: jax.Array) -> jax.Array:
        if factors.ndim > 1:
            return super().add_product(scores, ids, factors)
        if self.hardware.visits_rows:
            return scores + self._readable(self.hardware.add_rows(jnp.zeros_like(scores), self.matrix, ids, factors))
        return scores + matmul(jnp.zeros(self.size, factors.dtype).at[ids].add(factors, mode="drop"), self.matrix)

    def add_full_product(self, scores: jax.Array, factors: jax.Array) -> jax.Array:
        def whole() -> jax.Array:
            if self.shards.axis_name is None:
                return scores + matmul(self.matrix, factors)
            return scores + matmul(self.shards.gather(factors).T, self.matrix).T

        if not self.hardware.visits_rows or (
            factors.ndim > 1 and self.finite is True and self.size <= self.hardware.whole_problem
        ):
            return whole()
        # Reading every row on all the cores beats reading most of them on one.
        most = self.shards.sum(indexing.nonzero_lines(factors)) > self.size * 3 // 4
        return loops.cond(most & self.finite, whole, lambda: Gram.add_full_product(self, scores, factors))
