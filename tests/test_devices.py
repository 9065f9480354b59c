import re
import socket
import subprocess
import sys
import types
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
import scipy.sparse
from jax import export
from reference import blobs

import jaxmargin as jm
from jaxmargin._backend import hardware, memory, placement, programs
from jaxmargin._host.packing import Packing


@pytest.mark.parametrize(("processes", "part"), [(1, "main"), (1, "more"), (2, "main")])
def test_sharded_lanes_and_rows_match_one_device(processes, part):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, Path(__file__).with_name("sharded_fits.py"), part, str(processes)]
    children = [
        subprocess.Popen([*command, str(k), str(port)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        for k in range(processes)
    ]
    try:
        for child in children:
            output, _ = child.communicate(timeout=400)
            assert "all match" in output, output[-3000:]
    finally:
        for child in children:
            child.kill()


@pytest.mark.skipif(sys.platform != "linux" or jax.default_backend() != "cpu", reason="a limit of Linux on CPU code")
def test_many_shapes_do_not_use_up_the_memory_maps(monkeypatch, tmp_path):
    def maps():
        return len(Path("/proc/self/maps").read_bytes().splitlines())

    jm.svm(*blobs(0, rows=21), kernel=jm.RBF(1.0))
    crowded = maps()
    (tmp_path / "limit").write_text(str(crowded))
    monkeypatch.setattr(programs, "_LIMIT", tmp_path / "limit")
    monkeypatch.setattr(programs, "_COUNT_HOLDS_SECONDS", 0)
    assert jm.online_perceptron(*blobs(0, rows=21)).ok
    assert maps() < crowded


def every_function(X, y, key):
    runs = jax.vmap(lambda key: jm.online_perceptron(X, y, key=key, bias=True, average=True, record=True))(
        jax.random.split(key, 2048)
    )
    hard = jm.max_margin(X, y, bias=False)
    fit = jm.svm(X, y, kernel=jm.RBF(0.3))
    own = jm.Kernel(lambda _, x, z: x @ z)
    return [
        (runs, runs.w_mean, jm.order(key, 10), jm.online_perceptron(X, y, init=jm.online_init(X[0]))),
        (jm.perceptron(X, y), jm.perceptron(X, y, kernel=jm.Polynomial(2)), hard, fit, jm.RBF(1.0)(X, X)),
        jm.svm(X, y, kernel=jm.Sigmoid(0.1), solver="projected_gradient", init=fit),
        jm.max_margin(own(X, X), y, kernel=jm.Precomputed(), bias=False),
        jm.cross_validate(X, y, 2, Cs=[1.0, 2.0]),
        jax.grad(lambda X: jm.decision(jm.svm(X, y, kernel=jm.RBF(0.3)), X, X).sum())(X),
        (
            jm.margins(X, y, hard.w),
            jm.margin(X, y, hard.w),
            jm.canonical(X, y, hard.w),
            jm.radius(X),
            jm.decision(hard, None, X),
        ),
        (
            jm.bounds.novikoff(X, y, hard),
            jm.bounds.hinge(X, y, fit, runs.counts[0], bias=True),
            jm.bounds.best_hinge(X, y),
        ),
        jax.grad(lambda X: jm.multiclass_svm(X, y > 0, 3).w.sum())(X),
        jm.multiclass_svm(X, y > 0, 3, kernel=jm.RBF(0.3), solver="working_set"),
        jax.grad(lambda X: jm.svm(X, y, loss="squared_hinge", bias=False, solver="coordinate_descent").dual)(X),
        (jm.bounds.leave_one_out(fit), jm.bounds.generalization(fit, X, y)),
    ]


def traced():
    return jax.jit(lambda *given: every_function(*given)).trace(*blobs(0, rows=1100), jax.random.key(0))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowers_with_stated_precision_and_no_host_callback(accelerator_choices, platform):
    text = traced().lower(lowering_platforms=(platform,)).as_text()
    products = [line for line in text.splitlines() if "stablehlo.dot" in line]
    assert len(products) > 30
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert not re.search("callback|stablehlo.(send|recv|infeed|outfeed)|xla_cpu", text)


def test_the_pallas_kernels_lower_for_cuda_and_leave_other_platforms_alone(monkeypatch):
    monkeypatch.setattr(hardware, "current", lambda: hardware.for_accelerator(2**32, pallas=True))
    program = traced()
    assert "mosaic_gpu" in program.lower(lowering_platforms=("cuda",)).as_text()
    assert "mosaic_gpu" not in program.lower(lowering_platforms=("cpu",)).as_text()


@pytest.mark.parametrize("width", [128, 512])
def test_the_pallas_kernels_lower_in_float64(monkeypatch, x64, width):
    monkeypatch.setattr(hardware, "current", lambda: hardware.for_accelerator(2**32, pallas=True))
    X, y, keys = np.ones((1100, width)), np.ones(1100), jax.random.split(jax.random.key(0), 2048)
    for call in (jax.vmap(lambda key: jm.online_perceptron(X, y, key=key)), lambda _: jm.svm(X, y, kernel=jm.RBF(1))):
        assert "mosaic_gpu" in jax.jit(call).trace(keys).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("wide", [False, True])
def test_traces_under_strict_promotion(any_choices, wide):
    with jax.numpy_dtype_promotion("strict"), jax.enable_x64(wide):
        X, y = blobs(0, rows=1100)
        shapes = jax.eval_shape(every_function, X.astype(np.float32), y, jax.random.key(0))
    assert not any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(shapes))


@pytest.mark.parametrize("part", ["main", "more"])
def test_arrays_that_are_sharded_on_a_mesh(part):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("mesh_fits.py"), part], capture_output=True, text=True
    )
    assert "all match" in done.stdout, done.stderr[-3000:]


