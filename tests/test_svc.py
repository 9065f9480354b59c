import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.exceptions
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, dual_of, rbf, violation_of
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxmargin as jm
from jaxmargin._backend import scratch
from jaxmargin._host import fits, packing, progress, resident
from jaxmargin._matrices import cache

pytestmark = pytest.mark.device
IRIS = load_iris(return_X_y=True)


def assert_like_scikit_learn(X, y, sample_weight=None, **parameters):
    ours, theirs = (library.SVC(tol=1e-7, **parameters).fit(X, y, sample_weight) for library in (jm, sklearn.svm))
    assert ours.status_ == jm.Status.CONVERGED
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-3)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.intercept_, theirs.intercept_, atol=2e-3)
    return ours, theirs


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "parameters",
    [{}, {"kernel": "linear"}, {"kernel": "poly", "gamma": "auto", "coef0": 1, "decision_function_shape": "ovo"}],
)
def test_has_scikit_learns_attributes(classes, parameters):
    X, y = blobs(0)
    labels = np.array(["d", "a", "c", "b"])[(y > 0) + 2 * (X[:, 0] > 0) * (classes == 4)]
    ours, theirs = assert_like_scikit_learn(X, labels, np.arange(120) % 3 + 1, class_weight="balanced", **parameters)
    for name in (
        "classes_",
        "class_weight_",
        "support_",
        "n_support_",
        "support_vectors_",
        "shape_fit_",
        "fit_status_",
        "n_features_in_",
    ):
        assert_array_equal(getattr(ours, name), getattr(theirs, name), err_msg=name)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=2e-2)
    assert ours.n_iter_.shape == theirs.n_iter_.shape and ours.gap_ < 1e-6
    assert hasattr(ours, "coef_") == hasattr(theirs, "coef_")
    assert_allclose(getattr(ours, "coef_", 0), getattr(theirs, "coef_", 0), atol=1e-3)


def test_has_scikit_learns_defaults():
    ours, theirs = jm.SVC().get_params(), sklearn.svm.SVC().get_params()
    assert {name: ours[name] for name in theirs} == theirs | {"probability": False}


def test_ten_classes_in_float32(any_choices):
    X, y = load_digits(return_X_y=True)
    X, y = np.r_[X, X[y < 2] + 1, X[y < 2] - 1], np.r_[y, y[y < 2], y[y < 2]]
    ours, theirs = (library.SVC(C=3, decision_function_shape="ovo").fit(X, y) for library in (jm, sklearn.svm))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=5e-3)


@pytest.mark.parametrize("break_ties", [False, True])
def test_tied_votes(break_ties):
    rng = np.random.default_rng(0)
    X, y, grid = rng.normal(size=(120, 4)), np.arange(120) % 3, rng.normal(size=(20_000, 4))
    ours, theirs = (
        library.SVC(kernel="linear", tol=1e-8, break_ties=break_ties).fit(X, y) for library in (jm, sklearn.svm)
    )
    assert (np.ptp(ours.decision_function(grid), axis=1) < 1).sum() > 20
    assert (ours.predict(grid) != theirs.predict(grid)).sum() <= 1


def test_precomputed_callable_and_object_kernels():
    X, y = IRIS
    expected = assert_like_scikit_learn(rbf_kernel(X, gamma=0.5), y, kernel="precomputed")[0].decision_function(
        rbf_kernel(X, gamma=0.5)
    )
    for kernel in (lambda A, B: rbf_kernel(A, B, gamma=0.5), jm.RBF(np.full(4, 0.5))):
        assert_allclose(jm.SVC(kernel=kernel, tol=1e-7).fit(X, y).decision_function(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kernel", "width", "density"), [("rbf", 30_000, 0.001), ("linear", 30_000, 0.001), ("linear", 500, 0.03)]
)
@pytest.mark.optimised
def test_sparse_input(kernel, width, density):
    rng = np.random.default_rng(0)
    X, X_new = (scipy.sparse.random_array((rows, width), density=density, format="csr", rng=rng) for rows in (700, 50))
    y = X @ rng.normal(size=width) > 0
    ours, theirs = (library.SVC(kernel=kernel).fit(X, y) for library in (jm, sklearn.svm))
    assert scipy.sparse.issparse(ours.support_vectors_)
    assert_allclose(ours.decision_function(X_new), theirs.decision_function(X_new), atol=1e-2)
    assert_allclose(
        jm.SVC(kernel=kernel).fit(X.toarray(), y).decision_function(X_new.toarray()),
        ours.decision_function(X_new),
        atol=5e-3,
    )


@pytest.mark.optimised
def test_sparse_rows_of_very_unequal_length():
    rng = np.random.default_rng(0)
    X = rng.random((600, 9000)) * (rng.random((600, 9000)) < np.where(np.arange(600) < 30, 0.1, 0.001)[:, None])
    X, y = scipy.sparse.csr_array(X), np.arange(600) % 2
    ours, theirs = (library.SVC(gamma=0.01).fit(X, y) for library in (jm, sklearn.svm))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=5e-3)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_few_long_rows_and_many_small_classes(kernel):
    rng = np.random.default_rng(0)
    y = np.arange(13 * 20) % 13
    X = rng.normal(size=(13, 600))[y] / 4 + rng.normal(size=(len(y), 600))
    options = {"kernel": kernel, "decision_function_shape": "ovo"}
    ours, theirs = (library.SVC(**options).fit(X, y) for library in (jm, sklearn.svm))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=5e-3)


