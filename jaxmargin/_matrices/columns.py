"""The Gram matrix of several variables in each row, of which only those in the same column interact."""

import dataclasses

import jax
import jax.numpy as jnp

from .gram import Gram


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class InColumns(Gram):
    """K ⊗ I. Its ids count through the variables, row by row."""

    inner: Gram
    per_row: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, inner: Gram, per_row: int) -> Gram:
        if per_row == 1:
            return inner
        diagonal, rounding = jax.tree.map(lambda leaf: jnp.repeat(leaf, per_row), (inner.diagonal, inner.rounding))
        twins = rounding.twins * per_row + jnp.arange(len(diagonal), dtype=jnp.int32) % per_row
        rounding = rounding._replace(twins=twins)
        return cls(inner.kernel, diagonal, rounding, inner.exact_diagonal, inner.shards, inner.hardware, inner, per_row)

    @property
    def of_rows(self) -> Gram:
        return self.inner

    def add_full_product(self, scores: jax.Array, factors: jax.Array) -> jax.Array:
        return self.inner.add_full_product(*(part.reshape(-1, self.per_row) for part in (scores, factors))).ravel()
