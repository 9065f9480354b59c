"""Compressed sparse rows, with products written as loops that XLA compiles well for a CPU."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from .._backend import indexing, loops, single_kernel
from .._backend.hardware import Hardware
from .._backend.numerics import matmul
from .._backend.shards import UNSHARDED, Shards
from .expansion import Terms
from .rows import Rows

# Dense columns that one pass over the entries serves: their sums stay in vector registers.
PASS_WIDTH = 64
GROUP = 8


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseRows(Rows):
    """Row i holds `values[k]` at `columns[k]` for `starts[i] <= k < starts[i + 1]`.

    Each row is filled up with zeros to a multiple of `GROUP` entries. No other column repeats within a row.
    """

    values: jax.Array
    columns: jax.Array
    starts: jax.Array
    width: int = dataclasses.field(metadata={"static": True})
    # If given, what each number in `columns` stands for.
    renamed: jax.Array | None = None
    dense: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.starts.shape[-1] - 1, self.width

    @property
    def product_cost(self) -> int:
        return 10 * self.mean_entries

    @property
    def mean_entries(self) -> int:
        return indexing.tiles_in(self.values.shape[-1], self.shape[0])

    def _entry(self, k: jax.Array, line: Any = 0) -> tuple[jax.Array, jax.Array]:
        column = indexing.at(self.columns, k) + line * self.width
        return column if self.renamed is None else indexing.at(self.renamed, column), indexing.at(self.values, k)

    def _fold_places[T](self, row: jax.Array, visit: Callable[[T, jax.Array], T], start: T, stride: int) -> T:
        end = indexing.at(self.starts, row + 1)

        def step(carry: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
            return carry[0] + stride, visit(carry[1], carry[0])

        return loops.while_loop(lambda carry: carry[0] < end, step, (indexing.at(self.starts, row), start))[1]

    def fold_row[T](self, row: jax.Array, visit: Callable[[T, jax.Array, jax.Array], T], start: T) -> T:
        """Fold `visit(carry, column, value)` over the entries of `row`. A row out of range is empty."""
        return self._fold_places(row, lambda carry, k: visit(carry, *self._entry(k)), start, 1)

    def row_times(self, row: jax.Array, dense: jax.Array, line: Any = 0) -> jax.Array:
        def add_group(total: jax.Array, first: jax.Array) -> jax.Array:
            entries = (self._entry(first + offset, line) for offset in range(GROUP))
            # Summed apart from the total, so that a group need not wait for the one before.
            return total + functools.reduce(operator.add, (value * indexing.at(dense, at) for at, value in entries))

        return self._fold_places(row, add_group, jnp.zeros(dense.shape[1:], dense.dtype), GROUP)

    def row_norm(self, row: jax.Array) -> jax.Array:
        return self.fold_row(row, lambda total, _, value: total + value * value, jnp.zeros((), self.dtype))

    def add_row(self, row: jax.Array, factor: jax.Array, total: jax.Array, line: Any = 0) -> jax.Array:
        def add_group(total: jax.Array, first: jax.Array) -> jax.Array:
            for column, value in (self._entry(first + offset, line) for offset in range(GROUP)):
                total = indexing.put(total, column, indexing.at(total, column) + factor * value)
            return total

        return self._fold_places(jnp.where(jnp.max(jnp.abs(factor)) == 0, self.shape[0], row), add_group, total, GROUP)

    def _over[T](self, rows: jax.Array | None, visit: Callable[[jax.Array, jax.Array, T], T], start: T) -> T:
        """Fold `visit(position, row, carry)` over `rows`, by default all of them."""

        def one(k: jax.Array, carry: T) -> T:
            return visit(k, k if rows is None else indexing.at(rows, k), carry)

        return loops.fori_loop(self.shape[0] if rows is None else rows.shape[0], one, start, single_kernel.while_loop)

    def times(self, dense: jax.Array, rows: jax.Array | None = None, onto: jax.Array | None = None) -> jax.Array:
        """`onto + X[rows] @ dense`, for a vector or up to `PASS_WIDTH` columns."""

        def add(k: jax.Array, row: jax.Array, out: jax.Array) -> jax.Array:
            return indexing.put(out, k, indexing.at(out, k) + self.row_times(row, dense))

        return self._over(rows, add, self._zeros(rows, *dense.shape[1:]) if onto is None else onto)

    def _zeros(self, rows: jax.Array | None, *more: int) -> jax.Array:
        return jnp.zeros((self.shape[0] if rows is None else rows.shape[0], *more), self.dtype)

    def combine(self, factors: jax.Array, ids: jax.Array | None = None) -> jax.Array:
        def add(k: jax.Array, row: jax.Array, total: jax.Array) -> jax.Array:
            return self.add_row(row, indexing.at(factors, k), total)

        return self._over(ids, add, jnp.zeros((self.width, *factors.shape[1:]), self.dtype))

    def dense_columns(self, rows: jax.Array) -> jax.Array:
        """`X[rows].T` as a dense array."""

        def write(k: jax.Array, row: jax.Array, out: jax.Array) -> jax.Array:
            def add(out: jax.Array, column: jax.Array, value: jax.Array) -> jax.Array:
                held = lax.dynamic_slice(out, (column, k), (1, 1), allow_negative_indices=False)
                return lax.dynamic_update_slice(out, held + value, (column, k), allow_negative_indices=False)

            return self.fold_row(row, add, out)

        return self._over(rows, write, jnp.zeros((self.width, rows.shape[0]), self.dtype))

    def _number_columns(self, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A number from 1 up for each column that `rows` use, 0 for the others, and the highest number."""

        def meet(carry: tuple[jax.Array, jax.Array], column: jax.Array, value: jax.Array) -> Any:
            known = indexing.at(carry[0], column)
            new = (known == 0) & (value != 0)
            count = carry[1] + new.astype(jnp.int32)
            return indexing.put(carry[0], column, jnp.where(new, count, known)), count

        start = jnp.zeros(self.width, jnp.int32), jnp.int32(0)
        return self._over(rows, lambda _, row, carry: self.fold_row(row, meet, carry), start)

    def times_rows(self, other: SparseRows, chosen: jax.Array, rows: jax.Array | None = None) -> jax.Array:
        """`X[rows] @ other[chosen].T`, for up to `PASS_WIDTH` chosen rows.

        They are made dense on the columns that they use alone, which keeps them in the cache.
        """
        room = chosen.shape[0] * other.mean_entries
        if self.width <= 2 * room:
            return self.times(other.dense_columns(chosen), rows)
        numbers, count = other._number_columns(chosen)

        def add_part(index: jax.Array, total: jax.Array) -> jax.Array:
            places = numbers - index * room
            packed: dict[str, Any] = {
                "width": room + 1,
                "renamed": jnp.where((places > 0) & (places <= room), places, 0),
            }
            table = indexing.put(
                dataclasses.replace(other, **packed).dense_columns(chosen), 0, jnp.zeros_like(total[0])
            )
            return dataclasses.replace(self, **packed).times(table, rows, total)

        return loops.fori_loop(indexing.tiles_in(count, room), add_part, self._zeros(rows, chosen.shape[0]))

    def inner(self, left: jax.Array, right: jax.Array | None) -> jax.Array:
        parts = indexing.pad_rows(left, PASS_WIDTH, self.shape[0]).reshape(-1, PASS_WIDTH)
        products = lax.map(lambda part: self.times_rows(self, part, right).T, parts)
        return products.reshape(-1, products.shape[-1])[: left.shape[0]]

    def chosen(self, ids: jax.Array | None, shards: Shards = UNSHARDED) -> jax.Array | None:
        return ids

    def block(self, ids: jax.Array) -> jax.Array:
        return self.dense_columns(ids).T

    def squared_norms(self) -> jax.Array:
        return self.map(jnp.square).times(jnp.ones(self.width, self.dtype))

    def column_magnitudes(self) -> jax.Array:
        return jnp.zeros(self.width, self.dtype).at[self.columns].max(jnp.abs(self.values))

    def keep(self, used: jax.Array) -> SparseRows:
        # They come from the estimators, and are already clean.
        return self

    def padded(self, extra: int) -> SparseRows:
        return dataclasses.replace(self, starts=jnp.pad(self.starts, (0, extra), mode="edge"))

    def expand(self, terms: Terms, new: SparseRows, hardware: Hardware) -> jax.Array:
        norms, new_norms = self.squared_norms(), new.squared_norms()[:, None]
        tiles, count = indexing.compact_by_loop(terms.support, PASS_WIDTH)

        def add(index: jax.Array, total: jax.Array) -> jax.Array:
            ids = indexing.tile(tiles, index, PASS_WIDTH)
            values = terms.kernel.of_products(new.times_rows(self, ids), new_norms, UNSHARDED.take(norms, ids)[None, :])
            return total + matmul(values, UNSHARDED.take(terms.coef, ids))

        zeros = jnp.zeros((new.shape[0], *terms.coef.shape[1:]), terms.coef.dtype)
        return loops.fori_loop(indexing.tiles_in(count, PASS_WIDTH), add, zeros)
