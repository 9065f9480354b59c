"""The pair-step loop as one Pallas kernel. XLA would launch several kernels, and wait, for every step."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.pallas import mosaic_gpu as plgpu

from .._backend import mosaic
from .pair_steps import Access, Subproblem, iterate

# The most vectors that one step reads entries of, besides those that never change.
_SCRATCH_VECTORS = 3


def solve(sub: Subproblem, max_steps: int, *, groups: int) -> jax.Array:
    """One warpgroup holds the vectors in registers, and reads two rows of the block per step."""
    size, dtype = sub.coef.shape[0], sub.coef.dtype

    def pair_steps(*refs: Any) -> None:
        given, out, scratch = Subproblem(*refs[:7]), refs[7], refs[8:]
        vectors = {
            name: mosaic.load(getattr(given, name)) for name in ("diagonal", "coef", "residual", "lower", "upper")
        }
        held = Subproblem(block=None, target=given.target[0], **vectors)
        constant = {id(vectors[name]): getattr(given, name) for name in ("diagonal", "lower", "upper")}

        def entries(index: jax.Array, *wanted: jax.Array) -> list[jax.Array]:
            # Registers cannot be indexed, so a vector that changes passes through shared memory.
            spare, homes = iter(scratch), []
            for vector in wanted:
                if (home := constant.get(id(vector))) is None:
                    home = next(spare)
                    home[...] = vector
                homes.append(home)
            return [home[index] for home in homes]

        access = Access(
            mosaic.positions(size, f"int{8 * dtype.itemsize}"),
            lambda i: mosaic.load(given.block.at[i]),
            entries,
            jnp.max,
        )
        out[...] = iterate(held, access, max_steps, groups=groups, loop=lax.while_loop)

    scratch = [plgpu.SMEM((size,), dtype)] * _SCRATCH_VECTORS
    return mosaic.call(pair_steps, sub.coef, scratch, *sub._replace(target=sub.target[None]))
