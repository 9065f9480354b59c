"""Runs the package's programs from a cache on disk, which saves both tracing and compiling them."""

import contextlib
import functools
import importlib
import io
import pickle
import threading
import types
import weakref
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

from .._backend import hardware, programs
from . import fingerprint, store

_loaded: dict[Any, Any] = {}
# Threads that need the same program wait for one of them to make it.
_making: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
_choosing = threading.Lock()
programs.ON_DROPPING.append(_loaded.clear)


def from_cache() -> contextlib.AbstractContextManager[None]:
    """Within this, and in this thread, programs that are called on concrete arrays use the cache."""
    # Only a CPU has been seen to load them. A program that came from JAX's own cache cannot be saved again.
    able = hardware.default_device().platform == "cpu" and not jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    home = store.folder() if able else None
    return programs.run_by(functools.partial(_run, home) if home else None)


def _run(home: Any, function: Any, static: dict[str, Any], traced: dict[str, Any]) -> Any:
    leaves, structure = jax.tree.flatten(traced)
    config: Any = jax.config
    device = hardware.default_device()
    key = (
        f"{function.__module__}.{function.__name__}",
        tuple(static.items()),
        structure,
        tuple(map(jax.typeof, leaves)),
        (device.id, hardware.current(), config.jax_enable_x64),
        (config.jax_default_prng_impl, config.jax_threefry_partitionable),
    )
    if (program := _loaded.get(key)) is None:
        if not _is_ours(structure):
            return function(**static, **traced)
        with _choosing:
            lock = _making.setdefault(key, threading.RLock())
        with lock:
            if (program := _loaded.get(key)) is None:
                program = _load_or_compile(home, repr(key) + fingerprint.current(), function, static, traced)
                _loaded[key] = program
    return program(**traced)


def _is_ours(structure: Any) -> bool:
    """Whether it holds no kernel of the user's own, whose code no key could describe."""
    kind, static = structure.node_data() or (tuple, ())
    known = kind.__module__.partition(".")[0] in ("builtins", "jaxmargin")
    return known and not any(map(callable, jax.tree.leaves(static))) and all(map(_is_ours, structure.children()))


def _load_or_compile(home: Any, key: str, function: Any, static: dict[str, Any], traced: dict[str, Any]) -> Any:
    if (contents := store.read(home, key)) is not None:
        programs.make_room()
        # A whole file that still cannot be loaded is replaced, like a damaged one.
        with contextlib.suppress(Exception):
            code, given, returned = pickle.loads(contents)
            if b"lapack_" in code:
                _start_lapack()
            device = hardware.default_device()
            return serialize_executable.deserialize_and_load(code, given, returned, device.client, [device])
    program = function.lower(**static, **traced).compile()
    # JAX cannot serialise every program under every setting.
    with contextlib.suppress(ValueError, NotImplementedError, pickle.PicklingError, jax.errors.JaxRuntimeError):
        _Pickler(file := io.BytesIO()).dump(serialize_executable.serialize(program))
        store.write(home, key, file.getvalue())
    return program


@functools.cache
def _start_lapack() -> None:
    """JAX looks LAPACK up when it lowers a call to it. A loaded program would call a null pointer."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


class _Pickler(pickle.Pickler):
    """A plan names its method, which is a module."""

    def reducer_override(self, value: Any) -> Any:
        return (importlib.import_module, (value.__name__,)) if isinstance(value, types.ModuleType) else NotImplemented
