"""Kernels that are functions of inner products, which matrix products compute quickly."""

import dataclasses
import operator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from ..._backend import fusing
from ..._backend.hardware import Hardware
from ..._backend.numerics import inner, library_of, matmul
from ..._backend.pytrees import public_pytree
from ..._backend.shards import Shards
from ..._checks import arguments, faults
from ..expansion import Terms
from ..gram import Gram, Rounding
from ..recomputed import OfFeatures, OfProducts
from ..rows import Rows
from .base import BaseKernel

_STATIC = {"static": True}
# Of the highest degree that can be traced.
DEGREE_BITS = 4


class ProductKernel(BaseKernel):
    """A kernel that depends on two rows through their inner product and their norms alone."""

    takes_zero_rows: ClassVar[bool] = True
    _gram_type: ClassVar[type[OfProducts]] = OfProducts

    def of_products(self, products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        """Kernel values from inner products and squared norms that broadcast against them."""
        raise NotImplementedError

    def careful_norms(self, norms: jax.Array) -> jax.Array:
        """The norms by which to judge the rounding of values that went back to the caller's rows where needed."""
        return norms

    def summed_norms(self, norms: jax.Array, width: int) -> jax.Array:
        """The same, allowing for the number of terms in a product."""
        return norms

    def scaled(self, X: jax.Array) -> jax.Array:
        """The values of the rows whose inner products the kernel takes."""
        return X

    def between(self, A: jax.Array, B: jax.Array) -> jax.Array:
        A, B = self.scaled(A), self.scaled(B)
        return self.of_products(inner(A, B), jnp.sum(A * A, axis=1)[:, None], jnp.sum(B * B, axis=1)[None, :])

    def diagonal(self, X: Rows) -> jax.Array:
        norms = X.map(self.scaled).squared_norms()
        return self.of_products(norms, norms, norms)

    def gram(self, X: Rows, shards: Shards, hardware: Hardware, original: Any = None) -> Gram:
        X = X.map(self.scaled)
        norms, original = X.squared_norms(), original if self.shift_invariant and X.dense else None
        lengths = norms if original is None else self.careful_norms(norms)
        rounding = Rounding.of(self, self.summed_norms(lengths, X.shape[1]) if X.dense else lengths, X)
        diagonal, rounding = fusing.once((self.of_products(norms, norms, norms), rounding))
        return self._gram_type(self, diagonal, rounding, X.dense, shards, hardware, X, norms, original)

    @property
    def takes_sparse_rows(self) -> bool:
        return True


@public_pytree
@dataclasses.dataclass(frozen=True)
class Linear(ProductKernel):
    """K(x, z) = x·z."""

    explicit: ClassVar[bool] = True
    _gram_type: ClassVar[type[OfProducts]] = OfFeatures

    def expand(self, terms: Terms, X: Any, new: Any, hardware: Hardware) -> jax.Array:
        return new.times(matmul(X.keep(X.sound(terms.support)).values.T, terms.coef))

    def of_products(self, products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return products

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return _product_error(values, left_norms, right_norms)

    def envelope(self, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (jnp.sqrt(1.25 * norms),) * 2

    def definite(self) -> Any:
        return True


LINEAR = Linear()


class _AffineKernel(ProductKernel):
    """A function of gamma x·z + coef0."""

    gamma: Any
    coef0: Any

    def checked(self, X: Any, shards: int = 1) -> Self:
        numbers = {name: arguments.scalar(getattr(self, name), name, X.dtype) for name in ("gamma", "coef0")}
        return dataclasses.replace(self, **numbers)  # type: ignore[type-var]

    def invalid(self) -> jax.Array:
        return faults.not_finite(self) | (self.gamma < 0)


@public_pytree
@dataclasses.dataclass(frozen=True)
class Polynomial(_AffineKernel):
    """K(x, z) = (gamma x·z + coef0) ** degree. The degree is a Python integer, and is not traced."""

    degree: int = dataclasses.field(default=3, metadata=_STATIC)
    gamma: Any = 1.0
    coef0: Any = 0.0

    def __post_init__(self) -> None:
        if operator.index(self.degree) < 0:
            raise ValueError(f"degree must not be negative, but is {self.degree}.")

    def _power(self, base: jax.Array) -> jax.Array:
        return base ** int(self.degree)

    @property
    def _order(self) -> Any:
        return max(int(self.degree), 1)

    def of_products(self, products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return self._power(self.gamma * products + self.coef0)

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        base = jnp.abs(values) ** (1 / self._order)
        slope = self._order * jnp.where(base > 0, jnp.abs(values) / base, jnp.where(self._order == 1, 1, base))
        return slope * _product_error(base, self.gamma * left_norms, self.gamma * right_norms)

    def envelope(self, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        return ((1.25 * self._order) ** 0.5 * self._power(jnp.sqrt(self.gamma * norms + jnp.abs(self.coef0))),) * 2

    def magnification(self, X: Rows, support: jax.Array) -> int:
        return self._order

    def switch_setting(self) -> tuple[int, Any, Any, int] | None:
        return (1, self.gamma, self.coef0, self.degree) if self.degree < 2**DEGREE_BITS else None

    def definite(self) -> Any:
        return self.coef0 >= 0


@public_pytree
@dataclasses.dataclass(frozen=True)
class Sigmoid(_AffineKernel):
    """K(x, z) = tanh(gamma x·z + coef0). It is indefinite, so a fit has no duality certificate."""

    gamma: Any = 1.0
    coef0: Any = 0.0

    def of_products(self, products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return library_of(products).tanh(self.gamma * products + self.coef0)

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        argument_error = _product_error(values, self.gamma * left_norms, self.gamma * right_norms)
        return jnp.abs(values) + (1 - values**2) * argument_error

    def envelope(self, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (jnp.sqrt(2 + self.gamma * norms),) * 2

    def switch_setting(self) -> tuple[int, Any, Any, int] | None:
        return 2, self.gamma, self.coef0, 1

    def definite(self) -> Any:
        return False


# The linear kernel, for a model that keeps no weight vectors.
LINEAR_BY_PRODUCTS = Polynomial(1, 1.0, 0.0)


def _product_error(products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
    # Partial sums are about as large as the product, or, where terms cancel, a fraction of the norms.
    return jnp.abs(products) + jnp.sqrt(left_norms) * jnp.sqrt(right_norms) / 4
