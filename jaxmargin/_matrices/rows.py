"""The rows of X, behind the few products that the algorithms need."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from .._backend import fusing, indexing, loops
from .._backend.hardware import Hardware
from .._backend.lanes import in_any_lane
from .._backend.numerics import inner, library_of, matmul, self_inner, short_dot, split_sum, summation_grid
from .._backend.shards import UNSHARDED, Shards
from . import expansion

# From this size, mirroring a product is cheaper than computing it again.
_MIRRORED_SIDE, _MIRRORED_WORK = 512, 2**30
# Entries from which an exact sum reads only the rows that count.
_SUMMED_WHOLE = 2**18


class Rows:
    """What dense and sparse rows both answer. An id out of range is padding."""

    # Whether rows can be subtracted, from one another or from a centre, and be copied as blocks.
    dense: ClassVar[bool]
    values: Any

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def product_cost(self) -> int:
        """Roughly the multiply-adds, at the speed of a matrix product, of one inner product of two rows."""
        raise NotImplementedError

    def map(self, function: Callable[[jax.Array], jax.Array]) -> Self:
        """Apply a function that keeps zero at zero."""
        return dataclasses.replace(self, values=function(self.values))  # type: ignore[type-var]

    def times(self, w: jax.Array) -> jax.Array:
        """`X @ w`."""
        raise NotImplementedError

    def row_times(self, row: jax.Array, w: jax.Array, line: Any = 0) -> jax.Array:
        """`X[row] @ w`, inside a tight loop. If `w` is many vectors end to end, `line` picks one."""
        raise NotImplementedError

    def row_norm(self, row: jax.Array) -> jax.Array:
        """`X[row] @ X[row]`, inside a tight loop."""
        raise NotImplementedError

    def add_row(self, row: jax.Array, factor: jax.Array, total: jax.Array, line: Any = 0) -> jax.Array:
        """`total + factor * X[row]`, inside a tight loop."""
        raise NotImplementedError

    def combine(self, factors: jax.Array, ids: jax.Array | None = None) -> jax.Array:
        """`X[ids].T @ factors`."""
        raise NotImplementedError

    def combine_few(self, factors: jax.Array, ids: jax.Array, hardware: Hardware) -> jax.Array:
        """`combine`, for factors that are mostly zero. Their rows may hold anything."""
        return self.combine(factors, ids)

    def combine_by_line(
        self, factors: jax.Array, ids: jax.Array, lines: jax.Array, count: int, hardware: Hardware
    ) -> jax.Array:
        """`combine_few` for each of `count` lines, of the entries that `lines` gives to it."""
        total = jnp.zeros((count, self.shape[1]), self.dtype)
        if hardware.visits_rows:
            places, moved = hardware.compact(factors != 0)

            def add_row(index: jax.Array, total: jax.Array) -> jax.Array:
                row, factor, line = (indexing.at(part, indexing.at(places, index)) for part in (ids, factors, lines))
                return self.add_row(row, factor, total, line)

            return loops.fori_loop(moved, add_row, total.ravel(), hardware.tight_loop).reshape(total.shape)

        def add_block(total: jax.Array, block: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
            ids, factors, lines = block
            own = jnp.where(jnp.arange(count, dtype=jnp.int32)[:, None] == lines[None, :], factors[None, :], 0)
            return total + matmul(own, self.block(jnp.where(factors != 0, ids, self.shape[0]))), None

        size = hardware.round_block
        blocks = tuple(indexing.pad_rows(part, size).reshape(-1, size) for part in (ids, factors, lines))
        return loops.scan(add_block, total, blocks)[0]

    def exact_combine(self, factors: jax.Array, hardware: Hardware) -> jax.Array:
        """`factors @ X`, with as little error from summing as these rows allow."""
        return self.combine(factors)

    def block(self, ids: jax.Array) -> jax.Array:
        """`X[ids]` as an array, with zeros for padding."""
        raise NotImplementedError

    def chosen(self, ids: jax.Array | None, shards: Shards = UNSHARDED) -> Any:
        """Rows `ids` of any shard, or all of this one's, in the form that `inner` takes."""
        raise NotImplementedError

    def inner(self, left: Any, right: Any) -> jax.Array:
        """The inner products of two sets of `chosen` rows."""
        raise NotImplementedError

    def inner_of_all(self, shards: Shards) -> jax.Array:
        """The inner products of every row with this shard's."""
        everyone = jnp.arange(self.shape[0] * shards.count, dtype=jnp.int32)
        return self.inner(self.chosen(everyone, shards), self.chosen(None))

    def squared_norms(self) -> jax.Array:
        raise NotImplementedError

    def column_magnitudes(self) -> jax.Array:
        """The largest absolute value in each column."""
        raise NotImplementedError

    def finite(self) -> jax.Array:
        # Zero times anything finite is zero, and a product is far faster than a reduction on a CPU.
        return self.times(jax.lax.optimization_barrier(jnp.zeros(self.shape[1], self.dtype))) == 0

    def finite_given(self, sums: jax.Array) -> jax.Array:
        """`finite`, for free if all is well. `sums` has one for each row, which no bad entry leaves finite."""
        suspect = in_any_lane(fusing.maxima(~jnp.isfinite(sums))[0])
        return loops.cond(suspect, jax.lax.stop_gradient(self).finite, lambda: jnp.ones(self.shape[0], bool))

    def keep(self, used: jax.Array) -> Self:
        """With nothing harmful in the rows that are left out."""
        raise NotImplementedError

    def centred(self, used: jax.Array, shards: Shards = UNSHARDED) -> tuple[Self, jax.Array | None]:
        """`keep`, about a centre if these rows can have one, and that centre."""
        return self.keep(used), None

    def padded(self, extra: int) -> Self:
        """With rows of zeros appended."""
        raise NotImplementedError

    def expand(self, terms: expansion.Terms, new: Self, hardware: Hardware) -> jax.Array:
        """The sum of `terms` over these rows, at each of the `new` ones."""
        raise NotImplementedError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DenseRows(Rows):
    values: Any
    dense: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[-2:]

    @property
    def product_cost(self) -> int:
        return self.shape[1]

    def times(self, w: jax.Array) -> jax.Array:
        return matmul(self.values, w)

    def row_times(self, row: jax.Array, w: jax.Array, line: Any = 0) -> jax.Array:
        return short_dot(indexing.at(self.values, row), indexing.tile(w, line, self.shape[1]))

    def row_norm(self, row: jax.Array) -> jax.Array:
        return self.row_times(row, indexing.at(self.values, row))

    def add_row(self, row: jax.Array, factor: jax.Array, total: jax.Array, line: Any = 0) -> jax.Array:
        added = indexing.tile(total, line, self.shape[1]) + factor * indexing.at(self.values, row)
        return indexing.put_tile(total, line, added)

    def combine(self, factors: jax.Array, ids: jax.Array | None = None) -> jax.Array:
        return matmul(factors.T, self.chosen(ids)).T

    def combine_few(self, factors: jax.Array, ids: jax.Array, hardware: Hardware) -> jax.Array:
        return hardware.add_rows(jnp.zeros(self.shape[1], self.dtype), self.values, ids, factors)

    def exact_combine(self, factors: jax.Array, hardware: Hardware) -> jax.Array:
        largest = self.column_magnitudes()

        def of_vector(factors: jax.Array) -> jax.Array:
            grid = summation_grid(jnp.sum(jnp.abs(factors)) * largest)[None, :]
            if self.values.size <= _SUMMED_WHOLE or not hardware.visits_rows:
                return jnp.add(*split_sum(factors[:, None] * self.values, grid, 0))
            size = max(_SUMMED_WHOLE // 4 // len(largest), 16)
            ids, count = hardware.compact(factors != 0, size)

            def add(index: jax.Array, totals: jax.Array) -> jax.Array:
                some = indexing.tile(ids, index, size)
                return totals + jnp.stack(
                    split_sum(UNSHARDED.take(factors, some)[:, None] * self.chosen(some), grid, 0)
                )

            zeros = jnp.zeros((2, len(largest)), self.dtype)
            return loops.fori_loop(indexing.tiles_in(count, size), add, zeros).sum(axis=0)

        return of_vector(factors) if factors.ndim == 1 else jax.lax.map(of_vector, factors.T).T

    def block(self, ids: jax.Array) -> jax.Array:
        return DenseRows(self.chosen(ids)).keep(ids < self.shape[0]).values

    def chosen(self, ids: jax.Array | None, shards: Shards = UNSHARDED) -> jax.Array:
        return self.values if ids is None else shards.take_rows(self.values, ids)

    def inner(self, left: jax.Array, right: jax.Array) -> jax.Array:
        return inner(left, right)

    def inner_of_all(self, shards: Shards) -> jax.Array:
        rows, width = self.shape
        mirrored = (
            shards.axis_name is None and min(rows, width) >= _MIRRORED_SIDE and rows * rows * width >= _MIRRORED_WORK
        )
        return self_inner(self.values) if mirrored else inner(shards.gather(self.values), self.values)

    def squared_norms(self) -> jax.Array:
        return jnp.einsum("ij,ij->i", self.values, self.values, precision="highest")

    def column_magnitudes(self) -> jax.Array:
        return jnp.max(jnp.abs(self.values), axis=0)

    def keep(self, used: jax.Array) -> DenseRows:
        return DenseRows(jnp.where(used[:, None], self.values, 0))

    def centred(self, used: jax.Array, shards: Shards = UNSHARDED) -> tuple[DenseRows, jax.Array]:
        centre = centre_of(self.values, used, shards)
        return DenseRows(self.values - centre[None, :]).keep(used), centre

    def padded(self, extra: int) -> DenseRows:
        return DenseRows(jnp.pad(self.values, ((0, extra), (0, 0))))

    def sound(self, support: jax.Array) -> jax.Array:
        """The rows of `support` in any lane. A broken row that another lane uses must not spoil this one."""
        return in_any_lane(support) & in_any_lane(jax.lax.stop_gradient(self).finite())

    def expand(self, terms: expansion.Terms, new: DenseRows, hardware: Hardware) -> jax.Array:
        live = terms.live is not None and terms.kernel.takes_zero_rows and hardware.visits_rows
        terms = terms if live else terms._replace(support=self.sound(terms.support))
        centre = centre_of(self.values, terms.support) if terms.kernel.shift_invariant else None
        if live:
            return expansion.in_live_tiles(terms, self.values, centre, new.values)
        return expansion.in_tiles(terms, self.values, centre, new.values, hardware)


def centre_of(X: Any, used: Any, shards: Shards = UNSHARDED) -> Any:
    """A point near the mean of the `used` rows of a NumPy or a JAX array.

    No coordinate of it exceeds twice any nonzero value under it, so subtracting it loses no digit that the rows
    had. The mean itself, pulled by one far row, could round all the others to the same point.
    """
    xp = library_of(X)
    fixed = xp.where(used[:, None], X if xp is np else jax.lax.stop_gradient(X), 0)
    share = used.astype(X.dtype) / xp.maximum(used.sum() if xp is np else shards.sum(used), 1).astype(X.dtype)
    limit = -2 * shards.highest(-xp.where(fixed == 0, xp.inf, abs(fixed)).min(axis=0))
    return xp.clip(shards.combine(share @ fixed if xp is np else matmul(share, fixed)), -limit, limit)
