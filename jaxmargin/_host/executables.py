"""A compiled program as a file."""

import contextlib
import functools
import importlib
import io
import pickle
import types
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import serialize_executable

from .._backend import programs
from . import store


class Saved(NamedTuple):
    # The shapes of its results.
    outline: Any
    serialised: tuple[bytes, Any, Any]

    def load(self, device: jax.Device) -> Any:
        """None if that fails, though the file was whole."""
        with contextlib.suppress(Exception):
            if b"lapack_" in self.serialised[0]:
                _start_lapack()
            return serialize_executable.deserialize_and_load(*self.serialised, device.client, [device])


def outline_of(program: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), program.out_info)


def read(home: Path, name: str) -> Saved | None:
    if (contents := store.read(home, name)) is None:
        return None
    programs.make_room()
    with contextlib.suppress(Exception):
        shapes, serialised = pickle.loads(contents)
        return Saved(jax.tree.unflatten(serialised[2], [jax.ShapeDtypeStruct(*leaf) for leaf in shapes]), serialised)
    return None


def write(home: Path, name: str, program: Any) -> None:
    shapes = [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(outline_of(program))]
    # JAX cannot serialise every program under every setting.
    with contextlib.suppress(ValueError, NotImplementedError, pickle.PicklingError, jax.errors.JaxRuntimeError):
        _Pickler(file := io.BytesIO()).dump((shapes, serialize_executable.serialize(program)))
        store.write(home, name, file.getvalue())


@functools.cache
def _start_lapack() -> None:
    """JAX looks LAPACK up when it lowers a call to it. A loaded program would call a null pointer."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


class _Pickler(pickle.Pickler):
    """A plan names its method, which is a module."""

    def reducer_override(self, value: Any) -> Any:
        return (importlib.import_module, (value.__name__,)) if isinstance(value, types.ModuleType) else NotImplemented
