"""How much memory this process may use, and giving back what it has freed."""

import contextlib
import ctypes
import multiprocessing
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil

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


def release_freed() -> None:
    """glibc keeps what the compiler has freed. joblib takes 300 MB of that for a leak, and starts its worker anew.

    Giving it back costs a tenth of the time of compiling, so only a worker does.
    """
    if multiprocessing.parent_process() and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
