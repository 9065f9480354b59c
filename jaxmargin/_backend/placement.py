"""Work that the default device cannot do, and that goes to the CPU instead."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from . import hardware, programs


def cpu(reason: str) -> jax.Device:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise RuntimeError(
            f"{reason}, so this must run on the CPU, but JAX has no CPU back end. Add it to the platforms, as in "
            f"JAX_PLATFORMS={jax.default_backend().replace('gpu', 'cuda')},cpu."
        ) from error


def device_for(dtype: Any) -> jax.Device:
    device = hardware.default_device()
    return cpu("A TPU has no float64") if device.platform == "tpu" and np.dtype(dtype) == np.float64 else device


def placed[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For a public function. A call in float64 on concrete arrays runs where there is float64."""

    @functools.wraps(function)
    def run(*arguments: P.args, **named: P.kwargs) -> T:
        programs.refuse_if_forked()
        if not jax.config.jax_enable_x64 or hardware.default_device().platform != "tpu":  # type: ignore[attr-defined]
            return function(*arguments, **named)
        leaves = jax.tree.leaves((arguments, named))
        dtypes = [leaf.dtype for leaf in leaves if getattr(leaf, "ndim", 0) >= 2]
        narrow = dtypes and all(dtype in (np.float32, np.float16, jax.dtypes.bfloat16) for dtype in dtypes)
        if narrow or any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return function(*arguments, **named)
        with jax.default_device(device_for(np.float64)):
            return function(*arguments, **named)

    return run
