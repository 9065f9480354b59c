"""What the Pallas kernels share. A block of threads is one warpgroup of an NVIDIA GPU."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.pallas import mosaic_gpu as plgpu

from . import loops

THREADS, WARPS = 128, 4


def _layout(shape: tuple[int, ...], dtype: Any) -> Any:
    """A vector is spread over all the threads, and each row of a matrix over one warp."""
    threads = THREADS if len(shape) == 1 else THREADS // WARPS
    per_thread = shape[-1] // threads
    run = min(per_thread & -per_thread, 16 // jnp.dtype(dtype).itemsize)
    if len(shape) == 1:
        return plgpu.Layout.WG_STRIDED(shape, vec_size=run)
    tiling = plgpu.Tiling(((WARPS, threads * run), (run,)))
    return plgpu.Layout.TILED(tiling, warp_dims=(-3,), lane_dims=(-2,), vector_dim=-1)


def load(ref: Any, layout: Any = None) -> jax.Array:
    """An array, whose rows fill the threads evenly, in their registers."""
    return plgpu.load(ref, layout=layout or _layout(ref.shape, ref.dtype), optimized=False)  # type: ignore[call-arg, unused-ignore]


@dataclasses.dataclass(frozen=True)
class Tile:
    """The lanes of a block: a vector for one lane, or a matrix with a row for each warp."""

    shape: tuple[int, ...]
    dtype: Any

    def column(self, ref: Any, index: Any) -> jax.Array:
        """`ref[..., index]`."""
        return ref[index] if len(self.shape) == 1 else load(ref.at[:, index], _layout(self.shape, self.dtype).reduce(1))

    def store(self, ref: Any, value: jax.Array) -> None:
        """Fill each lane's row of `ref` with its `value`. A warp can only write a whole row."""
        if len(self.shape) == 1:
            ref[0] = value
        else:
            ref[...] = plgpu.layout_cast(lax.broadcast_in_dim(value, ref.shape, (0,)), _layout(ref.shape, ref.dtype))

    def fetch(self, matrix: Any, rows: Any, index: Any) -> jax.Array:
        """`matrix[rows[..., index]]`. Pallas has no gather, so each warp reads all the rows and keeps its own."""
        if len(self.shape) == 1:
            return load(matrix.at[rows[index]])
        layout = _layout(self.shape, self.dtype)
        warp = plgpu.broadcasted_iota(jnp.dtype(jnp.int32), self.shape, 0, layout=layout)
        candidates = [load(matrix.at[rows[k, index]], layout.reduce(0)) for k in range(WARPS)]
        chosen, *others = (lax.broadcast_in_dim(row, self.shape, (1,)) for row in candidates)
        for k, row in enumerate(others, 1):
            chosen = jnp.where(warp == k, row, chosen)
        return chosen


def positions(size: int, dtype: Any = jnp.int32) -> jax.Array:
    return plgpu.broadcasted_iota(jnp.dtype(dtype), (size,), 0, layout=_layout((size,), dtype))


def call(body: Callable[..., None], outputs_like: Any, scratch: Sequence[Any], *inputs: jax.Array) -> Any:
    """Run `body(*input refs, *output refs, *scratch refs)`. Under `vmap`, each lane is a block of the grid."""
    out_type = jax.tree.map(lambda like: jax.core.ShapedArray(like.shape, like.dtype), outputs_like)
    return loops.varying(plgpu.kernel(body, out_type=out_type, scratch_types=scratch)(*inputs))
