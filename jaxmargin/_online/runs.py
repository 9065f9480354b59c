"""A whole run as one traced program, whose lanes share their rows and what they can of a Gram matrix."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from .._backend import derivatives, lanes, programs
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import orders
from .epochs import LEAST_CHUNK, run_lane
from .plan import RunLane, RunPlan, Wanted
from .result import PerceptronResult
from .spaces import Coefficients, Features, Space

_NO_DERIVATIVE = (
    "A Perceptron run cannot be differentiated, since it jumps with each mistake. Use svm, or hold the run fixed "
    "with jax.lax.stop_gradient."
)
# Up to here, lanes in one order do better on a stored Gram matrix than by sharing the values that they need.
_FEW_ROWS = 2048


@programs.jit("plan")
def run(X: Rows, kernel: BaseKernel, lane: RunLane, plan: RunPlan) -> tuple[PerceptronResult, jax.Array]:
    """The result and its fault. `lane.seeds` is still the key, and `lane.snapshots` the caller's list."""
    if lane.seeds is not None:
        lane = lane._replace(seeds=orders.seeds(lane.seeds, X.shape[0]))
    if lane.snapshots is not None:
        rising = jnp.argsort(lane.snapshots)
        lane = lane._replace(snapshots=Wanted(lane.snapshots[rising], jnp.argsort(rising)))
    hardware, (n, width), linear = plan.hardware, X.shape, kernel.explicit
    fits, block = n * n * X.dtype.itemsize <= hardware.memory, hardware.round_block
    vectors = (plan.classes or 1) * (1 if lane.snapshots is None else 1 + len(lane.snapshots.ranks))
    shared_entries = 3 * block * (n + width)

    def room(own_entries: int) -> int:
        entries = own_entries + (8 * LEAST_CHUNK + 4 * vectors * width if linear else (16 + 4 * vectors) * n)
        return hardware.memory // (entries * X.dtype.itemsize)

    def at_once(own_entries: int) -> int:
        gathers = plan.average and vectors > 1
        return hardware.side_by_side(room(own_entries + (gathers * block * width if linear else shared_entries)))

    def run_all(shared: tuple[Any, BaseKernel], many: RunLane) -> tuple[PerceptronResult, jax.Array]:
        used, count = jnp.any(many.where & (many.weights > 0), axis=0), lanes.count(many)
        one_order = not linear and count > 1 and lanes.count((many.seeds, many.epochs)) == 1 and not hardware.sweeping
        store = fits and hardware.repays_storing(count) and (n <= _FEW_ROWS or not one_order)
        one_order &= not store
        space: Space = Features(shared[0], hardware, many.seeds is not None)
        if not linear:
            space = Coefficients.of(*shared, used, hardware, store=store, shared_order=one_order)
        together = max(1, min(room(0) if one_order else at_once(0), count))
        return lanes.map_lanes(lambda lane: run_lane(space, lane, together, plan), many, together)

    def lists_at_once(length: int) -> int:
        stored = n * n if fits and not linear and length >= 3 else 0
        return at_once(stored + block * (block + width)) // length

    play = functools.partial(lanes.run_sharing, run_all, lists_at_once)
    result, fault = derivatives.without_derivative(_NO_DERIVATIVE, play, (X, kernel), lane)
    return result.with_kernel(kernel), fault
