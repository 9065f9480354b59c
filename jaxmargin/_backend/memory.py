"""How much memory this process may use, and memory that costs nothing until it is used."""

import contextlib
import ctypes
import dataclasses
import functools
import mmap
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import psutil
from jax.experimental.buffer_callback import buffer_callback

T = TypeVar("T")

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _group_limits() -> Iterator[int]:
    """A container or a batch job is a control group, and each group above it may have a limit of its own."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, name = (_GROUPS / "memory", "memory.limit_in_bytes") if controllers else (_GROUPS, "memory.max")
        for group in (Path(own), *Path(own).parents):
            # The file is missing, or says "max", where there is no limit.
            with contextlib.suppress(OSError, ValueError):
                yield int((root / group.relative_to("/") / name).read_text())


def host_memory() -> int:
    return min([psutil.virtual_memory().total, *_group_limits()])


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Unwritten:
    """Stands for an array of which nothing is read before it is written. A program could only fill it with zeros."""

    shape: tuple[int, ...]
    dtype: Any


def allocated(tree: T, lanes: int, *, outline: bool = False) -> T:
    """A list of `lanes`, with an array for each `Unwritten`, or its `outline`. Pages cost nothing until used."""

    def is_unwritten(part: Any) -> bool:
        return isinstance(part, Unwritten)

    def array(part: Any) -> Any:
        make: Any = jax.ShapeDtypeStruct if outline else _on_large_pages
        return make((lanes, *part.shape), part.dtype) if is_unwritten(part) else part

    return jax.tree.map(array, tree, is_leaf=is_unwritten)


def _on_large_pages(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Linux hands those out ten times faster, if it is asked as NumPy asks it."""
    array = _left_alone(shape, dtype)
    if sys.platform == "linux" and hasattr(mmap, "MADV_HUGEPAGE"):
        start = array.unsafe_buffer_pointer() // mmap.PAGESIZE * mmap.PAGESIZE
        _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(array.nbytes), mmap.MADV_HUGEPAGE)
    return array


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _left_alone(shape: tuple[int, ...], dtype: Any) -> jax.Array:
    return buffer_callback(lambda context, output: None, jax.ShapeDtypeStruct(shape, dtype))()
