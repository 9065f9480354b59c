"""The Gaussian kernel."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend import derivatives, fusing, loops
from ..._backend.lanes import in_any_lane
from ..._backend.numerics import decay, epsilon, inner
from ..._backend.pytrees import public_pytree
from ..._checks import arguments, faults
from .. import distances
from ..rows import Rows
from .products import ProductKernel


@public_pytree
@dataclasses.dataclass(frozen=True)
class RBF(ProductKernel):
    """K(x, z) = exp(-Σ gamma (x - z)²), where `gamma` is one number or one per feature."""

    gamma: Any
    shift_invariant: ClassVar[bool] = True

    @property
    def _common_gamma(self) -> Any:
        return 1 if np.ndim(self.gamma) else self.gamma

    def scaled(self, X: jax.Array) -> jax.Array:
        if not jnp.ndim(self.gamma):
            return X
        # The root's slope is infinite at zero, which must not reach a gradient.
        return X * jnp.sqrt(self.gamma + jnp.finfo(X.dtype).tiny ** 0.5)[None, :]

    def of_products(self, products: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        return decay(self._common_gamma * distances.from_products(products, left_norms, right_norms))

    def of_rows(
        self,
        products: jax.Array,
        norms: tuple[jax.Array, jax.Array],
        A: jax.Array,
        B: jax.Array,
        finished: Callable[[jax.Array], jax.Array] = lambda values: values,
    ) -> jax.Array:
        """`of_products` for a matrix of them, going back to the caller's rows `A` and `B` where they are too coarse.

        `finished` is applied to the values, in the same pass.
        """
        rough = functools.partial(distances.from_products, products, norms[0][:, None], norms[1][None, :])
        return self._of_distances(rough, norms, A, B, lambda found: finished(decay(self._common_gamma * found)))

    def _of_distances(
        self, rough: Callable[[], jax.Array], norms: Any, A: jax.Array, B: jax.Array, then: Callable[..., jax.Array]
    ) -> jax.Array:
        """`then` of the distances, in the same pass as they are made."""
        gamma, scales = self._common_gamma, self.gamma if jnp.ndim(self.gamma) else jnp.ones((), A.dtype)
        (long,) = fusing.maxima(gamma * norms[0] > distances.longest(A.dtype))
        return loops.cond(
            in_any_lane(long),
            lambda: then(distances.mended(rough(), A, B, norms, gamma, scales)),
            lambda: then(rough()),
        )

    def about(self, centre: Any, A: jax.Array, B: jax.Array, *, careful: bool) -> jax.Array:
        if careful:
            return _careful_values(self, centre, A, B)
        return self.between(*(rows - centre[None, :] for rows in (A, B)))

    def _products_about(self, centre: Any, A: jax.Array, B: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        left, right = (self.scaled(rows - centre[None, :]) for rows in (A, B))
        return inner(left, right), (jnp.sum(left * left, axis=1), jnp.sum(right * right, axis=1))

    def careful_norms(self, norms: jax.Array) -> jax.Array:
        return jnp.minimum(norms, distances.longest(norms.dtype) / self._common_gamma)

    def summed_norms(self, norms: jax.Array, width: int) -> jax.Array:
        # A long row's product is often one huge term, at whose size every later one is then rounded.
        return jnp.where(self._common_gamma * norms > 4, norms * max(1, width**0.5 / 4), norms)

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        left, right, eps = self._common_gamma * left_norms, self._common_gamma * right_norms, epsilon(values)
        # Once the exponent itself is in doubt, a value of zero may stand for one, unless the norms rule that out.
        root, margin = jnp.sqrt(left), 6 + 8 * eps * jnp.sqrt(left)
        least, most = jnp.maximum(root - margin, 0) ** 2, (root + margin) ** 2
        lost = (eps * (left + right) > 0.1) & (right >= least) & (right <= most)
        return jnp.where(lost, jnp.minimum(left + right, 1 / eps), values * (0.5 + left + right))

    def shared_error(self, scores: jax.Array) -> jax.Array:
        return jnp.abs(scores) / 2

    def envelope(self, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        # A much longer row is too far away to matter.
        return 1.5 + 2 * self._common_gamma * norms, jnp.ones_like(norms)

    def magnification(self, X: Rows, support: jax.Array) -> jax.Array:
        norm = jnp.max(self.careful_norms(X.centred(support)[0].map(self.scaled).squared_norms()))
        return jnp.maximum(self.sensitivity(jnp.ones_like(norm), norm, norm) / 2, 1)

    @property
    def takes_sparse_rows(self) -> bool:
        return not jnp.ndim(self.gamma)

    def switch_setting(self) -> tuple[int, Any, Any, int] | None:
        return None if jnp.ndim(self.gamma) else (0, self.gamma, 0, 1)

    def distance_scales(self) -> Any:
        return self.gamma

    def checked(self, X: Any, shards: int = 1) -> RBF:
        if arguments.array(self.gamma, "gamma").ndim == 0:
            return RBF(arguments.scalar(self.gamma, "gamma", X.dtype))
        return RBF(arguments.vector(self.gamma, "gamma", X.shape[1], X.dtype, per="feature"))

    def invalid(self) -> jax.Array:
        return faults.bad_weights(self.gamma)

    def definite(self) -> Any:
        return True


@jax.custom_jvp
def _careful_values(kernel: RBF, centre: Any, A: jax.Array, B: jax.Array) -> jax.Array:
    return kernel.of_rows(*kernel._products_about(centre, A, B), A, B)


@functools.partial(_careful_values.defjvp, symbolic_zeros=True)
def _careful_change(primals: Any, tangents: Any) -> Any:
    """The distances change as their rough values do, so no branch is differentiated."""

    def values(kernel: RBF, centre: Any, A: jax.Array, B: jax.Array) -> jax.Array:
        products, norms = kernel._products_about(centre, A, B)
        rough = distances.from_products(products, norms[0][:, None], norms[1][None, :])
        own, fixed, norms, A, B = jax.lax.stop_gradient((kernel, rough, norms, A, B))
        exact = own._of_distances(lambda: fixed, norms, A, B, lambda found: found)
        return decay(kernel._common_gamma * (exact + jnp.where(jnp.isfinite(fixed), rough - fixed, 0)))

    return derivatives.jvp_of_varying(lambda inputs: values(*inputs), primals, tangents)
