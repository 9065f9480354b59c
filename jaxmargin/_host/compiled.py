"""Runs the programs that the host calls: compiled side by side, and from a cache on disk where there is one."""

import contextlib
import functools
import gc
import importlib
import io
import pickle
import threading
import types
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import serialize_executable

from .._backend import hardware, programs
from . import fingerprint, store


class _Program(NamedTuple):
    # The shapes of its results, which are known before it is compiled.
    outline: Any
    compiled: Future[Any]


_known: dict[Any, _Program] = {}
# Tracing holds the interpreter anyway, and threads that need the same program must not both make it.
_tracing = threading.RLock()
_rehearsals: ContextVar[list[Callable[[], None]] | None] = ContextVar("rehearsals", default=None)
programs.ON_DROPPING.append(_known.clear)


def in_use() -> contextlib.AbstractContextManager[None]:
    """Within this, and in this thread, programs that are called on concrete arrays come from here."""
    # Only a CPU has been seen to load them. A program that came from JAX's own cache cannot be saved again.
    able = hardware.default_device().platform == "cpu" and not jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    return programs.run_by(functools.partial(_run, store.folder() if able else None))


@contextlib.contextmanager
def expecting(rehearse: Callable[[], None]) -> Iterator[None]:
    """The first time that a program is missing within this, start compiling all that `rehearse` calls.

    There a call returns only the shapes of its results.
    """
    token = _rehearsals.set([rehearse])
    try:
        yield
    finally:
        _rehearsals.reset(token)


def _run(home: Any, function: Any, static: dict[str, Any], traced: dict[str, Any]) -> Any:
    key = _key(function, static, traced)
    if key not in _known and (rehearsals := _rehearsals.get()):
        with programs.run_by(functools.partial(_outline, home)):
            rehearsals.pop()()
    return (_known.get(key) or _start(key, home, function, static, traced)).compiled.result()(**traced)


def _outline(home: Any, function: Any, static: dict[str, Any], traced: dict[str, Any]) -> Any:
    return _start(_key(function, static, traced), home, function, static, traced).outline


def _key(function: Any, static: dict[str, Any], traced: dict[str, Any]) -> Any:
    leaves, structure = jax.tree.flatten(traced)
    config: Any = jax.config
    device = hardware.default_device()
    return (
        f"{function.__module__}.{function.__name__}",
        tuple(static.items()),
        structure,
        tuple([(leaf.shape, leaf.dtype) if hasattr(leaf, "dtype") else type(leaf) for leaf in leaves]),
        (device.platform, device.id, hardware.current(), config.jax_enable_x64),
        (config.jax_default_prng_impl, config.jax_threefry_partitionable),
    )


def _start(key: Any, home: Any, function: Any, static: dict[str, Any], traced: dict[str, Any]) -> _Program:
    with _tracing:
        if (program := _known.get(key)) is not None:
            return program
        future: Future[Any] = Future()
        home = home if _is_ours(jax.tree.structure(traced)) else None
        name = repr(key) + fingerprint.current() if home else ""
        if home and (loaded := _load(home, name)):
            future.set_result(loaded)
            return _known.setdefault(key, _Program(_shapes(loaded.out_info), future))
        with _without_collecting():
            lowered = function.lower(**static, **traced)
        program = _known[key] = _Program(_shapes(lowered.out_info), future)
    options = dict(hardware.current().compiler_options) if hardware.default_device().platform == "cpu" else {}

    def build() -> None:
        try:
            built = lowered.compile(options)
            if home:
                _save(home, name, built)
            future.set_result(built)
        except BaseException as error:
            _known.pop(key, None)
            future.set_exception(error)

    threading.Thread(target=build, name="jaxmargin-compile").start()
    return program


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Tracing makes so many objects that a quarter of its time would go to searching all the others for garbage."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _shapes(outputs: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), outputs)


def _is_ours(structure: Any) -> bool:
    """Whether it holds no kernel of the user's own, whose code no key could describe."""
    kind, static = structure.node_data() or (tuple, ())
    known = kind.__module__.partition(".")[0] in ("builtins", "jaxmargin")
    return known and not any(map(callable, jax.tree.leaves(static))) and all(map(_is_ours, structure.children()))


def _load(home: Any, name: str) -> Any:
    if (contents := store.read(home, name)) is None:
        return None
    programs.make_room()
    # A whole file that still cannot be loaded is replaced, like a damaged one.
    with contextlib.suppress(Exception):
        code, given, returned = pickle.loads(contents)
        if b"lapack_" in code:
            _start_lapack()
        device = hardware.default_device()
        return serialize_executable.deserialize_and_load(code, given, returned, device.client, [device])


def _save(home: Any, name: str, program: Any) -> None:
    # JAX cannot serialise every program under every setting.
    with contextlib.suppress(ValueError, NotImplementedError, pickle.PicklingError, jax.errors.JaxRuntimeError):
        _Pickler(file := io.BytesIO()).dump(serialize_executable.serialize(program))
        store.write(home, name, file.getvalue())


@functools.cache
def _start_lapack() -> None:
    """JAX looks LAPACK up when it lowers a call to it. A loaded program would call a null pointer."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


class _Pickler(pickle.Pickler):
    """A plan names its method, which is a module."""

    def reducer_override(self, value: Any) -> Any:
        return (importlib.import_module, (value.__name__,)) if isinstance(value, types.ModuleType) else NotImplemented