def test_very_wide_sparse_input_is_never_made_dense():
    rows = np.arange(2000)
    X = scipy.sparse.csr_array(
        (np.ones(4000), (np.r_[rows, rows], np.r_[rows % 3, 10 + rows * 2000])), shape=(2000, 5_000_000)
    )
    assert jm.SVC(gamma=0.5).fit(X, rows % 3).score(X, rows % 3) == 1


def test_a_word_in_every_document_leaves_the_rows_sparse():
    words = scipy.sparse.random_array((600, 5000), density=0.002, rng=np.random.default_rng(0))
    chosen = [
        packing.choose(scipy.sparse.hstack([words, np.full((600, 1), value)], "csr"), jm.Linear(), bias=True)
        for value in (1, 1e6)
    ]
    assert [type(one) for one in chosen] == [packing.SparsePacking, packing.Packing]


def test_works_with_scikit_learns_tools():
    frame, labels = pd.DataFrame(IRIS[0], columns=list("abcd")), pd.Series(np.array(["x", "y", "z"])[IRIS[1]])
    search = GridSearchCV(make_pipeline(StandardScaler(), jm.SVC()), {"svc__C": [0.01, 1]}, cv=3).fit(frame, labels)
    assert search.best_params_ == {"svc__C": 1} and search.best_score_ > 0.9
    for model in (jm.SVC(), jm.OnlinePerceptron(average=True, epochs=50)):
        assert CalibratedClassifierCV(model, ensemble=False).fit(frame, labels).predict_proba(frame)[0].argmax() == 0
    with pytest.raises(ValueError, match="feature names"):
        jm.SVC().fit(frame, labels).predict(frame[list("dcba")])


def test_warm_start_and_the_hard_margin():
    X, y = blobs(0, rows=1500)
    model = jm.SVC(C=10, warm_start=True)
    cold = model.fit(X, y).n_iter_[0]
    assert model.fit(X, y).n_iter_[0] <= 1 < cold
    hard = jm.SVC(C=np.inf, kernel="linear").fit(IRIS[0][:100, 2:], IRIS[1][:100])
    assert_allclose(1 / np.linalg.norm(hard.coef_), 0.651920, rtol=1e-3)


def test_a_limit_warns_in_both_libraries_terms():
    with pytest.warns(sklearn.exceptions.ConvergenceWarning, match="MAX_STEPS") as caught:
        model = jm.SVC(C=10, max_iter=1).fit(*blobs(0, rows=1500))
    assert issubclass(caught[0].category, jm.ConvergenceWarning) and (model.status_, model.fit_status_) == (
        jm.Status.MAX_STEPS,
        1,
    )


@pytest.mark.parametrize("parameters", [{}, {"solver": "projected_gradient"}, {"kernel": "linear"}])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_where_a_slice_ends_changes_no_bit(monkeypatch, parameters, dtype):
    X, y = blobs(1, rows=1500)
    monkeypatch.setattr(fits, "_FEW_ROWS", {"float32": 0, "float64": 2**40}[dtype])
    whole = jm.SVC(C=3, **parameters).fit(X, y)
    assert whole._dtype == dtype and whole.n_iter_[0] > 3
    monkeypatch.setattr(progress, "_SLICE_WORK", 1)
    monkeypatch.setattr(progress, "_SLICE_SECONDS", 1e-9)
    sliced = jm.SVC(C=3, **parameters).fit(X, y)
    assert_array_equal(sliced.dual_coef_, whole.dual_coef_)
    assert_array_equal(sliced.decision_function(X), whole.decision_function(X))


def test_an_interrupt_between_slices_leaves_the_old_model(monkeypatch):
    model = jm.SVC().fit(*IRIS)
    before = model.decision_function(IRIS[0])

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(progress.Progress, "add", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*load_digits(return_X_y=True))
    assert_array_equal(model.decision_function(IRIS[0]), before)


def test_verbose_shows_progress(capsys):
    jm.SVC().fit(*IRIS)
    assert capsys.readouterr().err == ""
    jm.SVC(verbose=True).fit(*IRIS)
    assert "100%" in capsys.readouterr().err


