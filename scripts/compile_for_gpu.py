"""Compile the main calls for an H100, on a machine without one, and count what XLA makes of them.

This shows compile errors, kernels, loops and memory, but not speed. Counts are of the program's text, so a loop's
body counts once. It needs Linux, the package, and these wheels, with VERSION as in `jax.__version__`:

    pip install --no-deps jax-cuda13-pjrt==VERSION jax-cuda13-plugin==VERSION \\
        nvidia-cuda-nvcc nvidia-cuda-runtime nvidia-nvvm

Give them an environment of their own, since JAX would try to use them in every other program.
"""

import argparse
import collections
import importlib.metadata
import os
import re
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

# No card is opened. XLA would ask one how much scratch memory CUB's sort needs.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_enable_cub_radix_sort=false"
# A program read from the cache would show no compile time.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

import jax
import jax.numpy as jnp
from jax.experimental import topologies

import jaxmargin as jm
from jaxmargin._backend import hardware

# An H100 SXM with 80 GB, under the names of XLA's GpuDeviceInfoProto.
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_978_434_048,
    "memory_bandwidth": 3_352_320_000_000,
}


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def rbf(X: jax.Array, y: jax.Array, C: jax.Array, gamma: jax.Array) -> jm.SVMResult:
    return jm.svm(X, y, C=C, kernel=jm.RBF(gamma))


def validation_loss(X: jax.Array, y: jax.Array, C: jax.Array, gamma: jax.Array, *held_out: jax.Array) -> jax.Array:
    X_new, y_new = held_out
    return jnp.mean(jax.nn.softplus(-y_new * jm.decision(rbf(X, y, C, gamma), X, X_new)))


def online(X: jax.Array, y: jax.Array, key: jax.Array) -> jm.PerceptronResult:
    return jm.online_perceptron(X, y, key=key)


def aggressive(X: jax.Array, y: jax.Array, key: jax.Array, C: jax.Array) -> jm.PerceptronResult:
    return jm.online(X, y, jm.rules.PassiveAggressive(C), key=key, bias=True, snapshots=[10, 1000])


def head_loss(rows: Any) -> Any:
    head = jm.multiclass_svm(rows[:25], jnp.arange(25) % 5, 5, C=0.1)
    return jax.nn.log_softmax(jm.decision(head, None, rows[25:]))[:, 0].mean()


def calls() -> dict[str, tuple[Any, ...]]:
    """Each call, then its arguments. Call this after choosing the hardware, since it traces a fit."""
    # The shapes of a9a and its test set, and fewer rows for the calls that store a Gram matrix.
    a9a, new, small = ((floats(rows, 123), floats(rows)) for rows in (32_561, 16_281, 8_192))
    C, gamma, Cs = floats(), floats(), floats(16)
    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), 16_384))
    return {
        "rbf": (rbf, *a9a, C, gamma),
        "linear": (lambda X, y, C: jm.svm(X, y, C=C, solver="newton"), *a9a, C),
        "projected_gradient": (
            lambda X, y, C, gamma: jm.svm(X, y, C=C, kernel=jm.RBF(gamma), solver="projected_gradient"),
            *(*small, C, gamma),
        ),
        "max_margin": (jm.max_margin, *a9a),
        "sweep_of_C": (jax.vmap(rbf, (None, None, 0, None)), *small, Cs, gamma),
        "cross_validate": (
            lambda X, y, Cs, gamma: jm.cross_validate(X, y, 5, Cs=Cs, kernel=jm.RBF(gamma)),
            *(*small, Cs, gamma),
        ),
        "gradient": (jax.grad(validation_loss, (2, 3)), *a9a, C, gamma, *new),
        "few_shot": (jax.vmap(jax.grad(head_loss)), floats(256, 100, 784)),
        "multiclass": (lambda X, y, gamma: jm.multiclass_svm(X, y, 10, kernel=jm.RBF(gamma)), *small, gamma),
        "squared_hinge": (lambda X, y: jm.svm(X, y, loss="squared_hinge"), *a9a),
        "svr": (lambda X, y, gamma: jm.svr(X, y, kernel=jm.RBF(gamma)), *a9a, gamma),
        "nu_svm": (lambda X, y, gamma: jm.nu_svm(X, y, nu=0.4, kernel=jm.RBF(gamma)), *a9a, gamma),
        "decision": (jm.decision, jax.eval_shape(rbf, *a9a, C, gamma), a9a[0], new[0]),
        "many_runs": (jax.vmap(online, (None, None, 0)), *a9a, keys),
        "rules": (jax.vmap(aggressive, (None, None, 0, 0)), *a9a, keys, floats(16_384)),
        "few_rules": (jax.vmap(aggressive, (None, None, None, 0)), *a9a, jax.ShapeDtypeStruct((), keys.dtype), Cs),
        "one_run": (online, *a9a, jax.ShapeDtypeStruct((), keys.dtype)),
        "kernel_perceptron": (lambda X, y, gamma: jm.perceptron(X, y, kernel=jm.RBF(gamma)), *a9a, gamma),
    }


