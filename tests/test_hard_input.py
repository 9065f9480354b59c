"""With default settings an estimator gives the right answer, or says clearly that it has not."""

import functools
import warnings

import jax
import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, dual_of, rbf, real, violation_of
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier

import jaxmargin as jm
from jaxmargin._checks import arguments
from jaxmargin._host import fits

IRIS = load_iris(return_X_y=True)


@pytest.mark.optimised
def test_unscaled_features_at_large_cost():
    X, y = real("svmguide1")
    models = [library.SVC(C=1e5, gamma=0.001).fit(X, y) for library in (jm, sklearn.svm)]
    ours, theirs = (dual_of(rbf(m.support_vectors_, m.support_vectors_, 0.001), m.dual_coef_[0]) for m in models)
    assert ours >= theirs * (1 - 1e-7)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_features_near_a_million(kernel):
    X, y = blobs(0, rows=3500)
    near, far = (jm.SVC(kernel=kernel).fit(X + shift, y) for shift in (0, 1e6))
    assert_allclose(far.decision_function(X + 1e6), near.decision_function(X), atol=5e-3)


@pytest.mark.parametrize("gamma", ["scale", 1.0])
def test_two_rows_with_one_huge_feature(gamma):
    X, y = [[1, 80000], [3, 80000]], [0, 1]
    assert_array_equal(jm.SVC(kernel="poly", degree=2, gamma=gamma).fit(X, y).predict(X), y)


@pytest.mark.optimised
def test_a_huge_polynomial_ends_with_an_answer_or_a_cause():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = jm.SVC(kernel="poly", degree=8, gamma=3000).fit(*IRIS)
    assert model.score(*IRIS) > 0.9
    assert (model.status_ != jm.Status.CONVERGED) == any(
        "scale the features" in str(warning.message) for warning in caught
    )
    with pytest.raises(ValueError, match="overflows float64"):
        jm.SVC(kernel="poly", degree=8, gamma=1e40).fit(*IRIS)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_degenerate_rows(kernel):
    X, y = blobs(1, distance=9)
    clash = np.r_[X[:-1], X[:1]], np.r_[y[:-1], -y[:1]]
    for rows, labels in (clash, (np.full_like(X, 3), y), (0 * X, y)):
        model = jm.SVC(kernel=kernel).fit(rows, labels)
        assert_allclose(
            model.decision_function(rows),
            sklearn.svm.SVC(kernel=kernel).fit(rows, labels).decision_function(rows),
            atol=1e-2,
        )
        with pytest.raises(ValueError, match="not separable"):
            jm.SVC(kernel=kernel, C=np.inf).fit(rows, labels)
    X[:, 1] = 7
    assert jm.SVC(kernel=kernel).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_every_alpha_at_its_bound(kernel):
    X, y = blobs(2)[0], np.arange(120) % 2
    ours, theirs = (library.SVC(kernel=kernel, C=1e-5).fit(X, y) for library in (jm, sklearn.svm))
    assert (np.abs(ours.dual_coef_) == 1e-5).all() and len(ours.support_) == 120
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-9)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_zero_weights_leave_rows_out(container):
    X, y = IRIS
    kept = np.arange(150) % 4 > 0
    weighted, sliced = jm.SVC(gamma=0.5).fit(container(X), y, kept), jm.SVC(gamma=0.5).fit(X[kept], y[kept])
    assert_array_equal(weighted.support_, np.flatnonzero(kept)[sliced.support_])
    assert_array_equal(weighted.decision_function(X), sliced.decision_function(X))


@pytest.mark.parametrize("estimator", [jm.SVC, jm.SVCCV, jm.Perceptron, jm.OnlinePerceptron])
def test_bad_input_names_its_cause(estimator):
    X, y = IRIS
    for given, cause in [
        ((X, y, y > 1), "class 0 has weight zero"),
        ((X, y, -np.ones(150)), "Negative values"),
        ((X, 0 * y), "only one class"),
        ((X[:0], y[:0]), "0 sample"),
        ((np.where(X > 7, np.nan, X), y), "NaN"),
        ((np.where(X > 7, np.inf, X), y), "infinity"),
    ]:
        with pytest.raises(ValueError, match=cause):
            estimator().fit(*given)


