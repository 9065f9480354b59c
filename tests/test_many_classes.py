import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import clusters, primal_of, rbf, violation_of

import jaxmargin as jm
from jaxmargin._host import pairs

pytestmark = pytest.mark.device


def both(X, y, weights=None, **parameters):
    parameters["decision_function_shape"] = "ovo"
    return jm.SVC(**parameters).fit(X, y, weights), sklearn.svm.SVC(tol=1e-5, **parameters).fit(X, y, weights)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_many_small_pairs_agree_with_libsvm(kernel, any_choices):
    X, y = clusters(0, rows=600, classes=70)
    y[:60], weights = 7, np.random.default_rng(0).uniform(0.5, 2, 600)
    X = rbf(X, X, 0.3) if kernel == "precomputed" else X
    parameters, far = (
        {"kernel": kernel, "gamma": 0.3, "decision_function_shape": "ovo"},
        1e4 * (kernel != "precomputed"),
    )
    # LIBSVM would not finish on rows so far from the origin.
    ours, theirs = (
        jm.SVC(**parameters).fit(X + far, y, weights),
        sklearn.svm.SVC(tol=1e-5, **parameters).fit(X, y, weights),
    )
    assert ours.status_ == jm.Status.CONVERGED and ours.gap_ < 1e-2 and len(ours.n_iter_) == 70 * 69 // 2
    assert_allclose(ours.decision_function(X[:50] + far), theirs.decision_function(X[:50]), atol=2e-2)


def test_each_small_pair_is_certified_and_votes_as_in_libsvm():
    X, y = clusters(1, rows=240, classes=80)
    ours, theirs = both(X, y, C=8, gamma=0.3)
    table = np.zeros((79, 240))
    table[:, ours.support_] = ours.dual_coef_
    for first, second in zip(*np.triu_indices(80, 1), strict=True):
        rows = np.flatnonzero((y == first) | (y == second))
        coef = table[np.where(y[rows] == first, second - 1, first), rows]
        assert (
            violation_of(rbf(X[rows], X[rows], 0.3) @ coef, np.where(y[rows] == first, 1, -1), np.abs(coef), 8) <= 1e-3
        )
    assert_array_equal(ours.predict(X), theirs.predict(X))
    for model in ours, theirs:
        model.set_params(decision_function_shape="ovr")
    assert (np.abs(ours.decision_function(X) - theirs.decision_function(X)) < 0.01).mean() > 0.98


def test_small_large_empty_and_hard_pairs_together_and_from_a_warm_start():
    X, y = clusters(2, rows=900, classes=8, distance=0.5)
    y[:600], X = 0, X * [1, 1, 1, 1, 300]
    weights = np.where(y == 7, 0.0, 1.0)
    model = jm.SVC(kernel="linear", C=10, warm_start=True).fit(X, y, weights)
    assert model.status_ == jm.Status.CONVERGED and 7 not in model.predict(X)
    for pair, (first, second) in enumerate(zip(*np.triu_indices(8, 1), strict=True)):
        if second < 3:
            rows, signs = X[np.isin(y, (first, second))], np.where(y[np.isin(y, (first, second))] == first, 1, -1)
            alone = jm.SVC(kernel="linear", C=10).fit(rows, signs)
            found = primal_of(rows, signs, 10, model.coef_[pair], model.intercept_[pair])
            assert_allclose(found, primal_of(rows, signs, 10, alone.coef_, alone.intercept_), rtol=1e-3)
    before = model.decision_function(X)
    assert (np.abs(model.fit(X, y, weights).decision_function(X) - before) < 0.01).mean() > 0.98


@pytest.mark.parametrize("sparse", [False, True])
def test_a_wide_linear_model_keeps_no_vector_for_each_pair(sparse, monkeypatch, tmp_path):
    monkeypatch.setattr(pairs, "_VECTOR_ENTRIES", 1000)
    X, y = scipy.sparse.random_array((120, 3000), density=0.02, format="csr", rng=0), np.arange(120) % 12
    X = X if sparse else X.toarray()
    ours, theirs = both(X, y, kernel="linear")
    ours.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 8 * (2e4 if sparse else 125 * 3000)
    for model in ours, jm.load(tmp_path / "model"):
        assert scipy.sparse.issparse(model.coef_) == sparse and abs(model.coef_ - theirs.coef_).max() < 1e-3
        assert_allclose(model.decision_function(X), theirs.decision_function(X), atol=3e-3)


def test_the_memory_of_predicting_does_not_grow_with_rows_times_pairs():
    X, y = clusters(3, rows=300, classes=100)
    model, peaks = jm.SVC().fit(X, y), []
    for rows in 2048, 8192:
        tracemalloc.start()
        model.predict(np.resize(X, (rows, 5)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("traced", [False, True])
def test_auto_goes_on_with_newton_where_a_dual_method_crawls(traced):
    X, labels = clusters(4, rows=300, width=60, classes=2, distance=0.3)
    y, fit = 2.0 * labels - 1, jax.jit(jm.svm) if traced else jm.svm
    easy, hard = fit(X / 8, y), fit(X * np.geomspace(0.03, 30, 60), y)
    assert easy.solver == hard.solver == "auto" and easy.ok and hard.ok and easy.steps <= 2 < hard.steps
    for rows, found in (X / 8, easy), (X * np.geomspace(0.03, 30, 60), hard):
        assert_allclose(primal_of(rows, y, 1, found.w, found.b), jm.svm(rows, y, solver="newton").primal, rtol=1e-3)


@pytest.mark.optimised
@pytest.mark.parametrize("bias", [True, False])
def test_one_against_the_rest_in_lockstep_equals_each_class_alone(bias):
    X, labels = clusters(5, rows=5500, width=200, classes=3, distance=0.6)
    X, Y = X / 14, np.where(labels == np.arange(3)[:, None], 1, -1)
    Cs = np.array([0.1, 1, 1000])
    fits = jax.jit(jax.vmap(lambda y, C: jm.svm(X, y, C=C, bias=bias)))(Y, Cs)
    assert fits.ok.all()
    for y, C, w, b in zip(Y, Cs, fits.w, fits.b, strict=True):
        assert_allclose(primal_of(X, y, C, w, b), jm.svm(X, y, C=C, bias=bias, solver="newton").primal, rtol=1e-3)


def test_small_pairs_from_a_warm_start_keep_b_in_the_middle():
    X, y = clusters(6, rows=64, classes=8)
    warm = jm.SVC(warm_start=True).fit(X, y).set_params(C=0.1).fit(X, y)
    assert_allclose(warm.intercept_, sklearn.svm.SVC(C=0.1).fit(X, y).intercept_, atol=2e-3)


def test_pairs_that_share_calls_agree_with_libsvm(monkeypatch):
    monkeypatch.setattr(pairs.joblib, "cpu_count", lambda: 1)
    X, y = clusters(0, rows=1500, classes=5)
    ours, theirs = both(X, y)
    assert ours.status_ == jm.Status.CONVERGED
    assert_allclose(ours.decision_function(X[:9]), theirs.decision_function(X[:9]), atol=5e-3)
