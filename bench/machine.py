"""The default device, and its measured limits."""

import functools
import json
import os
import time


@functools.cache
def limits() -> tuple[float, float]:
    """Bytes per second read from memory, and float32 operations per second in a matrix product."""
    if known := os.environ.get("JAXMARGIN_BENCH_LIMITS"):
        return tuple(json.loads(known))
    import jax
    import jax.numpy as jnp

    def best(function, *arguments) -> float:
        times = []
        for _ in range(6):
            started = time.perf_counter()
            jax.block_until_ready(function(*arguments))
            times.append(time.perf_counter() - started)
        return min(times)

    side = 2048 if jax.default_backend() == "cpu" else 16384
    square, tall = (jax.random.normal(jax.random.key(0), (rows, side)) for rows in (side, 8 * side))
    product = jax.jit(functools.partial(jnp.matmul, precision="highest"))
    # With one vector, XLA's product on a CPU is far from the memory's speed.
    return tall.nbytes / best(product, tall, square[:, :2]), 2 * side**3 / best(product, square, square)


if __name__ == "__main__":
    import jax

    print(json.dumps({"device": jax.devices()[0].device_kind, "jax": jax.__version__, "limits": limits()}))
