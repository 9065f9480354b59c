"""Kernels. Each is a pytree whose numbers are traced, and gives its Gram matrix when called."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from . import arguments, distances, faults, features, loops, programs
from .lanes import in_any_lane
from .numerics import epsilon, inner

_STATIC = {"static": True}


class BaseKernel:
    # Whether moving every row by the same vector leaves the kernel unchanged.
    shift_invariant: ClassVar[bool] = False

    def __call__(self, A: ArrayLike, B: ArrayLike) -> jax.Array:
        """The matrix of K(a, b) for each row a of `A` and b of `B`."""
        left, right = arguments.matrix(A, "A"), arguments.matrix(B, "B")
        if left.shape[1] != right.shape[1]:
            raise ValueError(f"A and B must have the same features, but have {left.shape[1]} and {right.shape[1]}.")
        dtype = jnp.promote_types(left.dtype, right.dtype)
        left, right = left.astype(dtype, copy=False), right.astype(dtype, copy=False)
        return _matrix(self.checked(right), left, right)

    def between(self, A: jax.Array, B: jax.Array) -> jax.Array:
        raise NotImplementedError

    def about(self, centre: jax.Array, A: jax.Array, B: jax.Array, *, careful: bool) -> jax.Array:
        """`between`, computed about a `centre` if that helps. With `careful`, it is accurate however far they are."""
        return self.between(A, B)

    def diagonal(self, X: Any) -> jax.Array:
        raise NotImplementedError

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        """The typical rounding error in `values`, in units of the dtype's epsilon."""
        return 2 * jnp.abs(values)

    def envelope(self, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Factors a and b for each row, such that no value Kᵢⱼ or its `sensitivity` exceeds aᵢbⱼ.

        `norms` are the rows' squared norms for a `ProductKernel`, and otherwise the diagonal.
        """
        return (jnp.sqrt(2 * norms),) * 2

    def checked(self, X: Any) -> Self:
        """This kernel with its parameters in the dtype of `X`. Raises if their shapes do not suit it."""
        return self

    def keep_rows(self, X: Any, used: jax.Array) -> Any:
        """`X` with something harmless in the rows that are left out."""
        return features.keep_rows(X, used)

    def pad_rows(self, X: Any, extra: int) -> Any:
        """`X` with `extra` harmless rows appended."""
        return features.pad_rows(X, X.shape[0] + extra)

    def invalid(self) -> jax.Array:
        return faults.not_finite(self)

    def harmless(self) -> Self:
        """This kernel, with ones for parameters if they are invalid."""
        invalid = self.invalid()
        return jax.tree.map(lambda leaf: jnp.where(invalid, jnp.ones_like(leaf), leaf), self)

    def definite(self) -> Any:
        """Whether the kernel is known to be positive semi-definite; None if only its values can tell."""
        return None

    def known_indefinite(self) -> Any:
        return self.definite() is not None and ~jnp.asarray(self.definite())


@programs.jit()
def _matrix(kernel: BaseKernel, left: jax.Array, right: jax.Array) -> jax.Array:
    return kernel.about(features.centre_of(right, features.finite_rows(right)), left, right, careful=True)


class ProductKernel(BaseKernel):
    """A kernel that depends on two rows through their inner product and their norms alone."""

    def of_products(self, products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        """Kernel values from inner products and squared norms that broadcast against them."""
        raise NotImplementedError

    def of_rows(self, products: jax.Array, norms: tuple[jax.Array, jax.Array], A: jax.Array, B: jax.Array) -> jax.Array:
        """`of_products` for a matrix of them, going back to the caller's rows `A` and `B` where they are too coarse."""
        return self.of_products(products, norms[0][:, None], norms[1][None, :])

    def careful_norms(self, norms: jax.Array) -> jax.Array:
        """The norms by which to judge the rounding of `of_rows`."""
        return norms

    def scaled(self, X: Any) -> Any:
        """The rows whose inner products the kernel takes."""
        return X

    def between(self, A: jax.Array, B: jax.Array) -> jax.Array:
        A, B = self.scaled(A), self.scaled(B)
        return self.of_products(inner(A, B), jnp.sum(A * A, axis=1)[:, None], jnp.sum(B * B, axis=1)[None, :])

    def diagonal(self, X: Any) -> jax.Array:
        norms = features.squared_norms(self.scaled(X))
        return self.of_products(norms, norms, norms)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Linear(ProductKernel):
    """K(x, z) = x·z."""

    def of_products(self, products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return products

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return _product_error(values, left_norms, right_norms)

    def envelope(self, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (jnp.sqrt(1.25 * norms),) * 2

    def definite(self) -> Any:
        return True


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RBF(ProductKernel):
    """K(x, z) = exp(-Σ gamma (x - z)²), where `gamma` is one number or one per feature."""

    gamma: Any
    shift_invariant: ClassVar[bool] = True

    @property
    def _common_gamma(self) -> Any:
        return 1 if jnp.ndim(self.gamma) else self.gamma

    def scaled(self, X: Any) -> Any:
        if not jnp.ndim(self.gamma):
            return X
        # The root's slope is infinite at zero, which must not reach a gradient.
        return X * jnp.sqrt(self.gamma + jnp.finfo(X.dtype).tiny ** 0.5)[None, :]

    def of_products(self, products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return jnp.exp(-self._common_gamma * distances.from_products(products, left_norms, right_norms))

    def of_rows(self, products: jax.Array, norms: tuple[jax.Array, jax.Array], A: jax.Array, B: jax.Array) -> jax.Array:
        gamma, shaped = self._common_gamma, (products, norms[0][:, None], norms[1][None, :])

        def mended() -> jax.Array:
            scales = self.gamma if jnp.ndim(self.gamma) else jnp.ones((), A.dtype)
            return jnp.exp(-gamma * distances.mended(distances.from_products(*shaped), A, B, norms, gamma, scales))

        left, right = (jnp.any(jax.lax.stop_gradient(gamma * own) > distances.longest(A.dtype)) for own in norms)
        return loops.cond(in_any_lane(left & right), mended, lambda: self.of_products(*shaped))

    def about(self, centre: jax.Array, A: jax.Array, B: jax.Array, *, careful: bool) -> jax.Array:
        left, right = (rows - centre[None, :] for rows in (A, B))
        if not careful:
            return self.between(left, right)
        left, right = self.scaled(left), self.scaled(right)
        return self.of_rows(inner(left, right), (jnp.sum(left * left, axis=1), jnp.sum(right * right, axis=1)), A, B)

    def careful_norms(self, norms: jax.Array) -> jax.Array:
        return jnp.minimum(norms, distances.longest(norms.dtype) / self._common_gamma)

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        left, right, eps = self._common_gamma * left_norms, self._common_gamma * right_norms, epsilon(values)
        # Once the exponent itself is in doubt, a value of zero may stand for one, unless the norms rule that out.
        apart = jnp.abs(jnp.sqrt(left) - jnp.sqrt(right)) > 6 + 8 * eps * jnp.sqrt(left)
        lost = (eps * (left + right) > 0.1) & ~apart
        return jnp.where(lost, jnp.minimum(left + right, 1 / eps), values * (0.5 + left + right))

    def envelope(self, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        # A much longer row is too far away to matter.
        return 1.5 + 2 * self._common_gamma * norms, jnp.ones_like(norms)

    def checked(self, X: Any) -> "RBF":
        if arguments.array(self.gamma, "gamma").ndim == 0:
            return RBF(arguments.scalar(self.gamma, "gamma", X.dtype))
        return RBF(arguments.vector(self.gamma, "gamma", X.shape[1], X.dtype, per="feature"))

    def invalid(self) -> jax.Array:
        return faults.bad_weights(self.gamma)

    def definite(self) -> Any:
        return True


class _AffineKernel(ProductKernel):
    """A function of gamma x·z + coef0."""

    gamma: Any
    coef0: Any

    def checked(self, X: Any) -> Self:
        numbers = {name: arguments.scalar(getattr(self, name), name, X.dtype) for name in ("gamma", "coef0")}
        return dataclasses.replace(self, **numbers)  # type: ignore[type-var]

    def invalid(self) -> jax.Array:
        return faults.not_finite(self) | (self.gamma < 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Polynomial(_AffineKernel):
    """K(x, z) = (gamma x·z + coef0) ** degree. The degree is a Python integer, and is not traced."""

    degree: int = dataclasses.field(default=3, metadata=_STATIC)
    gamma: Any = 1.0
    coef0: Any = 0.0

    def __post_init__(self) -> None:
        if operator.index(self.degree) < 0:
            raise ValueError(f"degree must not be negative, but is {self.degree}.")

    def of_products(self, products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return (self.gamma * products + self.coef0) ** int(self.degree)

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        degree = max(int(self.degree), 1)
        base = jnp.abs(values) ** (1 / degree)
        return degree * base ** (degree - 1) * _product_error(base, self.gamma * left_norms, self.gamma * right_norms)

    def envelope(self, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        base = self.gamma * norms + jnp.abs(self.coef0)
        return ((1.25 * max(self.degree, 1)) ** 0.5 * base ** (self.degree / 2),) * 2

    def definite(self) -> Any:
        return self.coef0 >= 0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sigmoid(_AffineKernel):
    """K(x, z) = tanh(gamma x·z + coef0). It is indefinite, so a fit has no duality certificate."""

    gamma: Any = 1.0
    coef0: Any = 0.0

    def of_products(self, products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return jnp.tanh(self.gamma * products + self.coef0)

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        argument_error = _product_error(values, self.gamma * left_norms, self.gamma * right_norms)
        return jnp.abs(values) + (1 - values**2) * argument_error

    def envelope(self, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (jnp.sqrt(2 + self.gamma * norms),) * 2

    def definite(self) -> Any:
        return False


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Precomputed(BaseKernel):
    """X is the symmetric Gram matrix itself, and new data is K(new, train)."""

    def between(self, A: jax.Array, B: jax.Array) -> jax.Array:
        raise TypeError("Precomputed() has no formula: its values are passed as X.")

    def diagonal(self, X: Any) -> jax.Array:
        return jnp.diagonal(X)

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return jnp.abs(values) / 2

    def pad_rows(self, X: Any, extra: int) -> Any:
        return jnp.pad(X, (0, extra))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Kernel(BaseKernel):
    """Your own kernel: `fn(params, x, z)` takes two rows and returns a number. `params` is traced."""

    fn: Callable[[Any, jax.Array, jax.Array], jax.Array] = dataclasses.field(metadata=_STATIC)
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

    def diagonal(self, X: Any) -> jax.Array:
        return jax.vmap(self._pair)(X, X)

    def keep_rows(self, X: Any, used: jax.Array) -> Any:
        # A row of zeros may be outside the domain of fn.
        stand_in = jnp.where(jnp.any(used), jax.lax.stop_gradient(X[jnp.argmax(used)]), 1)
        return jnp.where(used[:, None], X, stand_in[None, :])

    def pad_rows(self, X: Any, extra: int) -> Any:
        return jnp.pad(X, ((0, extra), (0, 0)), mode="edge")


def _product_error(products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
    # Partial sums are about as large as the product, or, where terms cancel, a fraction of the norms.
    return jnp.abs(products) + jnp.sqrt(left_norms) * jnp.sqrt(right_norms) / 4


def checked(kernel: Any, X: Any, shards: int = 1) -> BaseKernel:
    """A public function's `kernel` argument, made to suit the training rows `X`."""
    if not isinstance(kernel, BaseKernel):
        raise TypeError(
            "kernel must be one of Linear(), RBF(gamma), Polynomial(degree, gamma, coef0), Sigmoid(gamma, coef0), "
            f"Precomputed() or Kernel(fn, params), not {kernel!r}."
        )
    if isinstance(kernel, Precomputed) and X.shape[0] * shards != X.shape[1]:
        raise ValueError(f"With Precomputed(), X must be the square Gram matrix, not shape {X.shape}.")
    return kernel.checked(X)
