"""The user's own kernel."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ..._backend.pytrees import public_pytree
from ..rows import DenseRows, Rows
from .base import BaseKernel


@public_pytree
@dataclasses.dataclass(frozen=True)
class Kernel(BaseKernel):
    """Your own kernel: `fn(params, x, z)` takes two rows and returns a number. `params` is traced."""

    fn: Callable[[Any, jax.Array, jax.Array], jax.Array] = dataclasses.field(metadata={"static": True})
    params: Any = None

    def _pair(self, x: jax.Array, z: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            value = jnp.asarray(self.fn(self.params, x, z))
        if value.shape != ():
            raise ValueError(f"A kernel's fn must return one number for two rows, not shape {value.shape}.")
        return value.astype(x.dtype)

    def between(self, A: jax.Array, B: jax.Array) -> jax.Array:
        # XLA may hold a (rows, rows, features) intermediate of fn whole, so take a few rows at a time.
        at_once = max(1, min(A.shape[0], 2**24 // max(B.size, 1)))
        against_all = jax.checkpoint(lambda x: jax.vmap(lambda z: self._pair(x, z))(B))
        return jax.lax.map(against_all, A, batch_size=at_once)

    def diagonal(self, X: Rows) -> jax.Array:
        return jax.vmap(self._pair)(X.values, X.values)

    def keep_rows(self, X: Rows, used: jax.Array) -> Rows:
        # A row of zeros may be outside the domain of fn.
        stand_in = jnp.where(jnp.any(used), jax.lax.stop_gradient(X.values[jnp.argmax(used)]), 1)
        return DenseRows(jnp.where(used[:, None], X.values, stand_in[None, :]))

    def pad_rows(self, X: Rows, extra: int) -> Rows:
        return DenseRows(jnp.pad(X.values, ((0, extra), (0, 0)), mode="edge"))
