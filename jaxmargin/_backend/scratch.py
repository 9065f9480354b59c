"""Large arrays of which nothing is read before it is written.

A program could only fill one with zeros, and fresh pages cost more than the kernel values that they would hold. So
the host hands it over instead: untouched, or left from an earlier fit.
"""

import collections
import ctypes
import dataclasses
import functools
import mmap
import sys
import threading
from typing import Any

import jax
from jax.experimental.buffer_callback import buffer_callback

from . import hardware

REUSED_BYTES = 2**26
_spare: collections.deque[jax.Array] = collections.deque(maxlen=2)
_taking = threading.Lock()


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Unwritten:
    """Stands for such an array in what a program returns."""

    shape: tuple[int, ...]
    dtype: Any


def _is_unwritten(part: Any) -> bool:
    return isinstance(part, Unwritten)


def filled_in(tree: Any, lanes: int, *, outline: bool = False) -> Any:
    """A list of `lanes`, with an array for each `Unwritten`, or only its `outline`."""
    make: Any = jax.ShapeDtypeStruct if outline else _allocate

    def array(part: Any) -> Any:
        return make((lanes, *part.shape), part.dtype) if _is_unwritten(part) else part

    return jax.tree.map(array, tree, is_leaf=_is_unwritten)


def give_back(tree: Any, filled: Any) -> None:
    """Keep the small arrays of `filled` that stand where `tree` has an `Unwritten`. They must not be used again."""
    for part, array in zip(jax.tree.leaves(tree, _is_unwritten), jax.tree.leaves(filled), strict=True):
        if _is_unwritten(part) and array.nbytes <= REUSED_BYTES:
            with _taking:
                _spare.append(array)


def _allocate(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    wanted = shape, dtype, hardware.default_device()
    with _taking:
        for place, array in enumerate(_spare):
            # Users free memory by deleting every array that JAX knows of.
            if not array.is_deleted() and (array.shape, array.dtype, array.device) == wanted:
                del _spare[place]
                return array
    array = _left_alone(shape, dtype)
    if sys.platform == "linux" and hasattr(mmap, "MADV_HUGEPAGE"):
        # Large pages come several times faster. NumPy asks for them in the same way.
        start = array.unsafe_buffer_pointer() // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(array.nbytes), mmap.MADV_HUGEPAGE)
    return array


@functools.partial(jax.jit, static_argnums=(0, 1))
def _left_alone(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    return buffer_callback(lambda context, output: None, jax.ShapeDtypeStruct(shape, dtype))()
