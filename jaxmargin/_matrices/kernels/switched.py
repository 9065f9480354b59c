"""One kernel that is RBF, Polynomial or Sigmoid by a traced number, so that all of them share compiled programs."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend import hardware, loops
from .base import BaseKernel
from .products import DEGREE_BITS, Polynomial, ProductKernel, Sigmoid
from .rbf import RBF


class _OfTracedDegree(Polynomial):
    def __post_init__(self) -> None:
        pass

    def _power(self, base: jax.Array) -> jax.Array:
        bits, power = jnp.asarray(self.degree).astype(jnp.int32), jnp.ones_like(base)
        for bit in range(DEGREE_BITS):
            power, base = jnp.where(bits & 1 << bit != 0, power * base, power), base * base
        return power

    @property
    def _order(self) -> Any:
        return jnp.maximum(self.degree, 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Switched(ProductKernel):
    """It never centres the rows, which would change two of the kernels, nor goes back to them for long ones."""

    kind: Any
    gamma: Any
    coef0: Any
    degree: Any

    @property
    def _kinds(self) -> tuple[BaseKernel, ...]:
        return RBF(self.gamma), _OfTracedDegree(self.degree, self.gamma, self.coef0), Sigmoid(self.gamma, self.coef0)

    def resolved[T](self, question: Callable[[Any], T]) -> T:
        return hardware.current().switch(self.kind, [lambda own=own: question(own) for own in self._kinds])  # type: ignore[misc]

    def _selected[T](self, question: Callable[[Any], T]) -> T:
        """`resolved`, for answers so small that computing all of them costs less than compiling a branch for each."""
        return loops.select_from(self.kind, [question(own) for own in self._kinds])

    def of_products(self, products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        ask = self.resolved if products.ndim > 1 else self._selected
        return ask(lambda kernel: kernel.of_products(products, left_norms, right_norms))

    def summed_norms(self, norms: jax.Array, width: int) -> jax.Array:
        return self._selected(lambda kernel: kernel.summed_norms(norms, width))

    def shared_error(self, scores: jax.Array) -> jax.Array:
        return self._selected(lambda kernel: kernel.shared_error(scores))

    def envelope(self, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self._selected(lambda kernel: kernel.envelope(norms))

    def invalid(self) -> jax.Array:
        return self._kinds[-1].invalid()

    def definite(self) -> Any:
        return self._selected(lambda kernel: jnp.asarray(kernel.definite()))


def switched(kernel: BaseKernel, dtype: Any) -> Switched | None:
    """A concrete `kernel` in that form, if it has one."""
    if (setting := kernel.switch_setting()) is None:
        return None
    with np.errstate(over="ignore"):
        return Switched(np.int32(setting[0]), *(np.asarray(number).astype(dtype) for number in setting[1:]))
