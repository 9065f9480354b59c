"""Every choice that depends on the hardware. It changes speed, never what an answer means."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from . import fusing, indexing, loops, numerics, single_kernel
from .memory import host_memory

_sweeping = ContextVar("sweeping", default=False)

_CPU_OPTIONS = {
    # Where there are such registers, they halve the time of an exponential.
    "xla_cpu_prefer_vector_width": 512,
    # The default order lets small operations of one step hop between threads, which costs more than they do.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # Each operation that it moves out of a loop becomes a kernel to compile.
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hardware:
    """An accelerator, where arithmetic is cheap and each step of a loop is dear. Sizes are tuned for an H100."""

    # Bytes that the device has, and the default share of them for kernel values.
    device_memory: int
    memory: int
    # Bytes in one tile of kernel values, and the most Gram rows in it.
    tile_bytes: int
    tile_rows: int = 512
    # Whether the two tightest loops run as Pallas kernels, and the longest w that such a kernel holds.
    pallas: bool = False
    register_bytes: int = 2**15
    # Whether it pays to visit rows one by one: to skip those that did not move, to cache them, or to keep them sparse.
    visits_rows: bool = False
    # Steps of an inner loop between two tests of whether to stop.
    unroll: int = 8
    # Lanes side by side that keep the device busy, and Perceptron lanes that fill it with a block of threads each.
    busy_lanes: int = 128
    resident_lanes: int = 2048
    # The most variables that are solved as one working set, and the size that fewer are padded to.
    whole_problem: int = 1024
    least_working_set: int = 128
    # When scoring: the least support vectors in a tile.
    score_width: int = 2048
    # The side of a tile of a Cholesky factor.
    factor_tile: int = 1024
    # Perceptron rounds whose order is drawn at once over all lanes, and rounds resolved from one Gram block.
    order_chunk: int = 2**24
    round_block: int = 256
    # Rows of past updates that such a block is scored against at once.
    waiting_tile: int = 2048
    # Whether this is a chunk of a sweep. Other chunks have the other cores, and no lane may depend on its neighbours.
    sweeping: bool = False
    # How many times a CPU's work fits in one call that Ctrl-C must wait for.
    pace: int = 256
    # Entries of padding that nobody would notice in a pass over the rows.
    spare_entries: int = 2**21
    # For the programs that the host calls itself.
    compiler_options: tuple[tuple[str, Any], ...] = ()

    def lane_per_warp(self, lanes: int, row_bytes: int) -> bool:
        """On short rows, a whole block of threads spends its time repeating the scalar part of each round."""
        return lanes >= self.resident_lanes and row_bytes <= 1024

    def working_set(self, rows: int, entry_cost: int) -> int:
        """The variables in a working set. A larger one takes fewer rounds, but its block costs its square."""
        return 1024

    def newton_tile(self, rows: int, width: int) -> int:
        """The rows that a Newton matrix takes in at once."""
        return 2**15 if width > 32 else 2**17

    def side_by_side(self, lanes: int) -> int:
        """How many to run at once, of the `lanes` that there is room for."""
        return max(lanes, 1)

    def repays_storing(self, lanes: int) -> bool:
        """Whether so many lanes on the same rows gain from a stored Gram matrix."""
        return self.sweeping or lanes >= 3

    def host_threads(self, cores: int) -> int:
        """How many calls to have under way at once."""
        return 1

    @property
    def largest_dense_copy(self) -> int:
        """The entries up to which a sparse matrix may be made dense."""
        return self.memory // 8

    def compact(self, chosen: jax.Array, multiple: int = 1) -> tuple[jax.Array, jax.Array]:
        return indexing.compact(chosen, multiple)

    def tight_loop[T](self, keep_going: Callable[[T], jax.Array], step: Callable[[T], T], start: T) -> T:
        """A loop of many steps on short vectors."""
        return loops.while_loop(keep_going, step, start, self.unroll)

    def largest(self, values: jax.Array) -> jax.Array:
        """The maximum, inside a `tight_loop`."""
        return jnp.max(values)

    def apart[T](self, function: Callable[[], T]) -> T:
        """`function()`, which is long and which gathers will read. A CPU would recompute it inside each."""
        return function()

    def switch[T](self, index: jax.Array, branches: Sequence[Callable[[], T]]) -> T:
        """One of several cheap functions of a large array. A GPU would wait for the host to pick it."""
        return loops.select_from(index, [branch() for branch in branches])

    def add_rows(self, total: jax.Array, matrix: jax.Array, rows: jax.Array, factors: jax.Array) -> jax.Array:
        """`total + factors @ matrix[rows]`, in which a row with factor zero may hold anything."""
        terms = factors[:, None] * indexing.take(matrix, rows)
        return total + jnp.sum(jnp.where(factors[:, None] != 0, terms, 0), axis=0)

    def as_kernel[T](self, with_pallas: Callable[..., T], with_xla: Callable[..., T], *arguments: Any) -> T:
        if not self.pallas:
            return with_xla(*arguments)
        return lax.platform_dependent(*arguments, cuda=with_pallas, default=with_xla)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cpu(Hardware):
    """Loops are cheap and arithmetic is dear: run lanes in sequence, go row by row, and skip what did not move."""

    tile_bytes: int = 2**23
    tile_rows: int = 64
    visits_rows: bool = True
    unroll: int = 1
    busy_lanes: int = 1
    whole_problem: int = 512
    least_working_set: int = 8
    score_width: int = 1024
    factor_tile: int = 256
    order_chunk: int = 2**15
    waiting_tile: int = 512
    pace: int = 1
    spare_entries: int = 2**17
    compiler_options: tuple[tuple[str, Any], ...] = tuple(_CPU_OPTIONS.items())

    def working_set(self, rows: int, entry_cost: int) -> int:
        return 256 if entry_cost > 320 or rows <= 4096 else 512 if rows <= 8192 else 1024

    def newton_tile(self, rows: int, width: int) -> int:
        return (64 if width <= 64 else 128) if rows <= 4096 else 256 if width > 32 or rows <= 2**14 else 1024

    def side_by_side(self, lanes: int) -> int:
        return 1

    def host_threads(self, cores: int) -> int:
        return cores

    @property
    def largest_dense_copy(self) -> int:
        return min(2**28, self.device_memory // 16)

    def compact(self, chosen: jax.Array, multiple: int = 1) -> tuple[jax.Array, jax.Array]:
        return indexing.compact_by_loop(chosen, multiple)

    def tight_loop[T](self, keep_going: Callable[[T], jax.Array], step: Callable[[T], T], start: T) -> T:
        return single_kernel.while_loop(keep_going, step, start)

    def largest(self, values: jax.Array) -> jax.Array:
        return numerics.short_max(values)

    def apart[T](self, function: Callable[[], T]) -> T:
        return set_xla_metadata(jax.jit(function)(), inlineable="false")

    def switch[T](self, index: jax.Array, branches: Sequence[Callable[[], T]]) -> T:
        return lax.switch(index, branches)

    def add_rows(self, total: jax.Array, matrix: jax.Array, rows: jax.Array, factors: jax.Array) -> jax.Array:
        places, count = self.compact(factors != 0, indexing.ROWS_PER_PASS)
        # The last pass is filled up with the first row, which unlike an arbitrary one is known to be finite.
        rows = indexing.take(rows, jnp.where(places < rows.shape[0], places, places[0]))
        rows, factors = fusing.once((rows, factors.at[places].get(mode="fill", fill_value=0)))
        return indexing.add_first_rows(total, matrix, rows, factors, count)


def for_cpu() -> Hardware:
    return Cpu(device_memory=host_memory(), memory=min(2**31, host_memory() // 4))


def for_accelerator(device_memory: int, *, pallas: bool) -> Hardware:
    tile_bytes = min(2**30, device_memory // 32)
    return Hardware(device_memory=device_memory, memory=device_memory // 4, tile_bytes=tile_bytes, pallas=pallas)


@functools.cache
def _for_device(device: jax.Device, pallas: bool) -> Hardware:
    if device.platform == "cpu":
        return for_cpu()
    limit = (device.memory_stats() or {}).get("bytes_limit", 2**33)
    # The kernels are a default only on the generation of cards where they have run, agreed and won.
    return for_accelerator(limit, pallas=pallas and getattr(device, "compute_capability", None) == "9.0")


def default_device() -> jax.Device:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def current() -> Hardware:
    """The choices for JAX's default device."""
    found = _for_device(default_device(), os.environ.get("JAXMARGIN_PALLAS") != "0")
    return dataclasses.replace(found, sweeping=True) if _sweeping.get() and found.visits_rows else found


@contextlib.contextmanager
def in_sweep() -> Iterator[None]:
    token = _sweeping.set(True)
    try:
        yield
    finally:
        _sweeping.reset(token)
