"""Rows that each stand for several adjacent variables, and their Gram matrix. The copies share all their arithmetic."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .._backend.shards import UNSHARDED
from .gram import Gram, Then, as_they_are
from .rows import Rows

_STATIC = {"static": True}


def folded(values: jax.Array, copies: int) -> jax.Array:
    """For each row, the sum over its copies."""
    return values if copies == 1 else values.reshape(-1, copies, *values.shape[1:]).sum(axis=1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RepeatedRows(Rows):
    """It answers what the methods that keep their own w ask."""

    inner_rows: Rows
    copies: int = dataclasses.field(metadata=_STATIC)

    @classmethod
    def of(cls, rows: Rows, copies: int) -> Rows:
        return rows if copies == 1 else cls(rows, copies)

    @property
    def dense(self) -> bool:  # type: ignore[override]
        return self.inner_rows.dense

    @property
    def shape(self) -> tuple[int, int]:
        return self.copies * self.inner_rows.shape[0], self.inner_rows.shape[1]

    def _row(self, ids: jax.Array) -> jax.Array:
        return jax.lax.div(ids, jnp.asarray(self.copies, ids.dtype))

    def times(self, w: jax.Array) -> jax.Array:
        return jnp.repeat(self.inner_rows.times(w), self.copies)

    def row_times(self, row: jax.Array, w: jax.Array, line: Any = 0) -> jax.Array:
        return self.inner_rows.row_times(self._row(row), w, line)

    def add_row(self, row: jax.Array, factor: jax.Array, total: jax.Array, line: Any = 0) -> jax.Array:
        return self.inner_rows.add_row(self._row(row), factor, total, line)

    def combine(self, factors: jax.Array, ids: jax.Array | None = None) -> jax.Array:
        return self.inner_rows.combine(
            *(folded(factors, self.copies), None) if ids is None else (factors, self._row(ids))
        )

    def block(self, ids: jax.Array) -> jax.Array:
        return self.inner_rows.block(self._row(ids))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Repeated(Gram):
    """K ⊗ 11ᵀ."""

    inner: Gram
    copies: int = dataclasses.field(metadata=_STATIC)

    @classmethod
    def of(cls, inner: Gram, copies: int) -> Gram:
        if copies == 1:
            return inner
        diagonal, rounding = jax.tree.map(lambda leaf: jnp.repeat(leaf, copies), (inner.diagonal, inner.rounding))
        rounding = rounding._replace(twins=rounding.twins * copies)
        return cls(inner.kernel, diagonal, rounding, inner.exact_diagonal, inner.shards, inner.hardware, inner, copies)

    @property
    def distinct(self) -> Gram:
        return self.inner

    @property
    def working_set(self) -> int:
        return self.inner.working_set

    def distinct_ids(self, ids: jax.Array) -> jax.Array:
        return ids // self.copies

    def block(self, ids: jax.Array, others: jax.Array | None = None) -> jax.Array:
        return self.inner.block(ids // self.copies, None if others is None else others // self.copies)

    def part_width(self, rows: int) -> int:
        return self.inner.part_width(rows)

    def part(self, ids: jax.Array) -> Callable[..., Any]:
        values_at = self.inner.part(ids // self.copies)

        def at(places: Any, then: Then = as_they_are) -> Any:
            return values_at(places // self.copies, then)

        return at

    def _added(self, scores: jax.Array, change: jax.Array) -> jax.Array:
        # An audit may have corrected one copy's score, so each keeps its own.
        return scores + jnp.repeat(change, self.copies)

    def add_product(self, scores: jax.Array, ids: jax.Array, factors: jax.Array) -> jax.Array:
        return self._added(
            scores, self.inner.add_product(jnp.zeros_like(self.inner.diagonal), ids // self.copies, factors)
        )

    def add_full_product(self, scores: jax.Array, factors: jax.Array) -> jax.Array:
        zeros = jnp.zeros_like(self.inner.diagonal)
        return self._added(scores, self.inner.add_full_product(zeros, folded(factors, self.copies)))

    def on_distinct_rows(
        self,
        add: Callable[..., Any],
        scores: jax.Array,
        ids: jax.Array,
        factors: jax.Array,
        free: jax.Array,
        urgency: jax.Array,
    ) -> tuple[jax.Array, Any]:
        rows, zeros = ids // self.copies, jnp.zeros_like(self.inner.diagonal)
        # The list is the same on every shard, so its copies are matched within it.
        order = jnp.zeros(self.inner.size, jnp.int32).at[rows].max(jnp.arange(len(ids), dtype=jnp.int32), mode="drop")
        leaders = jnp.where(rows < self.inner.size, UNSHARDED.take(order, rows), len(ids))
        factors, free = (
            jnp.zeros_like(factors).at[leaders].add(part.astype(factors.dtype), mode="drop") for part in (factors, free)
        )
        rows = jnp.where(leaders == jnp.arange(len(ids), dtype=jnp.int32), rows, self.inner.size)
        urgency = urgency.reshape(-1, self.copies)
        urgency = jnp.where(urgency.min(axis=1) > -jnp.inf, urgency.max(axis=1), -jnp.inf)
        change, kept = add(zeros, rows, factors, free > 0, urgency)
        return self._added(scores, change), kept
