"""CONVERGED is true of the model that the caller gets, and any other model is no worse than a constant."""

import hunt
import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from reference import blobs, rbf, violation_of

import jaxmargin as jm

pytestmark = [
    pytest.mark.device,
    pytest.mark.optimised,
    pytest.mark.filterwarnings("ignore::jaxmargin.ConvergenceWarning"),
]


def with_sentinels(value):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1400, 20))
    y = np.where(X[:, 1] + 0.3 * rng.normal(size=1400) > 0, 1.0, -1.0)
    X[:10, 0] = value
    return X, y


@pytest.mark.parametrize(
    "name", ["rbf", "rbf by gradients", "cubic", "newton", "multiclass rbf working_set", "SVC rbf", "SVC linear"]
)
def test_a_short_search_finds_no_broken_promise(name):
    endings, broken = hunt.search(name, range(27))
    assert broken == [] and endings["CONVERGED"] >= (25 if "SVC" in name else 3)


@pytest.mark.parametrize(("value", "C"), [(9999, 1), (9999, 10), (-1e12, 10), (1e30, 1)])
def test_sentinels(value, C):
    X, y = with_sentinels(value)
    status, shares = hunt.by_estimator("rbf", X, y, np.ones(1400), C, 0.05)
    assert status == jm.Status.CONVERGED and max(shares.values()) <= 1
    if value < 1e19:
        status, shares = hunt.by_function("rbf", X, y, np.ones(1400), C, 0.05)
        assert status == jm.Status.CONVERGED and max(shares.values()) <= 1
        assert jm.SVC(C=C, gamma=0.05, max_iter=5).fit(X, y).score(X, y) > 0.9


def test_a_lone_outlier_costs_float32_nothing(either_way):
    X, y = with_sentinels(1e5 * np.arange(10))
    status, shares = hunt.by_function("rbf", X, y, np.ones(1400), 10, 0.05)
    assert status == jm.Status.CONVERGED and max(shares.values()) <= 1


@pytest.mark.parametrize("gamma", [0.05, np.linspace(0.01, 0.1, 20)])
@pytest.mark.parametrize("value", [999, 9999, 1e15])
def test_new_rows_near_long_support_vectors(either_way, any_choices, value, gamma):
    X, y = with_sentinels(value)
    X, new = (np.float32(rows).astype(float) for rows in (X, X[:100] + np.random.default_rng(1).normal(size=20) / 3))
    K = np.exp(-(((new[:, None] - X) ** 2) @ np.broadcast_to(gamma, 20)))
    run = jm.online_perceptron(X, y, kernel=jm.RBF(gamma))
    assert run.coef[:10].any()
    assert_allclose(jm.decision(run, X, new), K @ np.asarray(run.coef), atol=2e-5)
    assert_allclose(jm.RBF(gamma)(new, X), K, atol=1e-6)


def test_sparse_sentinels():
    X, y = with_sentinels(1e9)
    X = scipy.sparse.csr_array(np.c_[X, np.zeros((1400, 600))])
    model, dense = jm.SVC(gamma=0.05).fit(X, y), X[:, :20].toarray()
    sums = rbf(dense, dense[model.support_], 0.05) @ model.dual_coef_.toarray()[0]
    assert model.status_ == jm.Status.CONVERGED
    assert_allclose(model.decision_function(X), sums + model.intercept_, atol=1e-6)


@pytest.mark.parametrize("solver", ["newton", "working_set"])
def test_the_rounding_of_b_counts(solver):
    X = np.random.default_rng(0).integers(-50, 51, (600, 8))
    y = np.where(X.sum(axis=1) > 0, 1, -1)
    X, endings = X + 2 * y[:, None], []
    for offset in (0, 1e3, 1e4, 1e5, 1e6, 1e7):
        rows = np.float32(X + offset)
        for fit in (jm.max_margin(rows, y, solver=solver), jm.svm(rows, y, solver=solver)):
            endings.append(bool(fit.ok))
            for scores in ((X + offset) @ np.asarray(fit.w, float) + float(fit.b), jm.decision(fit, None, rows)):
                assert not fit.ok or abs((y * scores).min() - 1) <= 1e-3
        model = jm.SVC(kernel="linear", solver=solver).fit(rows, y)
        assert abs((y * model.decision_function(rows)).min() - 1) <= 1e-3
    assert endings[0] and not endings[-1]


