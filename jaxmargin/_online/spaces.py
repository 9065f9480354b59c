"""Where a run keeps its model: as weights on the features, or as a coefficient for each training row."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend.hardware import Hardware
from .._backend.shards import UNSHARDED
from .._checks.faults import Fault
from .._matrices.gram import Gram
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import rounds
from .rounds import Model

# On a CPU, the rows of a larger X are gathered ahead of a run in random order.
_CACHED_BYTES = 2**20


class Features(NamedTuple):
    X: Rows
    hardware: Hardware

    @property
    def length(self) -> int:
        return self.X.shape[1]

    def found(self, used: jax.Array) -> dict[Fault, Any]:
        # A bad row shows as a bad score, which saves a pass over X.
        return {}

    def first_coef(self) -> None:
        return None

    def add_updates(self, total: jax.Array, rows: jax.Array, factors: jax.Array) -> jax.Array:
        return total + self.X.combine_few(factors, rows, self.hardware)

    def play(self, model: Model, rows: jax.Array, steps: jax.Array, bias: bool, shuffled: bool) -> Any:
        X, hardware = self
        if hardware.visits_rows:
            scattered = shuffled and X.dense and X.values.nbytes > _CACHED_BYTES
            return (rounds.gathered if scattered else rounds.row_by_row)(X, model, rows, steps, bias)

        in_order = functools.partial(rounds.by_feature_blocks, hardware=hardware)
        with_xla = functools.partial(rounds.in_lockstep if shuffled else in_order, bias=bias)  # type: ignore[arg-type]

        def with_pallas(*given: Any) -> Any:
            from .rounds_gpu import in_registers

            return functools.partial(in_registers, bias=bias, hardware=hardware)(*given)

        if self.length * X.dtype.itemsize > hardware.register_bytes:
            return with_xla(X.values, model, rows, steps)
        return hardware.as_kernel(with_pallas, with_xla, X.values, model, rows, steps)


class Coefficients(NamedTuple):
    """The `w` of its models is K coef."""

    gram: Gram
    flaws: dict[Fault, jax.Array]

    @classmethod
    def of(cls, X: Rows, kernel: BaseKernel, used: jax.Array, hardware: Hardware, *, store: bool) -> "Coefficients":
        rows, _, flaws = kernel.screen(X, used, UNSHARDED, centre=kernel.shift_invariant)
        gram = kernel.gram(rows, UNSHARDED, hardware, original=X)
        return cls(gram.stored() if store else gram, flaws)

    @property
    def length(self) -> int:
        return self.gram.size

    def found(self, used: jax.Array) -> dict[Fault, Any]:
        in_rows = {fault: jnp.any(used & flawed) for fault, flawed in self.flaws.items()}
        return {Fault.KERNEL: self.gram.kernel.invalid(), **in_rows}

    def first_coef(self) -> jax.Array:
        return jnp.zeros_like(self.gram.diagonal)

    def add_updates(self, total: jax.Array, rows: jax.Array, factors: jax.Array) -> jax.Array:
        return total.at[rows].add(factors, mode="drop")

    def play(self, model: Model, rows: jax.Array, steps: jax.Array, bias: bool, shuffled: bool) -> Any:
        return rounds.by_gram_blocks(self.gram, model, rows, steps, bias)


Space = Features | Coefficients