def require_wheels() -> None:
    have = {(wheel.name or "").replace("_", "-"): wheel.version for wheel in importlib.metadata.distributions()}
    # JAX ignores the kernels of a plugin whose version is not jaxlib's.
    plugin, tools = ("jax-cuda13-pjrt", "jax-cuda13-plugin"), ("nvidia-cuda-nvcc", "nvidia-cuda-runtime", "nvidia-nvvm")
    missing = [f"{name}=={have['jaxlib']}" for name in plugin if have.get(name) != have["jaxlib"]]
    missing += [name for name in tools if name not in have]
    if missing:
        sys.exit(
            "XLA's GPU compiler needs more wheels. In an environment kept for this script, run:\n"
            f"    {sys.executable} -m pip install --no-deps {' '.join(missing)}"
        )


def absent_h100() -> jax.sharding.Sharding:
    figures = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = (
        'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        f"gpu_device_info {{ {figures} cuda_compute_capability {{ major: 9 }} }} "
        "dnn_version_info { major: 9 minor: 8 }"
    )
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    return jax.sharding.make_single_device_sharding(topology.devices[0])


def fused_kernels(text: str) -> int:
    """A fusion inside another is no kernel of its own."""
    inner = set(re.findall(r" fusion\(.*?calls=(%[\w.-]+)", text))
    computations = re.findall(r"^(?:ENTRY )?(%[\w.-]+) (.*?)^}", text, re.MULTILINE | re.DOTALL)
    return sum(body.count(" fusion(") for name, body in computations if name not in inner)


def measure(card: jax.sharding.Sharding, function: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    placed = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=card), arguments)
    lowered = jax.jit(function).lower(*placed)
    start = time.perf_counter()
    program = lowered.compile()
    seconds, text = time.perf_counter() - start, program.as_text()
    targets = collections.Counter(re.findall(r'custom_call_target="([^"]+)"', text))
    return (
        fused_kernels(text),
        targets.total(),
        text.count(" while("),
        f"{program.memory_analysis().temp_size_in_bytes / 1e6:,.1f}",
        f"{seconds:.1f}",
        ", ".join(f"{count} {name}" for name, count in sorted(targets.items())),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the calls to compile (default: all)")
    parser.add_argument("--no-pallas", action="store_true", help="use the XLA loops, as other cards do")
    options = parser.parse_args()
    require_wheels()
    choices = hardware.for_accelerator(80 * 10**9, pallas=not options.no_pallas)
    hardware.current = lambda: choices
    known = calls()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no call named {', '.join(unknown)}. Choose from {', '.join(known)}.")

    card, row, failed = absent_h100(), "{:<18} {:>7} {:>6} {:>5} {:>12} {:>9}  {}", False
    print(f"JAX {jax.__version__}, for an H100, {'with' if choices.pallas else 'without'} Pallas")
    print(row.format("call", "fused", "custom", "loops", "temporary MB", "compile s", "custom calls"), flush=True)
    for name in options.names or known:
        try:
            print(row.format(name, *measure(card, *known[name])).rstrip(), flush=True)
        except Exception:  # One call's failure should not hide the others.
            print(f"{name:<18} failed", flush=True)
            traceback.print_exc()
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