@pytest.mark.parametrize("size", [1e-15, 1e-9, 1e9, 1e15])
@pytest.mark.parametrize("solver", ["newton", "working_set"])
def test_the_hard_margin_has_no_scale(size, solver):
    X, y = blobs(0, distance=9)
    fit, plain = (jm.max_margin(np.float32(X * scale), y, solver=solver) for scale in (size, 1))
    assert fit.ok
    assert_allclose([fit.margin / size, fit.alpha.sum() * size**2], [plain.margin, plain.alpha.sum()], rtol=3e-3)
    assert_allclose((y * jm.decision(fit, None, np.float32(X * size))).min(), 1, atol=1e-4)


def rank_one_problem():
    rng = np.random.default_rng(0)
    X = 5 + 3 * rng.normal(size=(200, 1))
    y = np.where(X[:, 0] + 2 * rng.normal(size=200) > 5, 1.0, -1.0)
    return X, y, (0.96**0.5 * X[:, 0]) ** 4


def objective(feature, y, coef, b):
    w = feature @ np.asarray(coef, float)
    return w * w / 2 + 100 * np.maximum(0, 1 - y * (w * feature + float(b))).sum()


def test_a_kernel_of_low_rank_is_solved_on_a_factor():
    X, y, feature = rank_one_problem()
    model, coef = jm.SVC(kernel="poly", degree=4, C=100, gamma=0.96).fit(X, y), np.zeros(200)
    coef[model.support_] = model.dual_coef_[0]
    assert model.status_ == jm.Status.CONVERGED
    assert violation_of(feature * (feature @ coef), y, np.abs(coef), 100) <= 1e-3


@pytest.mark.parametrize("steps", [0, 1, 30, 2400])
def test_an_uncertified_fit_is_the_best_multiple_of_its_last_point(x64, steps):
    X, y, feature = rank_one_problem()
    fit = jax.device_get(jm.svm(X, y, C=100.0, kernel=jm.Polynomial(4, 0.96), max_steps=steps))
    found = objective(feature, y, fit.coef, fit.b)
    assert fit.status == jm.Status.MAX_STEPS and found <= 200 * min((y > 0).sum(), (y < 0).sum())
    assert_allclose(fit.coef, fit.alpha * y)
    for scale in np.geomspace(1e-6, 1, 30):
        coef = scale * fit.iterate * y
        assert found <= 1.011 * min(objective(feature, y, coef, b) for b in y - feature * (feature @ coef))
    again = jm.svm(X, y, C=100.0, kernel=jm.Polynomial(4, 0.96), max_steps=steps, init=fit)
    assert again.dual >= fit.dual * (1 - 1e-9)


@pytest.mark.parametrize("value", [9999, 999_999])
def test_a_linear_models_dual_coef_gives_its_scores(value):
    X, y = with_sentinels(value)
    model = jm.SVC(kernel="linear").fit(X, y)
    by_dual = X @ (model.dual_coef_ @ model.support_vectors_)[0] + model.intercept_
    assert_allclose(by_dual, model.decision_function(X), atol=1e-3)


def test_repeated_rows_share_their_rounding_errors(monkeypatch):
    monkeypatch.setattr(hunt, "TOL", 1e-4)
    assert hunt.search("rbf", range(1006, 1060, 9), 3000, 4)[1] == []


def test_scores_keep_the_bounds_that_float32_would_round():
    assert hunt.search("SVC rbf", [350]) == ({"CONVERGED": 1}, [])


def test_a_stored_matrix_of_padded_rows_with_sentinels():
    X, y = (part[:1397] for part in with_sentinels(9999))
    status, shares = hunt.by_function("rbf by gradients", X, y, np.ones(1397), 1, 0.05)
    assert status == jm.Status.CONVERGED and max(shares.values()) <= 1


def test_one_huge_feature_among_many():
    assert hunt.search("rbf", [2036], 1000, 600)[1] == []


@pytest.mark.parametrize("name", ["svr linear newton", "nu_svm rbf working_set"])
def test_a_short_search_of_the_other_problems(name):
    endings, broken = hunt.search(name, range(0, 36, 2), 900, 12)
    assert broken == [] and endings["CONVERGED"] >= 9
