"""Runs the programs that the host calls: compiled side by side, and from a cache on disk where there is one."""

import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax

from .._backend import hardware, memory, programs
from . import executables, fingerprint, store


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
    if (known := _known.get(key)) is None and (rehearsals := _rehearsals.get()):
        with programs.run_by(functools.partial(_outline, home)):
            rehearsals.pop()()
    program = (known or _start(key, home, function, static, traced)).compiled.result()
    if program is None:
        # A whole file that still cannot be loaded is replaced, like a damaged one.
        _known.pop(key, None)
        program = _start(key, home, function, static, traced, trust_disk=False).compiled.result()
    return program(**traced)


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


def _start(
    key: Any, home: Any, function: Any, static: dict[str, Any], traced: dict[str, Any], trust_disk: bool = True
) -> _Program:
    """Begin to load or to compile a program, in a thread of its own."""
    device = hardware.default_device()
    options = dict(hardware.current().compiler_options) if device.platform == "cpu" else {}

    def build() -> Any:
        built = lowered.compile(options)
        if home:
            executables.write(home, name, built)
        memory.release_freed()
        return built

    def settle() -> None:
        try:
            with turn:
                found = saved.load(device) if saved else build()
            program.compiled.set_result(found)
        except BaseException as error:
            _known.pop(key, None)
            program.compiled.set_exception(error)

    with _tracing, contextlib.ExitStack() as held:
        if (known := _known.get(key)) is not None:
            return known
        home = home if _is_ours(jax.tree.structure(traced)) else None
        name = repr(key) + fingerprint.current() if home else ""
        saved = None
        if home and trust_disk and not (saved := executables.read(home, name)):
            # Before tracing, which would take a core from the process that has the turn.
            held.enter_context(store.turn_to_make(home, name))
            saved = executables.read(home, name)
        if not saved:
            with _without_collecting():
                lowered = function.lower(**static, **traced)
        program = _Program(saved.outline if saved else executables.outline_of(lowered), Future())
        thread, turn = threading.Thread(target=settle, name="jaxmargin-compile"), held.pop_all()
        try:
            _known[key] = program
            thread.start()
        except BaseException:
            # Nothing may be left waiting for it, least of all after Ctrl-C.
            _known.pop(key, None)
            turn.close()
            raise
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


def _is_ours(structure: Any) -> bool:
    """Whether it holds no kernel of the user's own, whose code no key could describe."""
    kind, static = structure.node_data() or (tuple, ())
    known = kind.__module__.partition(".")[0] in ("builtins", "jaxmargin")
    return known and not any(map(callable, jax.tree.leaves(static))) and all(map(_is_ours, structure.children()))
