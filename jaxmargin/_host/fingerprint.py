"""All that a compiled program depends on besides its arguments. A change in any of it makes another program."""

import functools
import hashlib
import os
import platform
import re
import sys
from pathlib import Path

import jax
import jaxlib
import numpy as np
import psutil

_PACKAGE, _PROCESSORS = Path(__file__).parent.parent, Path("/proc/cpuinfo")
_TRAITS = r"^(?:vendor_id|cpu family|model|model name|stepping|flags|Features|CPU \w+)\s*:.*$"
_VARIABLES = ("XLA_FLAGS", "NPROC", "PJRT_NPROC")
# They say nothing about the code, or are part of each program's own key.
_OTHER_SETTINGS = ("jax_default_device", "jax_log_compiles", "jax_logging_level", "jax_traceback_filtering")


def _source() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))).hexdigest()


# Read on import, so that an edit or an upgrade under a running process is not taken for the code that it runs.
_SOURCE = _source()


@functools.cache
def _machine() -> str:
    # Where the processor's features cannot be read, programs are not shared among machines.
    traits = set(re.findall(_TRAITS, _PROCESSORS.read_text(), re.MULTILINE)) if _PROCESSORS.exists() else None
    # XLA splits its loops, and so its sums, by the number of cores.
    cores = len(psutil.Process().cpu_affinity()) if sys.platform in ("linux", "win32") else os.cpu_count()
    return repr((sys.platform, platform.machine(), sorted(traits or [platform.node()]), cores))


def current() -> str:
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__
    settings = sorted((name, str(value)) for name, value in jax.config.values.items() if name not in _OTHER_SETTINGS)
    return repr((_SOURCE, versions, _machine(), [os.environ.get(name) for name in _VARIABLES], settings))
