"""The rows of X, dense or sparse, behind the few products that the algorithms need."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import loops
from .lanes import in_any_lane
from .numerics import matmul, split_sum, summation_grid
from .shards import Shards
from .sparse import SparseRows

Features = jax.Array | SparseRows


def times(X: Features, w: jax.Array) -> jax.Array:
    """`X @ w`."""
    return X.times(w) if isinstance(X, SparseRows) else matmul(X, w)


def combine(X: Features, factors: jax.Array, rows: jax.Array | None = None) -> jax.Array:
    """`factors @ X[rows]`."""
    if isinstance(X, SparseRows):
        return X.combine(factors, rows)
    return matmul(factors, X if rows is None else loops.take_rows(X, rows))


def exact_combine(X: Features, factors: jax.Array) -> jax.Array:
    """`factors @ X`, with no error from summing if X is dense."""
    if isinstance(X, SparseRows):
        return X.combine(factors)
    grid = summation_grid(jnp.sum(jnp.abs(factors)) * column_magnitudes(X))
    coarse, fine = split_sum(factors[:, None] * X, grid[None, :], 0)
    return coarse + fine


def dense_rows(X: Features, rows: jax.Array) -> jax.Array:
    """`X[rows]`, with zeros for a row out of range."""
    if isinstance(X, SparseRows):
        return X.dense_columns(rows).T
    return keep_rows(loops.take_rows(X, rows), rows < X.shape[0])


def squared_norms(X: Features) -> jax.Array:
    if isinstance(X, SparseRows):
        return X.map(jnp.square).times(jnp.ones(X.width, X.dtype))
    return jnp.einsum("ij,ij->i", X, X, precision="highest")


def column_magnitudes(X: Features) -> jax.Array:
    """The largest absolute value in each column."""
    if isinstance(X, SparseRows):
        return jnp.zeros(X.width, X.dtype).at[X.columns].max(jnp.abs(X.values))
    return jnp.max(jnp.abs(X), axis=0)


def finite_rows(X: Features) -> jax.Array:
    # Zero times anything finite is zero, and a product is far faster than a reduction on a CPU.
    return times(X, jax.lax.optimization_barrier(jnp.zeros(X.shape[1], X.dtype))) == 0


def finite_rows_given(X: Features, sums: jax.Array) -> jax.Array:
    """`finite_rows`, for free if all is well. `sums` has one for each row, which no bad entry leaves finite."""
    suspect = in_any_lane(~jnp.all(jnp.isfinite(sums)))
    return loops.cond(suspect, lambda: finite_rows(jax.lax.stop_gradient(X)), lambda: jnp.ones(X.shape[0], bool))


def keep_rows(X: Any, used: jax.Array) -> Any:
    """`X` with zeros in the rows left out. Sparse rows come from the estimators, and are already clean."""
    return X if isinstance(X, SparseRows) else jnp.where(used[:, None], X, 0)


def pad_rows(X: Features, rows: int) -> Features:
    """`X` with rows of zeros appended, up to `rows`."""
    if isinstance(X, SparseRows):
        return dataclasses.replace(X, starts=jnp.pad(X.starts, (0, rows - X.shape[0]), mode="edge"))
    return jnp.pad(X, ((0, rows - X.shape[0]), (0, 0)))


def centre_of(X: Any, used: Any, shards: Shards = Shards()) -> Any:  # noqa: B008
    """A point near the mean of the `used` rows.

    No coordinate of it exceeds twice any nonzero value under it, so subtracting it loses no digit that the rows
    had. The mean itself, pulled by one far row, could round all the others to the same point.
    """
    xp = np if isinstance(X, np.ndarray) else jnp
    fixed = xp.where(used[:, None], X if xp is np else jax.lax.stop_gradient(X), 0)
    share = used.astype(X.dtype) / xp.maximum(shards.combine(used.sum()), 1).astype(X.dtype)
    limit = -2 * shards.highest(-xp.where(fixed == 0, xp.inf, abs(fixed)).min(axis=0))
    return xp.clip(shards.combine(share @ fixed if xp is np else matmul(share, fixed)), -limit, limit)