def test_goes_on_in_float64_by_itself(monkeypatch):
    monkeypatch.setattr(fits, "_FEW_ROWS", 0)
    X, y = blobs(2, rows=600)
    X[::2] += 3000
    model, peer = jm.SVC(gamma=0.3).fit(X, y), sklearn.svm.SVC(gamma=0.3).fit(X, y)
    assert model.status_ == jm.Status.CONVERGED and not jax.config.jax_enable_x64
    assert_allclose(
        *(dual_of(rbf(m.support_vectors_, m.support_vectors_, 0.3), m.dual_coef_[0]) for m in (model, peer)), rtol=1e-5
    )
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=5e-3)


@pytest.mark.parametrize(
    ("any_choices", "parameters", "search"),
    [
        ("accelerator", {}, {"cv": 3}),
        (
            "this device",
            {"class_weight": "balanced"},
            {"cv": ShuffleSplit(2, test_size=0.4, random_state=0), "scoring": "f1_macro"},
        ),
        (
            "this device",
            {"kernel": "linear"},
            {"cv": GroupKFold(3), "scoring": lambda model, X, y: model.decision_function(X)[:, 0].mean()},
        ),
    ],
    indirect=["any_choices"],
)
def test_svccv_matches_grid_search(any_choices, parameters, search):
    # At a smaller C, balanced classes leave b an interval, and rounding decides where in it LIBSVM ends.
    (X, y), Cs, gammas = IRIS, [10.0, 0.3, 1.0], [0.1, 1.0]
    groups = np.arange(150) % 7 if isinstance(search["cv"], GroupKFold) else None
    ours = jm.SVCCV(Cs=Cs, gammas=gammas, tol=1e-6, **parameters, **search).fit(X, y, groups=groups)
    theirs = GridSearchCV(sklearn.svm.SVC(tol=1e-6, **parameters), {"C": Cs, "gamma": gammas}, **search).fit(
        X, y, groups=groups
    )
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-3)
    assert {"C": ours.C_, "gamma": ours.gamma_} == theirs.best_params_
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.n_support_, ours.best_estimator_.n_support_)


@pytest.mark.parametrize(("container", "C"), [(np.asarray, 0.3), (scipy.sparse.csr_array, 0.3), (np.asarray, np.inf)])
def test_repeated_rows_are_merged_and_still_meet_kkt(container, C):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4, (5000, 4)).astype(float)
    y = np.where(X.sum(1) + np.isfinite(C) * rng.normal(size=5000) > 6.5, 1, -1)
    weights = rng.integers(0, 3, 5000)
    model, coef = jm.SVC(C=C, gamma=0.3).fit(container(X), y, weights), np.zeros(5000)
    coef[model.support_] = scipy.sparse.csr_array(model.dual_coef_).toarray()[0]
    cost = np.where(weights > 0, C, 0) * weights
    assert (coef * y >= 0).all() and (np.abs(coef) <= cost).all() and abs(coef.sum()) < 1e-6
    assert violation_of(rbf(X, X[model.support_], 0.3) @ coef[model.support_], y, np.abs(coef), cost) <= 1e-3
    assert ((coef != 0) & (np.abs(coef) < cost)).sum() <= 4**4


def test_svccv_scores_by_its_scoring():
    X, y = blobs(0)
    model = jm.SVCCV(Cs=[1.0], scoring="roc_auc").fit(X, y)
    assert model.score(X, y, 2 + y) == roc_auc_score(y, model.decision_function(X), sample_weight=2 + y)


@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_svccv_takes_any_scorer_that_a_grid_search_does(kernel):
    (X, y), weights = blobs(0), np.arange(120) % 3 + 1
    X = rbf(X, X, 0.3) if kernel == "precomputed" else X

    def sparsity(model, X, y):
        return (
            model.decision_function(X[::-1])[0]
            + model.C
            - pickle.loads(pickle.dumps(model)).support_.mean()
            + len(model.support_)
        )

    with pytest.warns(UserWarning, match="does not support sample_weight"):
        ours = jm.SVCCV(Cs=[0.1, 3.0], gammas=0.3, cv=2, kernel=kernel, tol=1e-7, scoring=sparsity).fit(X, y, weights)
        theirs = GridSearchCV(
            sklearn.svm.SVC(gamma=0.3, kernel=kernel, tol=1e-7), {"C": [0.1, 3.0]}, cv=2, scoring=sparsity
        )
        theirs.fit(X, y, sample_weight=weights)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-4)