def test_results_and_a_symbolic_number_of_rows_are_exported():
    X, y = (part.astype(np.float32) for part in blobs(0))

    def results(X, y):
        fit, run = jm.svm(X, y, kernel=jm.Polynomial(np.int64(2))), jm.online_perceptron(X, y, average=True)
        return fit, run, jm.cross_validate(X, y, 2, Cs=[1.0], kernel=jm.RBF(0.3))

    found = export.deserialize(export.export(jax.jit(results))(X, y).serialize()).call(X, y)
    chex.assert_trees_all_close(found, jax.jit(results)(X, y), rtol=1e-5)
    rows = jax.ShapeDtypeStruct(export.symbolic_shape("rows, 4"), np.float32)
    for fit in (*found[:2], jm.svm(X, y, kernel=jm.RBF(0.3))):
        scores = export.deserialize(export.export(jax.jit(jm.decision))(fit, X, rows).serialize())
        for new in (X[:1], np.tile(X, (5, 1))):
            np.testing.assert_allclose(scores.call(fit, X, new), jm.decision(fit, X, new), atol=1e-3)


def test_float64_leaves_a_tpu_for_the_cpu(monkeypatch):
    real, asked, cpu = hardware.default_device, [], placement.cpu
    tpu = types.SimpleNamespace(platform="tpu")
    monkeypatch.setattr(hardware, "default_device", lambda: real() if jax.config.jax_default_device else tpu)
    monkeypatch.setattr(placement, "cpu", lambda reason: asked.append(reason) or cpu(reason))
    assert placement.device_for(np.float32) is tpu
    with Packing().computing(np.float64):
        assert hardware.default_device().platform == "cpu"
    with jax.enable_x64():
        assert jm.svm(*blobs(0)).b.dtype == np.float64
    assert asked == ["A TPU has no float64"] * 2


def test_sparse_input_without_a_cpu_back_end(accelerator_choices, monkeypatch):
    local_devices = jax.local_devices

    def only_the_default(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return local_devices()

    monkeypatch.setattr(jax, "local_devices", only_the_default)
    X, y = scipy.sparse.eye_array(600, format="csr"), np.arange(600) % 2
    assert jm.OnlinePerceptron().fit(X, y).score(X, y) == 1
    X.resize(600, 10**7)
    with pytest.raises(RuntimeError, match=r"too large to be made dense.*JAX_PLATFORMS=\w+,cpu"):
        jm.SVC().fit(X, y)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step", {"job/memory.max": 2**30, "job/step/memory.max": "max"}),
        ("0::/", {"memory.max": 2**30}),
        ("3:cpu:/\n2:memory:/docker/abc", {"memory/memory.limit_in_bytes": 2**30}),
    ],
)
def test_memory_defaults_respect_a_containers_limit(monkeypatch, tmp_path, membership, limits):
    for name, text in {"cgroup": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert (hardware.for_cpu().device_memory, hardware.for_cpu().memory) == (2**30, 2**28)


def test_pallas_can_be_turned_off(monkeypatch):
    class Card:
        platform, compute_capability, memory_stats = "gpu", "9.0", dict

    monkeypatch.setattr(hardware, "default_device", Card)
    assert hardware.current().pallas
    monkeypatch.setenv("JAXMARGIN_PALLAS", "0")
    assert not hardware.current().pallas
