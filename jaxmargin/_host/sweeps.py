"""`vmap`, cut into chunks that use every core or device, show their progress and can be interrupted."""

import math
import queue
from collections.abc import Callable
from typing import Any

import jax
import joblib
import numpy as np

from .._backend import hardware, programs
from .._backend.indexing import round_up, tiles_in
from .._checks import faults
from .closures import Arrays, placed
from .progress import Progress

_ACCELERATOR_LANES = 2**14


def sweep(fn: Callable[..., Any], *args: Any, chunk: int | None = None, progress: bool | None = None) -> Any:
    """`jax.vmap(fn)(*args)`, for use outside `jit`: in chunks, on every core or device, until done or interrupted.

    >>> import jax, jax.numpy as jnp, jaxmargin as jm
    >>> keys = jax.random.split(jax.random.key(0), 100)
    >>> jm.sweep(lambda key: jm.online_perceptron(jnp.eye(3), jnp.ones(3), key=key), keys).w.shape
    (100, 3)

    Args:
        fn: Any function that `jit` and `vmap` take. It is traced once. Arrays that it closes over are shared.
        args: Arrays, or pytrees of them, whose leading axis has an entry for each lane.
        chunk: The most lanes in one call, which bounds the memory and the wait for Ctrl-C. The default is four times
            the square root of their number on a CPU, and 16,384 on an accelerator.
        progress: Whether to show a bar. By default one appears on a terminal, after five seconds.
    """
    programs.refuse_if_forked()
    if chunk is not None and not (isinstance(chunk, int | np.integer) and chunk >= 1):
        raise ValueError(f"chunk must be a whole number of lanes, at least 1, not {chunk!r}.")
    _refuse_traced(args)
    lanes = Arrays.of(args)
    if len(counts := {part.shape[:1] for part in lanes.data}) != 1 or any(kind.ndim == 0 for kind in lanes.kinds):
        shapes = [kind.shape for kind in lanes.kinds]
        raise ValueError(f"sweep needs arrays that all have the same leading axis, but got the shapes {shapes}.")
    (count,) = counts.pop()
    if count == 0:
        return jax.vmap(fn)(*args)
    members, outline, x64 = chunks(count, chunk), [], jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def mapped(*data: Any) -> list[Any]:
        outline.append(found := Arrays.of(jax.vmap(fn)(*lanes.rebuilt(data)), traced=True))
        return found.data

    with hardware.in_sweep():
        traced = jax.make_jaxpr(mapped)(*(part[members[0]] for part in lanes.data))
    _refuse_traced(traced.consts)
    if not jax.sharding.get_abstract_mesh().empty or any(
        jax.typeof(constant).sharding.mesh.explicit_axes for constant in traced.consts
    ):
        raise ValueError(
            "sweep places its own chunks, so it cannot run on a mesh. There, jax.vmap splits sharded lanes."
        )
    idle: queue.SimpleQueue[Callable[..., Any]] = queue.SimpleQueue()
    workers = _workers()[: len(members)]
    ready = {device: placed(traced, device) for device in set(workers)}
    for device in workers:
        idle.put(ready[device])

    def run(own: np.ndarray) -> Any:
        program = idle.get()
        try:
            with jax.enable_x64(x64):
                return jax.device_get(program(*(part[own] for part in lanes.data)))
        finally:
            idle.put(program)

    verbose = progress or (None if progress is not None else False)
    return outline[0].rebuilt(jax.device_put(joined(run, members, count, verbose, len(workers))))


def _workers() -> list[jax.Device]:
    device = hardware.default_device()
    if device.platform == "cpu":
        return [device] * joblib.cpu_count()
    # A device that the caller chose is the only one to use.
    return [device] if isinstance(jax.config.jax_default_device, jax.Device) else jax.local_devices()  # type: ignore[attr-defined]


def chunks(count: int, most: int | None) -> np.ndarray:
    """The lanes of each call. They are equally many, filled up with repeats, so that all share one program."""
    workers = _workers()
    most = most or (math.isqrt(16 * count) if workers[0].platform == "cpu" else _ACCELERATOR_LANES)
    size = tiles_in(count, round_up(tiles_in(count, most), len(workers)))
    # Dealt out in turn, since neighbours often cost alike.
    return np.minimum(np.arange(round_up(count, size)), count - 1).reshape(size, -1).T


def joined(run: Callable[[np.ndarray], Any], members: np.ndarray, count: int, verbose: Any, workers: Any = None) -> Any:
    """The first `count` lanes of what `run` gives for each chunk."""

    def run_and_show(own: np.ndarray) -> Any:
        found = run(own)
        progress.add(len(own))
        return found

    with Progress("sweep", count, verbose) as progress:
        parts = progress.map(run_and_show, list(members), threads=workers)
    return jax.tree.map(
        lambda *pieces: np.stack(pieces, axis=1).reshape(members.size, *pieces[0].shape[1:])[:count], *parts
    )


def _refuse_traced(values: Any) -> None:
    if faults.is_traced(values):
        raise TypeError("sweep runs threads of its own, so it cannot be called under jit, vmap or grad. Use jax.vmap.")
