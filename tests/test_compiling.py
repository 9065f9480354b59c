"""Programs are few and small, and the padding that makes them few changes no answer."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, integer_rows, online_loop

import jaxmargin as jm
from jaxmargin._backend import cholesky, fusing, scratch
from jaxmargin._host import compiled, packing, sizes
from jaxmargin._host.tasks import Request

on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator has other size classes")


@contextlib.contextmanager
def nothing_new():
    """Nothing is traced, compiled or loaded."""
    events, known = [], set(compiled._known)
    listener = lambda event, *_, **__: events.append(event)  # noqa: E731
    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert not [event for event in events if "compile" in event] and set(compiled._known) == known


@on_a_cpu
def test_other_rows_features_kernels_and_degrees_share_a_fit():
    jm.SVC().fit(*blobs(0, rows=1600, width=17))
    for rows, width, parameters in [
        (4096, 32, {"C": 3}),
        (2049, 25, {"kernel": "poly", "degree": 2, "coef0": 1}),
        (1537, 20, {"kernel": "poly", "degree": 5, "gamma": 0.01}),
        (3000, 18, {"kernel": "sigmoid", "gamma": 0.001}),
    ]:
        X, y = blobs(rows, rows=rows, width=width)
        with nothing_new():
            ours = jm.SVC(**parameters).fit(X, y)
        theirs = sklearn.svm.SVC(**parameters).fit(X, y)
        assert_allclose(ours.decision_function(X[:500]), theirs.decision_function(X[:500]), atol=1e-2)


@on_a_cpu
def test_a_warm_start_and_eager_calls_share_the_estimators_programs():
    (X, y), (smaller, labels) = blobs(0, rows=1500), blobs(1, rows=700, width=9)
    model = jm.SVC(warm_start=True).fit(X, y)
    model.predict(X[:600])
    with nothing_new():
        model.set_params(C=2).fit(X, y)
        fit = jm.svm(X, y, C=2.0, kernel=jm.RBF(model.gamma_))
        scores = jm.decision(fit, X, X[:300])
        first = jm.svm(smaller, labels, kernel=jm.Polynomial(2, 0.1))
        again = jm.svm(smaller, labels, kernel=jm.Polynomial(2, 0.1), init=first)
    assert_allclose(scores, model.decision_function(X[:300]), atol=5e-3)
    assert again.steps <= 1 < first.steps and again.coef.shape == (700,)


@on_a_cpu
def test_a_growing_batch_compiles_thrice():
    X, y = blobs(0, rows=2048)
    model = jm.SVC().fit(X[:300], y[:300])
    expected = sklearn.svm.SVC().fit(X[:300], y[:300]).decision_function(X)
    for size in (16, 128, 2048):
        model.predict(X[:size])
    with nothing_new():
        for size in (1, 2, 17, 100, 129, 256, 257, 1000):
            assert_allclose(model.decision_function(X[:size]), expected[:size], atol=5e-3)


@on_a_cpu
def test_uneven_chunks_share_a_run():
    X, y = integer_rows(0, rows=6000, flipped=0.1)
    model = jm.OnlinePerceptron(fit_intercept=False).partial_fit(X[:7], y[:7], classes=[-1, 1])
    with nothing_new():
        for rows in np.split(np.arange(7, 6000), [1, 513, 1025, 1900]):
            model.partial_fit(X[rows], y[rows])
    assert_array_equal(model.coef_[0], online_loop(X, y)[0])


@pytest.mark.parametrize("lengths", [(200, 1, 256), (300, 257, 4096)])
def test_eager_runs_share_a_program_and_keep_their_orders(lengths):
    (X, y), key = integer_rows(1, rows=4096, flipped=0.1), jax.random.key(0)
    jm.online_perceptron(X[: lengths[0]], y[: lengths[0]], key=key)
    for rows in lengths:
        with nothing_new():
            run = jm.online_perceptron(X[:rows], y[:rows], key=key)
        order = np.asarray(jm.order(key, rows))
        assert_array_equal(run.w, online_loop(X[order], y[order])[0])
        assert run.rounds == rows


@pytest.mark.parametrize("kernel", [jm.RBF(0.3), jm.Linear(), jm.Precomputed()], ids=lambda kernel: repr(kernel)[:3])
def test_an_eager_fit_is_the_traced_one(kernel):
    X, y = blobs(2, rows=600, width=5)
    X, weights = X @ X.T if kernel == jm.Precomputed() else X + 30, np.arange(600) % 4 / 2
    X[::4], y[::8] = np.nan, 7

    def fit(X, y):
        return jm.svm(X, y, kernel=kernel, weights=weights, bias=kernel == jm.Linear())

    eager, traced = fit(X, y), jax.jit(fit)(X, y)
    assert jax.tree.map(jax.typeof, eager) == jax.tree.map(jax.typeof, traced) and eager.ok and traced.ok
    assert_allclose([eager.dual, eager.n_rows], [traced.dual, traced.n_rows], rtol=1e-4)


def test_very_long_rows_are_hardly_padded():
    request = Request(jm.Linear(), packing.dense(jm.Linear()), hard=False, tol=1e-3)
    assert np.prod(request.size_class(5, 2_000_000, 1)) < 1.1e7 and sizes.run_class(1, 2**20, shuffled=True) == 1
    X = np.random.default_rng(0).normal(size=(3, 600_000))
    fit = jm.svm(X, [1, -1, 1], kernel=jm.RBF(1e-6), C=10.0)
    assert_allclose(jm.decision(fit, X, X), [1, -1, 1], atol=2e-3)


@on_a_cpu
def test_a_fit_goes_on_after_its_spare_memory_is_deleted():
    X, y = blobs(1, rows=2500)
    expected = jm.SVC().fit(X, y).dual_coef_
    scratch._spare[-1].delete()
    assert_array_equal(jm.SVC().fit(X, y).dual_coef_, expected)


@on_a_cpu
def test_what_the_caches_memory_held_before_changes_no_bit(monkeypatch):
    (X, y), found = blobs(1, rows=2500), []
    for leftover in (0, np.nan):
        monkeypatch.setattr(scratch, "_allocate", lambda shape, dtype, value=leftover: jnp.full(shape, value, dtype))
        found.append(jm.SVC(C=30, gamma=1.0).fit(X, y))
    assert found[0].n_iter_[0] > 10
    assert_array_equal(found[0].dual_coef_, found[1].dual_coef_)


@on_a_cpu
@pytest.mark.optimised
def test_a_jitted_fit_and_its_gradient_have_few_kernels():
    def fitted(gamma, X, y):
        return jm.svm(X, y, kernel=jm.RBF(gamma))

    given = 0.1, jax.ShapeDtypeStruct((8192, 32), np.float32), jax.ShapeDtypeStruct((8192,), np.float32)
    fit, gradient = (
        jax.jit(function).lower(*given).compile().as_text().count(" fusion(")
        for function in (fitted, jax.grad(lambda *given: fitted(*given).b))
    )
    assert 0 < fit <= 280 and gradient <= 2.6 * fit


@pytest.mark.optimised
@pytest.mark.parametrize("length", [1, 7, 5000])
def test_merged_kernels_change_no_value(length):
    values = np.random.default_rng(0).normal(size=(3, length)).astype(np.float32) - 5
    values[1, -1], values[2, 0] = -np.nan, -np.inf
    odd = np.float32([-0.0, np.inf, np.nan]), np.arange(3, dtype=np.int32), np.bool_(True)
    *highest, any_high = jax.jit(lambda values: fusing.maxima(*values, values[0] > -4))(values)
    assert_array_equal(highest, values.max(axis=1))
    assert any_high == (values[0] > -4).any() and jax.jit(fusing.tallies)(values[0] > -5) == ((values[0] > -5).sum(),)
    assert [np.asarray(part).tobytes() for part in jax.jit(fusing.once)(odd)] == [part.tobytes() for part in odd]


@pytest.mark.parametrize(("lines", "shift"), [(1, 0.5), (3, 0.5), (3, -0.01)])
def test_a_factor_in_tiles_solves_with_as_much_ridge_as_it_needs(x64, lines, shift):
    rng = np.random.default_rng(0)
    rows, x = rng.normal(size=(16, 6)) / 3, rng.normal(size=(4, 4))
    matrix, size = jnp.asarray(rows @ rows.T + shift * np.eye(16)), 4 * lines

    def tile_at(i, j):
        return jax.lax.dynamic_slice(matrix, (4 * i, 4 * j), (4, 4))

    factor = cholesky.InTiles.of(tile_at, jnp.int32(lines), 4, 4, jnp.float64(1e-12))
    expected = np.linalg.solve(matrix[:size, :size] + factor.ridge * np.eye(size), x[:lines].ravel())
    assert_allclose(factor.solve(jnp.asarray(x))[:lines].ravel(), expected)
    assert factor.ridge == 1e-12 if shift > 0 else 0.01 < factor.ridge < 0.08
