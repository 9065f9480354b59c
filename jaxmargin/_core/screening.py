"""Training rows made safe to compute with: checked, blanked where left out, and centred."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from . import features, loops
from .faults import Fault
from .kernels import BaseKernel, Precomputed
from .shards import Shards
from .sparse import SparseRows


class Screened(NamedTuple):
    """The rows, the centre taken from them, and what is wrong with each."""

    X: Any
    centre: jax.Array | None
    flaws: dict[Fault, jax.Array]


def screen(X: Any, kernel: BaseKernel, used: jax.Array, shards: Shards, *, centre: bool) -> Screened:
    """Blank the rows that are left out or broken, and move the rest to their mean if `centre`."""
    if isinstance(kernel, Precomputed):
        return _screen_matrix(X, used, shards)
    norms = features.squared_norms(X)
    finite, in_range = features.finite_rows_given(X, norms), jnp.isfinite(norms)
    flaws = {Fault.FEATURES: ~finite, Fault.OVERFLOW: ~in_range}
    if centre and not isinstance(X, SparseRows):
        middle = features.centre_of(X, used & in_range, shards)
        return Screened(features.keep_rows(X - middle[None, :], used & in_range), middle, flaws)
    return Screened(kernel.keep_rows(X, used & in_range), None, flaws)


def _screen_matrix(K: jax.Array, used: jax.Array, shards: Shards) -> Screened:
    rows, diagonal = K.shape[0], shards.diagonal(K)
    sound = used & jnp.isfinite(diagonal)

    def finite_among_sound() -> jax.Array:
        return jnp.all(jnp.isfinite(K) | ~shards.gather(sound)[None, :], axis=1)

    finite = loops.cond(~shards.any(~features.finite_rows(K)), lambda: jnp.ones(rows, bool), finite_among_sound)
    flaws = {Fault.FEATURES: ~(finite & jnp.isfinite(diagonal))}
    if shards.axis_name is None:
        # Compare the first few rows with the first few columns.
        top, side, pairs = K[:16], K[:, :16].T, sound[:16, None] & sound[None, :]
        differences = jnp.where(pairs, jnp.abs(top - side), 0)
        flaws[Fault.ASYMMETRIC] = jnp.any(differences > 1e-2 * jnp.max(jnp.where(pairs, jnp.abs(top), 0)), axis=0)
    return Screened(K, None, flaws)