@pytest.mark.parametrize("inner", [GroupKFold(2), 2])
def test_svccv_with_routed_groups(inner):
    (X, y), Cs = IRIS, [0.1, 3.0]
    ours, theirs = jm.SVCCV(Cs=Cs, gammas=0.3, cv=inner), GridSearchCV(sklearn.svm.SVC(gamma=0.3), {"C": Cs}, cv=inner)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = [
            cross_val_score(
                make_pipeline(StandardScaler(), search), X, y, cv=GroupKFold(2), params={"groups": np.arange(150) % 6}
            )
            for search in (ours, theirs)
        ]
    assert_array_equal(*scores)


def test_coef_is_read_only_and_gamma_is_shown():
    for container in (np.asarray, scipy.sparse.csr_array):
        coef = jm.SVC(kernel="linear").fit(container(IRIS[0]), IRIS[1]).coef_
        with pytest.raises(ValueError, match="read-only"):
            coef /= 2
    ours, theirs = (library.SVC().fit(*IRIS) for library in (jm, sklearn.svm))
    assert_allclose([ours.gamma_, ours._gamma], theirs._gamma)


def test_a_callable_kernel_the_wrong_way_round_is_named():
    X, y = blobs(0)
    with pytest.raises(ValueError, match=r"shape \(120, 60\), not \(60, 120\)"):
        jm.SVC(kernel=lambda A, B: B @ A.T).fit(X[:60], y[:60]).predict(X)


@pytest.mark.parametrize("by", [{}, {"module": "sklearn"}, {"message": "Solver terminated early"}])
def test_scikit_learns_filters_silence_the_warning(by):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=sklearn.exceptions.ConvergenceWarning, **by)
        assert jm.SVC(max_iter=0).fit(*IRIS).status_ == jm.Status.MAX_STEPS


def attempts(monkeypatch):
    """A list that gains the dtype, the start and the state's bytes of each attempt at a fit."""
    seen, solve, filled_in = [], resident.Resident.solve, scratch.filled_in

    def watched(self, many, *others):
        seen.append([many.y.dtype, many.start])
        return solve(self, many, *others)

    def measured(state, lanes, outline=False):
        state = filled_in(state, lanes, outline=outline)
        seen[-1][2:] = [sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))]
        return state

    monkeypatch.setattr(resident.Resident, "solve", watched)
    monkeypatch.setattr(scratch, "filled_in", measured)
    return seen


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU caches rows")
def test_cache_size_limits_the_kernel_values_that_are_kept(monkeypatch):
    (X, y), seen = blobs(1, rows=3000), attempts(monkeypatch)
    default, small = (jm.SVC(gamma=1.0, **options).fit(X, y) for options in ({}, {"cache_size": 2}))
    assert 2**20 < seen[1][2] < 2.1 * 2**20 and seen[0][2] > 8 * 2**20
    assert_allclose(small.decision_function(X), default.decision_function(X), atol=3e-3)


@pytest.mark.optimised
def test_svccv_in_float32_on_many_working_sets_keeps_its_state_on_the_device(monkeypatch):
    (X, y), Cs, seen = blobs(2, rows=3000), [1.0, 0.1, 1e4], attempts(monkeypatch)
    X, y = np.c_[X, y * 1.5], np.where(np.arange(3000) % 200, y, -y)
    ours = jm.SVCCV(Cs=Cs, gammas=0.3, cv=2, scoring="roc_auc", refit=False).fit(X, y)
    theirs = GridSearchCV(sklearn.svm.SVC(gamma=0.3), {"C": Cs}, cv=2, scoring="roc_auc", refit=False).fit(X, y)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=2e-4)
    narrow = [start for dtype, start, *_ in seen if dtype == np.float32]
    assert len(narrow) == 6 and sum(isinstance(start.alpha, jax.Array) for start in narrow) == 4


@pytest.mark.parametrize("cache_size", [200, 2])
def test_long_rows_with_many_free_support_vectors(cache_size):
    X, y = blobs(0, rows=1700, width=520, distance=3)
    ours = jm.SVC(C=10, cache_size=cache_size).fit(np.float32(X), y)
    K, coef = rbf(X, X[ours.support_], ours.gamma_), np.zeros(1700)
    coef[ours.support_] = ours.dual_coef_[0]
    assert len(ours.support_) > 1000 and violation_of(K @ ours.dual_coef_[0], y, np.abs(coef), 10) <= 1e-3


@pytest.mark.optimised
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU caches rows")
def test_the_cache_grows_with_the_free_support_vectors(monkeypatch):
    (X, y), ends = blobs(0, rows=2500, width=60, distance=0.1), []
    monkeypatch.setattr(cache, "REUSED_BYTES", 0)
    monkeypatch.setattr(scratch, "give_back", lambda _, state: ends.append(state.point.work.rows))
    ours, theirs = (library.SVC(C=30).fit(X, y) for library in (jm, sklearn.svm))
    assert np.sum(ends[0].owner < 2500) > 1500
    assert_allclose(ours.decision_function(X[:300]), theirs.decision_function(X[:300]), atol=5e-3)