def test_class_weights():
    X, y = IRIS
    ours, theirs = (library.SVC(class_weight={0: 0.2, 1: 8, 2: 0.6}).fit(X, y) for library in (jm, sklearn.svm))
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("estimator", [jm.SVC, jm.OnlinePerceptron])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64, bool])
def test_any_dtype_gives_the_answer_from_floats(estimator, dtype):
    X, y = (IRIS[0] > IRIS[0].mean(0) if dtype is bool else np.round(IRIS[0] * 30)).astype(dtype), IRIS[1]
    expected = estimator().fit(X.astype(float), y).decision_function(X.astype(float))
    with jax.enable_x64(dtype == np.float32):
        assert_array_equal(estimator().fit(X, y).decision_function(X), expected)


def test_an_indefinite_kernel():
    X, y = blobs(3)
    model, coef = jm.SVC(kernel="sigmoid", gamma=0.5, coef0=-1).fit(X, y), np.zeros(120)
    coef[model.support_] = model.dual_coef_[0]
    assert model.status_ == jm.Status.CONVERGED and np.isnan(model.gap_)
    assert violation_of(np.tanh(0.5 * X @ X.T - 1) @ coef, y, np.abs(coef), 1) <= 1e-3


def test_a_gram_matrix_too_big_for_memory_is_refused():
    with pytest.raises(MemoryError, match=r"GB.*solver='working_set'"):
        jm.SVC(solver="projected_gradient").fit(*blobs(0, rows=500_000))


def test_probability_points_to_its_replacement():
    with pytest.raises(ValueError, match="CalibratedClassifierCV"):
        jm.SVC(probability=True).fit(*IRIS)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_two_classes_far_from_a_third(monkeypatch, kernel):
    monkeypatch.setattr(fits, "_FEW_ROWS", 0)
    X, y = blobs(4, rows=900)
    y[600:], X[:600, 0] = 2, X[:600, 0] + 1e8
    scores = jm.SVC(kernel=kernel, gamma=0.5, decision_function_shape="ovo").fit(X, y).decision_function(X[:600])[:, 0]
    near = X[:600] - [1e8, 0, 0, 0]
    expected = sklearn.svm.SVC(kernel=kernel, gamma=0.5).fit(near, y[:600]).decision_function(near)
    assert_allclose(scores, -expected, atol=5e-3)


@pytest.mark.filterwarnings("ignore:Solver terminated early .STALLED")
def test_rows_that_repeat_with_the_period_of_a_sample():
    # float32 rounds the three values together, and the stray row keeps them from being centred.
    # That leaves a linear fit at the limit of float64, so it need not be certified, but it must be right.
    X, y = np.c_[1e8 + np.arange(2560) % 3, blobs(0, rows=2560, width=5)[0]], np.arange(2560) % 3 > 0
    X[0, 0] = 0.001
    for kernel in ("rbf", "linear"):
        assert jm.SVC(kernel=kernel, gamma=0.5).fit(X, y).score(X, y) == 1


def test_a_far_column_among_many_empty_ones():
    X, y = blobs(5, rows=1500)
    wide = np.c_[X + np.array([1e6, 0, 0, 0]), np.zeros((1500, 196))]
    expected = sklearn.svm.SVC(gamma=0.5).fit(X, y).decision_function(X)
    assert_allclose(jm.SVC(gamma=0.5).fit(wide, y).decision_function(wide), expected, atol=5e-3)


