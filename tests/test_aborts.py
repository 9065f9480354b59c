"""What would end or hang the process is tried in a child."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxmargin as jm
from jaxmargin._matrices.sparse import SparseRows

pytestmark = pytest.mark.optimised


@pytest.mark.parametrize(
    "calls",
    [
        ("loops", "online", "keyed", "perceptron", "order"),
        ("recorded", "resumed", "kernel run", "decision", "geometry", "rule", "classes"),
        ("svm", "biased svm"),
        (
            "newton",
            "max_margin",
            "cross_validate",
            "bounds",
            "coordinates",
            "multiclass",
            "linear multiclass",
            "nu_svr",
        ),
    ],
    ids=["runs", "more runs", "fits", "more fits"],
)
def test_no_call_aborts_the_compiler(calls):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("every_call.py"), *calls], capture_output=True, text=True
    )
    assert done.stdout.endswith("all ran\n"), done.stdout[-200:] + done.stderr[-2000:]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the tag is for a CPU")
def test_the_tight_loops_are_single_kernels():
    X, y = np.ones((9000, 2048), np.float32), np.ones(9000, np.float32)
    sparse = SparseRows(y[:64], np.zeros(64, np.int32), np.arange(9, dtype=np.int32) * 8, 50_000)
    for loops, call, given in [
        (1, lambda X: jm.online_perceptron(X, y, bias=True), X),
        (1, lambda X: jm.svm(X, y, kernel=jm.RBF(1.0)), X[:, :8]),
        (1, lambda X: jm.svm(X, y, kernel=jm.RBF(1.0), bias=False), X[:, :8]),
        (4, lambda rows: (rows.inner(np.arange(8, dtype=np.int32), None), rows.combine(y[:8])), sparse),
    ]:
        assert jax.jit(call).lower(given).as_text().count("xla_cpu_small_call") == loops


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_pool_is_refused_at_once(tmp_path):
    program = """if True:
        import multiprocessing, numpy as np, jaxmargin as jm
        X, y = np.eye(4), np.arange(4) % 2
        model, linear = jm.SVC().fit(X, y), jm.OnlinePerceptron().fit(X, y)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(linear.score, (X, y)).get(30) == 1
            for call in ((model.predict, (np.tile(X, (9, 1)),)), (jm.radius, (X,))):
                try:
                    pool.apply_async(*call).get(30)
                except RuntimeError as error:
                    print(error)
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout.count("get_context('spawn')") == 2, done.stderr[-2000:]
