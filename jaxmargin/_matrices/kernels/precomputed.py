"""A Gram matrix that the caller computed."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from ..._backend import loops
from ..._backend.hardware import Hardware
from ..._backend.lanes import in_any_lane
from ..._backend.numerics import matmul
from ..._backend.pytrees import public_pytree
from ..._backend.shards import Shards
from ..._checks.faults import Fault
from ..expansion import Terms
from ..gram import Gram, Rounding, Stored
from ..rows import DenseRows, Rows
from .base import BaseKernel, Screened


def _finite_part(values: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(values), values, 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Given(Stored):
    """A value that is not finite reads as zero: it belongs to a row that only an invalid lane can use."""

    all_finite: jax.Array

    @property
    def finite(self) -> jax.Array:
        return self.all_finite

    def _readable(self, values: jax.Array) -> jax.Array:
        return _finite_part(values)


@public_pytree
@dataclasses.dataclass(frozen=True)
class Precomputed(BaseKernel):
    """X is the symmetric Gram matrix itself, and new data is K(new, train)."""

    takes_features: ClassVar[bool] = False

    def between(self, A: jax.Array, B: jax.Array) -> jax.Array:
        raise TypeError("Precomputed() has no formula: its values are passed as X.")

    def diagonal(self, X: Rows) -> jax.Array:
        return jnp.diagonal(X.values)

    def gram(self, X: Rows, shards: Shards, hardware: Hardware, original: Any = None) -> Gram:
        # Where rows are read one by one, cleaning each costs less than a copy of them all.
        X = X if hardware.visits_rows else X.map(_finite_part)
        diagonal, columns = _finite_part(shards.diagonal(X.values)), X.values.T if shards.axis_name else X.values
        rounding = Rounding.of(self, jnp.abs(diagonal), X)
        return _Given(self, diagonal, rounding, False, shards, hardware, columns, ~shards.any(~X.finite()))

    def expand(self, terms: Terms, X: Any, new: Any, hardware: Hardware) -> jax.Array:
        read = in_any_lane(terms.support)[None, :]
        if terms.wanted is not None:
            read &= in_any_lane(terms.wanted)[:, None]
        return matmul(jnp.where(read, new.values, 0), terms.coef)

    def against(self, X: Any, used: jax.Array) -> Callable[[jax.Array, jax.Array], jax.Array]:
        return lambda ids, new: new.T[ids]

    def checked(self, X: Any, shards: int = 1) -> Self:
        if X.shape[0] * shards != X.shape[1]:
            raise ValueError(f"With Precomputed(), X must be the square Gram matrix, not shape {X.shape}.")
        return self

    def screen(self, X: Rows, used: jax.Array, shards: Shards, *, centre: bool) -> Screened:
        K, diagonal = X.values, shards.diagonal(X.values)
        sound = used & jnp.isfinite(diagonal)

        def finite_among_sound() -> jax.Array:
            return jnp.all(jnp.isfinite(K) | ~shards.gather(sound)[None, :], axis=1)

        finite = loops.cond(~shards.any(~X.finite()), lambda: jnp.ones(len(K), bool), finite_among_sound)
        flaws = {Fault.FEATURES: ~(finite & jnp.isfinite(diagonal))}
        if shards.axis_name is None:
            # Compare the first few rows with the first few columns.
            top, side, pairs = K[:16], K[:, :16].T, sound[:16, None] & sound[None, :]
            differences, largest = jnp.where(pairs, jnp.abs(top - side), 0), jnp.max(jnp.where(pairs, jnp.abs(top), 0))
            flaws[Fault.ASYMMETRIC] = jnp.any(differences > 1e-2 * largest, axis=0)
        return Screened(X, None, flaws)

    def finite_rows(self, X: Rows) -> jax.Array:
        return jnp.isfinite(self.diagonal(X))

    def keep_rows(self, X: Rows, used: jax.Array) -> Rows:
        return X

    def pad_rows(self, X: Rows, extra: int) -> Rows:
        return DenseRows(jnp.pad(X.values, (0, extra)))

    def differentiable(self, X: Rows) -> Rows:
        return X.map(lambda K: _finite_part(K / 2 + K.T / 2))

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return jnp.abs(values) / 2