@pytest.mark.parametrize("dropped", [[0], [1], [0, 3]])
@pytest.mark.parametrize(
    "model", [jm.SVC(), jm.SVC(kernel="linear", break_ties=True), jm.SVCCV(Cs=2), jm.OnlinePerceptron()]
)
def test_a_class_without_weight_is_kept_and_never_predicted(model, dropped):
    X, y = IRIS[0], np.where(np.arange(150) % 10 == 0, 3, IRIS[1])
    kept, anywhere = ~np.isin(y, dropped), np.r_[X, 30 * blobs(0)[0]]
    predicted = model.fit(X, y, kept).predict(anywhere)
    assert model.classes_.tolist() == [0, 1, 2, 3] and not np.isin(predicted, dropped).any()
    assert not np.isin(model.decision_function(anywhere).argmax(axis=1), dropped).any()
    if isinstance(model, jm.SVC) and model.kernel == "linear":
        assert_array_equal(predicted[:150], sklearn.base.clone(model).fit(X[kept], y[kept]).predict(X))


def test_bagging_with_a_rare_class():
    X, y = IRIS[0][49:], IRIS[1][49:]
    assert BaggingClassifier(jm.SVC(), 8, random_state=0).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_a_model_without_support_vectors(kernel):
    for X, y in (IRIS, (IRIS[0], IRIS[1] > 0)):
        X = X @ X.T if kernel == "precomputed" else X
        model = jm.SVC(kernel=kernel, tol=5, solver="working_set", max_iter=0, decision_function_shape="ovo").fit(X, y)
        assert not len(model.support_) and (model.decision_function(X) == model.intercept_).all()
    assert len(jm.SVC(tol=5).fit(*IRIS).predict(IRIS[0])) == 150


@pytest.mark.parametrize("setting", [jax.debug_nans, jax.debug_infs, jax.disable_jit])
@pytest.mark.parametrize("model", [jm.SVC(), jm.SVC(kernel="sigmoid"), jm.SVCCV(Cs=2), jm.OnlinePerceptron()])
def test_jaxs_debugging_settings_change_nothing(setting, model):
    for X, y in (IRIS, blobs(0)):
        expected = model.fit(X, y).decision_function(X)
        with setting(True):
            assert_array_equal(model.fit(X, y).decision_function(X), expected)


def test_jaxs_sparse_arrays_are_named():
    X, y = blobs(0)
    for call in (jm.svm, jm.online_perceptron, jm.SVC().fit, jm.Perceptron().fit):
        with pytest.raises(TypeError, match=r"BCOO.*todense"):
            call(BCOO.fromdense(X), y)


def test_a_buffer_may_be_refilled_once_a_call_returns():
    X, y = (part.astype(np.float32) for part in blobs(0, rows=1500))
    fit, buffer = jm.svm(X, y, kernel=jm.RBF(0.3)), arguments.aligned((30_000, 4), np.float32)
    for call in (
        functools.partial(jm.decision, fit, X),
        lambda A: jm.RBF(0.3)(A, X[:50]),
        lambda A: jm.online_init(A.ravel()).w,
    ):
        buffer[...] = np.tile(X, (20, 1))
        expected, found = np.array(call(buffer)), call(buffer)
        buffer[...] = 0
        assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "model",
    [
        jm.SVC(C=0), jm.SVC(C=np.nan), jm.SVC(C="1"), jm.SVC(gamma=-1), jm.SVC(gamma="big"), jm.SVC(degree=1.5),
        jm.SVC(tol=None), jm.SVC(kernel=3), jm.SVC(solver="smo"), jm.SVC(max_iter=-2), jm.SVC(coef0=np.inf),
        jm.SVCCV(scoring=["accuracy"]), jm.SVCCV(gammas=None),
        jm.SVCCV(Cs=0), jm.SVCCV(refit=None), jm.Perceptron(max_iter=0), jm.OnlinePerceptron(eta0=0),
    ],
    ids=repr,
)  # fmt: skip
def test_a_bad_parameter_is_named(model):
    name = repr(model).split("(")[1].split("=")[0]
    with pytest.raises(ValueError, match=f"The '{name}' parameter of {type(model).__name__}"):
        model.fit(*IRIS)


def test_a_fitted_model_keeps_its_own_kernel():
    gamma = np.full(4, 0.5)
    model, expected = (jm.SVC(kernel=jm.RBF(own)).fit(*IRIS) for own in (gamma, gamma.copy()))
    gamma *= 9
    assert_array_equal(model.decision_function(IRIS[0]), expected.decision_function(IRIS[0]))
