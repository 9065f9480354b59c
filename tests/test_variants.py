"""Regression, one class and ν, as functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, rbf, real

import jaxmargin as jm
from jaxmargin._matrices import cache

pytestmark = pytest.mark.device
X, LABELS = blobs(0, rows=90)
TARGETS = np.sin(X[:, 0]) + X[:, 1] / 2 + np.random.default_rng(1).normal(size=90) / 5 + 3
WEIGHTS = np.random.default_rng(2).uniform(0.5, 2, 90)
KERNEL = jm.RBF(0.3)
# The peer, y, and the numbers that pose the problem.
PROBLEMS = {
    "svr": (sklearn.svm.SVR, TARGETS, {"C": 2.0, "epsilon": 0.2}),
    "nu_svr": (sklearn.svm.NuSVR, TARGETS, {"C": 2.0, "nu": 0.4}),
    "nu_svm": (sklearn.svm.NuSVC, LABELS, {"nu": 0.5}),
    "one_class_svm": (sklearn.svm.OneClassSVM, None, {"nu": 0.3}),
}


def fitted(name, rows=X, y=None, **options):
    _, default, numbers = PROBLEMS[name]
    return getattr(jm, name)(rows, *[] if default is None else [default if y is None else y], **numbers | options)


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("solver", ["working_set", "projected_gradient", "newton"])
def test_each_solver_gives_libsvms_model(name, solver):
    (peer, y, numbers), linear = PROBLEMS[name], solver == "newton"
    rows, weights = np.where(np.arange(90)[:, None] < 85, X + 1, np.nan), WEIGHTS * (np.arange(90) < 85)
    options = {"kernel": jm.Linear() if linear else KERNEL, "solver": solver, "weights": weights}
    fit = fitted(name, rows, **options)
    theirs = peer(kernel="linear" if linear else "rbf", gamma=0.3, tol=1e-7, **numbers)
    theirs.fit(rows[:85], None if y is None else y[:85], weights[:85])
    assert fit.ok and fit.n_rows == 85 and fit.dual <= fit.primal + 1e-5 * abs(fit.primal) and fit.problem == name
    assert_allclose(jm.decision(fit, rows, X), reference.scores(theirs, X), atol=5e-3)
    assert_array_equal(np.flatnonzero(fit.support), np.sort(theirs.support_))
    assert fitted(name, rows, init=fit, **options).steps <= max(2, fit.steps // 2)


@pytest.mark.parametrize(
    ("name", "data", "support", "b"),
    [
        ("nu_svm", "heart_scale", 145, -0.2266),
        ("one_class_svm", "heart_scale", 141, -54.4257),
        ("svr", "housing_scale", 493, 22.117),
        ("nu_svr", "housing_scale", 258, 21.810),
    ],
)
def test_known_answers(name, data, support, b):
    fit = getattr(jm, name)(*real(data)[: 1 if name == "one_class_svm" else 2], kernel=jm.RBF(1 / 13))
    assert fit.ok and fit.support.sum() == support and abs(fit.b - b) < 1e-3


@pytest.mark.parametrize("name", ["nu_svr", "nu_svm", "one_class_svm"])
def test_nu_bounds_the_errors_and_the_support_and_a_bad_lane_fails_alone(any_choices, name):
    nus = np.float32([0, 0.15, 0.3, 0.45, 0.6, 1.5])
    fits = jax.vmap(lambda nu: fitted(name, nu=nu, kernel=jm.RBF(1.0), weights=WEIGHTS))(nus)
    assert fits.ok.tolist() == [False, True, True, True, True, False]
    for fit, nu in zip(fits[1:-1], nus[1:-1], strict=True):
        scores = rbf(X, X, 1) @ np.asarray(fit.coef) + float(fit.b)
        shortfalls = {"nu_svm": 1 - LABELS * scores, "one_class_svm": -scores}
        shortfall = shortfalls[name] if name in shortfalls else np.abs(TARGETS - scores) - float(fit.epsilon)
        assert WEIGHTS[shortfall > 1e-3].sum() <= nu * WEIGHTS.sum() <= WEIGHTS[np.asarray(fit.support)].sum()
        assert (
            np.abs(shortfall[np.asarray(fit.free)]).max(initial=0) <= 1e-3
            and shortfall[~np.asarray(fit.support)].max(initial=0) <= 1e-3
        )


@pytest.mark.parametrize(
    ("name", "linear"), [("svr", True), ("nu_svr", False), ("nu_svm", True), ("one_class_svm", True)]
)
def test_gradients_match_finite_differences(x64, name, linear):
    _, y, numbers = PROBLEMS[name]
    given = {"rows": X + 1, "weights": WEIGHTS, "gamma": 0.3, **numbers} | ({"y": y} if "svr" in name else {})

    def outputs(given):
        gamma, options = given["gamma"], {key: value for key, value in given.items() if key != "gamma"}
        fit = fitted(name, **options, kernel=jm.Linear() if linear else jm.RBF(gamma), tol=1e-10, max_steps=100)
        scores = jm.decision(fit, given["rows"], X[:3] / 2)
        return jnp.r_[
            scores, fit.b, fit.margin, fit.dual, fit.alpha @ WEIGHTS, 0 if fit.epsilon is None else fit.epsilon
        ]

    @jax.jit
    def both(given, cotangent):
        values, pull_back = jax.vjp(outputs, given)
        return values, pull_back(cotangent)[0]

    # One program serves every output, and the differences too.
    units, rng = np.eye(8), np.random.default_rng(0)
    slopes = jax.tree.map(lambda *rows: np.stack(rows), *(both(given, unit)[1] for unit in units))
    for key, value in given.items():
        direction = rng.normal(size=np.shape(value))
        ahead, behind = (both(given | {key: value + step * direction}, units[0])[0] for step in (1e-6, -1e-6))
        found = np.tensordot(slopes[key], direction, direction.ndim)
        assert_allclose(found, (ahead - behind) / 2e-6, rtol=1e-4, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("name", ["svr", "nu_svr"])
def test_a_rows_two_variables_share_its_cached_kernel_row(monkeypatch, name):
    monkeypatch.setattr(cache, "_CHEAP_ROW", 0)
    rows = blobs(0, rows=1300)[0]
    # With no tube, and with repeats, both of a row's variables are often at work.
    rows[1000:], y = rows[:300], np.sin(rows[:, 0]) + np.random.default_rng(0).normal(size=1300) / 3
    numbers = {"epsilon": 0.0} if name == "svr" else {"nu": 1.0}
    fit = jax.jit(lambda rows: fitted(name, rows, y, kernel=KERNEL, **numbers))(rows)
    theirs = PROBLEMS[name][0](gamma=0.3, C=2.0, **numbers).fit(rows, y)
    assert fit.ok and fit.epsilon < 1e-3
    assert_allclose(jm.decision(fit, rows, X), theirs.predict(X), atol=1e-2)


@pytest.mark.parametrize("kernel", [KERNEL, jm.Linear()])
def test_degenerate_regressions(kernel):
    def predictions(fit):
        assert fit.ok
        return np.asarray(jm.decision(fit, X, X))

    for name in ("svr", "nu_svr"):
        assert_allclose(predictions(fitted(name, y=np.full(90, 7.3), kernel=kernel)), 7.3, atol=1e-3)
        assert_allclose(jm.decision(fitted(name, X[:1], TARGETS[:1], kernel=kernel), X[:1], X), TARGETS[0], atol=1e-3)
    wide = fitted("svr", epsilon=50.0, kernel=kernel)
    assert not wide.support.any()
    assert_allclose(predictions(wide), (TARGETS.min() + TARGETS.max()) / 2, atol=1e-4)
    assert_allclose(predictions(fitted("svr", y=3.2 + 0.2 * LABELS, kernel=kernel)), 3.2, atol=1e-3)
    plain = predictions(fitted("svr", kernel=kernel))
    tiny = fitted("svr", y=TARGETS * 1e-5, C=2e-5, epsilon=2e-6, kernel=kernel)
    assert_allclose(predictions(tiny) * 1e5, plain, atol=0.1)
    with pytest.warns(jm.ConvergenceWarning, match="any targets"):
        far = fitted("svr", y=TARGETS + 1e5, kernel=kernel)
    assert_allclose(jm.decision(far, X, X) - 1e5, plain, atol=0.03)


def test_the_ends_of_nu():
    full = fitted("one_class_svm", nu=1.0, kernel=KERNEL)
    assert full.ok and (full.alpha == 1).all() and abs(jm.decision(full, X, X).max()) < 1e-3
    alone = jm.one_class_svm(X[:1], kernel=KERNEL)
    assert alone.ok and alone.alpha[0] == 0.5 and alone.b == -0.5
    with pytest.raises(ValueError, match=r"infeasible.*largest is 0\.666666\."):
        fitted("nu_svm", nu=0.7, kernel=KERNEL)
    most = fitted("nu_svm", nu=2 / 3, kernel=KERNEL)
    assert most.ok and abs((LABELS * jm.decision(most, X, X))[LABELS > 0].max() - 1) < 1e-3
    # The witness is as good as the manual promises for `max_margin`.
    for solver, thinnest in ("newton", 2.5e-5), ("working_set", 1.4e-3):
        void = fitted("nu_svm", nu=0.05, solver=solver)
        assert void.status == jm.Status.NOT_SEPARABLE and np.isnan(void.b)
        assert np.linalg.norm(void.coef @ X) / 2 < thinnest * np.linalg.norm(X, axis=1).max()
        assert_allclose([void.alpha[LABELS > 0].sum(), void.alpha[LABELS < 0].sum()], 1, rtol=1e-4)


@pytest.mark.parametrize("name", ["svr", "nu_svr"])
def test_a_regression_that_is_cut_short_is_no_worse_than_a_constant(name):
    with pytest.warns(jm.ConvergenceWarning):
        fit = fitted(name, C=1e4, kernel=KERNEL, solver="projected_gradient", max_steps=0, init=1e4 * LABELS)
    errors = np.abs(TARGETS - np.c_[jm.decision(fit, X, X), np.full(90, np.median(TARGETS))].T)
    losses = np.maximum(errors - float(fit.epsilon), 0).sum(axis=1)
    assert losses[0] <= losses[1] + 1e-3


@pytest.mark.parametrize("solver", ["newton", "coordinate_descent"])
def test_a_regression_without_a_bias(solver):
    theirs = sklearn.svm.LinearSVR(C=2.0, epsilon=0.2, fit_intercept=False, tol=1e-9, max_iter=10**6).fit(X, TARGETS)
    assert_allclose(fitted("svr", bias=False, solver=solver).w, theirs.coef_, atol=2e-3)


@pytest.mark.parametrize("name", ["svr", "nu_svr"])
def test_cross_validation_of_a_regression(name):
    peer, _, numbers = PROBLEMS[name]
    setting, held = {key: value for key, value in numbers.items() if key != "C"}, np.arange(90) % 3 == 1
    found = jm.cross_validate(X, TARGETS, 3, Cs=[5.0, 0.2], kernel=KERNEL, **setting)
    assert found.ok.all() and found.accuracy is None
    for place, C in enumerate([5.0, 0.2]):
        predicted = peer(C=C, gamma=0.3, **setting).fit(X[~held], TARGETS[~held]).predict(X[held])
        assert_allclose(found.squared_error[place, 1], np.mean((predicted - TARGETS[held]) ** 2), rtol=5e-3)


def test_bad_input_names_its_cause():
    with pytest.raises(ValueError, match="y holds NaN"):
        fitted("svr", y=np.r_[np.nan, TARGETS[1:]], kernel=KERNEL)
    with pytest.raises(ValueError, match="epsilon must be"):
        fitted("svr", epsilon=-1.0, kernel=KERNEL)
    with pytest.raises(ValueError, match="C must be positive"):
        fitted("svr", C=np.inf, kernel=KERNEL)
    with pytest.raises(ValueError, match="nu must be"):
        fitted("one_class_svm", nu=0.0, kernel=KERNEL)
    with pytest.raises(ValueError, match="does not hold for a fit of svr"):
        jm.bounds.leave_one_out(fitted("svr", kernel=KERNEL))
