"""Compiled programs, and what the process must be like to run them."""

import contextlib
import functools
import inspect
import math
import os
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from . import hardware, meshes, own_lanes

_LIMIT, _MAPS = Path("/proc/sys/vm/max_map_count"), Path("/proc/self/maps")
# Counting takes as long as loading a program, and the last quarter of the maps cannot be used up in this time.
_COUNT_HOLDS_SECONDS = 0.1
_counted_at = -math.inf
_FETCHED_ENTRIES = 2**22
_forked = False
# What else holds compiled programs.
ON_DROPPING: list[Callable[[], None]] = []
_runner: ContextVar[Callable[..., Any] | None] = ContextVar("runner", default=None)


def _note_fork() -> None:
    global _forked
    # JAX has no public way to ask without starting.
    from jax._src.xla_bridge import _backends

    _forked = bool(_backends)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_if_forked() -> None:
    """A fork copies none of JAX's threads, so any work would wait for them for ever."""
    if _forked:
        raise RuntimeError(
            "JAX cannot run in a process that was forked after it had started. Use "
            "multiprocessing.get_context('spawn').Pool(), joblib's default back end (n_jobs=), or threads."
        )


def make_room() -> None:
    """Drop the programs that JAX keeps, if the memory maps that Linux allows a process are running out.

    XLA's CPU back end maps each kernel separately, several hundred for a solver, and crashes at the limit.
    """
    global _counted_at
    if time.monotonic() < _counted_at + _COUNT_HOLDS_SECONDS:
        return
    _counted_at = time.monotonic()
    if _LIMIT.exists() and _MAPS.read_bytes().count(b"\n") > 0.75 * int(_LIMIT.read_text()):
        jax.clear_caches()
        for drop in ON_DROPPING:
            drop()


def host_can_run(inputs: Any) -> bool:
    """Whether a call on these inputs is outside any transformation, and they are cheap to bring to the host."""
    leaves, device = jax.tree.leaves(inputs), hardware.default_device()
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    if not jax.sharding.get_abstract_mesh().empty or any(isinstance(leaf, jax.core.Tracer) for leaf in arrays):
        return False
    here = _probe.bind() is None and all(array.devices() == {device} for array in arrays)
    return here and (device.platform == "cpu" or sum(array.size for array in arrays) <= _FETCHED_ENTRIES)


# Gives a tracer under `jit`, even if every argument of the call is a constant.
_probe = Primitive("probe")
_probe.def_impl(lambda: None)
_probe.def_abstract_eval(lambda: jax.core.ShapedArray((), bool))
mlir.register_lowering(_probe, mlir.lower_fun(lambda: False, multiple_results=False))


@contextlib.contextmanager
def run_by(runner: Callable[..., Any] | None) -> Iterator[None]:
    """Hand each outermost call of a program to `runner(jitted function, static arguments, traced arguments)`."""
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


def jit[T](
    *static: str, donate: str | None = None, only_calls: bool = False
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`jax.jit` for the package's own code, which `jax_disable_jit` leaves compiled: a solver would take hours.

    Sharded lanes are split among their devices, unless the function `only_calls` others that see to it.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(function)
        def traced(*arguments: Any, **named: Any) -> T:
            make_room()
            with meshes.in_force((arguments, named)):
                return function(*arguments, **named)

        compiled = jax.jit(traced, static_argnames=static, donate_argnames=donate)

        names = list(inspect.signature(function).parameters)

        @functools.wraps(function)
        def run(*arguments: Any, **named: Any) -> T:
            refuse_if_forked()
            with jax.disable_jit(False):
                runner = _runner.get()
                if runner is None and (only_calls or meshes.explicit_mesh((arguments, named)) is None):
                    return compiled(*arguments, **named)
                given = dict(zip(names, arguments, strict=False)) | named
                fixed = {name: given.pop(name) for name in static if name in given}
                if runner is None:
                    return own_lanes.call(lambda given: compiled(**given, **fixed), given)
                with run_by(None):
                    return runner(compiled, fixed, given)

        return run

    return decorate
