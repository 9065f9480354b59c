import chex
import jax
import numpy as np
import pytest
import sklearn.datasets
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, dual_of, rbf

import jaxmargin as jm
from jaxmargin._svm import stages

pytestmark = pytest.mark.device
CS = np.array([3.0, 0.1, 10.0])
HELD = np.arange(600) % 4 == np.arange(4)[:, None]


def peer_dual(X, y, C, gamma):
    K = X @ X.T if gamma is None else rbf(X, X, gamma)
    peer = sklearn.svm.SVC(C=C, kernel="precomputed", tol=1e-5).fit(K, y)
    return dual_of(K[np.ix_(peer.support_, peer.support_)], peer.dual_coef_[0])


@pytest.mark.parametrize("solver", ["working_set", "projected_gradient", "newton"])
def test_nested_vmap_over_costs_and_folds(any_choices, solver):
    X, y = blobs(0, rows=600)
    gamma = None if solver == "newton" else 0.3
    kernel = jm.RBF(gamma) if gamma else jm.Linear()
    fits = jax.vmap(
        lambda C: jax.vmap(lambda held: jm.svm(X, y, C=C, weights=~held, kernel=kernel, solver=solver))(HELD)
    )(CS)
    assert fits.ok.all()
    assert_allclose(fits.dual, [[peer_dual(X[~held], y[~held], C, gamma) for held in HELD] for C in CS], rtol=1e-4)


@pytest.mark.optimised
def test_nested_vmap_over_labels_gamma_and_data(any_choices):
    X = np.stack([blobs(seed)[0] for seed in range(2)])
    labels, gammas = np.stack([blobs(seed)[1] for seed in range(3)]), np.array([0.1, 1.0])

    def fit(y, gamma, X):
        found = jm.svm(X, y, kernel=jm.RBF(gamma))
        return found.dual, jm.decision(found, X, X) - jm.RBF(gamma)(X, X).dot(found.coef, precision="highest") - found.b

    duals, errors = jax.vmap(jax.vmap(jax.vmap(fit, (None, None, 0)), (None, 0, None)), (0, None, None))(
        labels, gammas, X
    )
    assert_allclose(
        duals, [[[peer_dual(rows, y, 1, gamma) for rows in X] for gamma in gammas] for y in labels], rtol=1e-4
    )
    assert_allclose(errors, 0, atol=1e-4)


@pytest.mark.parametrize(
    ("any_choices", "solver"),
    [
        ("this device", "working_set"),
        ("accelerator", "working_set"),
        ("accelerator", "projected_gradient"),
        ("accelerator", "newton"),
    ],
    indirect=["any_choices"],
)
def test_a_bad_lane_spoils_no_other(any_choices, solver):
    X, y = blobs(1)
    X[0] = np.nan
    kernel = jm.Linear() if solver == "newton" else jm.RBF(0.3)
    clean = np.arange(120) > 0
    lanes = (np.array([1, -1, 1, 1.0]), np.stack([clean, clean, clean | True, clean]), np.array([9999, 9999, 9999, 0]))
    fits = jax.vmap(
        lambda C, weights, steps: jm.svm(X, y, C=C, weights=weights, max_steps=steps, kernel=kernel, solver=solver)
    )(*lanes)
    assert [jm.Status(code).name for code in fits.status.tolist()] == [
        "CONVERGED",
        "INVALID_INPUT",
        "INVALID_INPUT",
        "MAX_STEPS",
    ]
    assert_allclose(fits.dual[0], peer_dual(X[1:], y[1:], 1, getattr(kernel, "gamma", None)), rtol=1e-4)
    assert np.isnan(fits.alpha[1:3]).all() and (fits.steps[1:3] == np.iinfo(np.int32).max).all()
    scores = jax.vmap(jm.decision, (0, None, None))(fits, X, X[1:])
    assert np.isfinite(scores).all(axis=1).tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    ("any_choices", "solver"),
    [("this device", "projected_gradient"), ("accelerator", "working_set")],
    indirect=["any_choices"],
)
def test_lanes_share_the_gram_matrix(any_choices, solver):
    rows, lanes = 6000, 8

    def sweep(X, y, Cs):
        return jax.vmap(lambda C: jm.decision(jm.svm(X, y, C=C, kernel=jm.RBF(1.0), solver=solver), X, X[:9]))(Cs)

    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((rows, 4), (rows,), (lanes,))]
    assert jax.jit(sweep).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 2.5 * 4 * rows * rows


@pytest.mark.parametrize(
    ("any_choices", "kernel"),
    [("this device", jm.RBF(0.3)), ("this device", jm.Linear()), ("accelerator", jm.RBF(0.3))],
    indirect=["any_choices"],
)
def test_cross_validate_matches_scikit_learn(any_choices, kernel):
    X, y = blobs(2, rows=600)
    found = jm.cross_validate(X, y, np.arange(600) % 4, Cs=CS, kernel=kernel)
    assert found.ok.all()
    assert_array_equal(found.held_out, HELD)
    for c, C in enumerate(CS):
        for f, held in enumerate(HELD):
            peer = sklearn.svm.SVC(C=C, kernel=type(kernel).__name__.lower(), gamma=0.3, tol=1e-5).fit(
                X[~held], y[~held]
            )
            assert_allclose(found.scores[c, f], peer.decision_function(X), atol=2e-2)
            assert_allclose(found.accuracy[c, f], peer.score(X[held], y[held]), atol=0.007)


@pytest.mark.optimised
def test_cross_validate_under_vmap_and_on_bad_input():
    X, y = blobs(3)
    both = jax.vmap(lambda gamma: jm.cross_validate(X, y, 3, Cs=CS, kernel=jm.RBF(gamma)))(np.array([0.3, -1.0]))
    assert both.ok[0].all() and (both.status[1] == jm.Status.INVALID_INPUT).all()
    assert_allclose(both.dual[0], jm.cross_validate(X, y, 3, Cs=CS, kernel=jm.RBF(0.3)).dual, rtol=1e-5)
    with pytest.raises(ValueError, match="C must be positive"):
        jm.cross_validate(X, y, 3, Cs=-CS, kernel=jm.RBF(0.3))
    with pytest.raises(ValueError, match="number of folds"):
        jm.cross_validate(X, y, 1, Cs=CS)


def test_new_numbers_trace_nothing(monkeypatch):
    X, y = blobs(4, rows=77)
    chex.clear_trace_counter()
    monkeypatch.setattr(stages, "prepare", chex.assert_max_traces(stages.prepare, n=1))
    for C, gamma, tol, weights in [
        (1, 1, 1e-3, None),
        (2.5, np.float64(0.1), 1e-2, np.arange(77)),
        (np.float32(3), 0.5, 0.1, y > -2),
    ]:
        assert jm.svm(X, y, C=C, kernel=jm.RBF(gamma), tol=tol, weights=weights).ok


def test_inside_scan():
    X, y = blobs(5)

    def warm(alpha, C):
        fit = jm.svm(X, y, C=C, kernel=jm.RBF(0.3), init=alpha)
        return fit.alpha, fit.dual

    assert_allclose(
        jax.lax.scan(warm, np.zeros(120, np.float32), CS)[1], [peer_dual(X, y, C, 0.3) for C in CS], rtol=1e-4
    )


def test_a_far_row_spoils_neither_its_own_lane_nor_another():
    X, y = np.float32([[0], [1], [3], [4], [1e9]]), np.array([-1, -1, 1, 1, 1])
    fits = jax.vmap(lambda where: jm.max_margin(X, y, where=where))(np.arange(5) < np.array([[4], [5]]))
    assert fits.status[0] != jm.Status.NOT_SEPARABLE
    soft = jax.vmap(lambda weights: jm.svm(X, y, C=10.0, weights=weights))(np.arange(5) < np.array([[4], [5]]))
    assert_allclose(soft.w, 1, rtol=1e-3)


def test_batched_results_can_be_indexed():
    X, y = blobs(3)
    fits = jax.vmap(lambda gamma: jax.vmap(lambda C: jm.svm(X, y, C=C, kernel=jm.RBF(gamma)))(CS))(np.array([0.3, 1.0]))
    assert (len(fits), fits.lanes, fits[..., 0].lanes, fits[fits.ok].lanes) == (2, (2, 3), (2,), (6,))
    assert_allclose([fit.dual for fit in fits[1]], [peer_dual(X, y, C, 1.0) for C in CS], rtol=1e-4)
    assert_allclose(jm.decision(fits[-1, 2], X, X), rbf(X, X, 1.0) @ fits.coef[1, 2] + fits.b[1, 2], atol=1e-4)
    assert jax.jit(lambda fits: fits[0][fits.dual[0].argmax()].dual)(fits) == fits.dual[0, 2]
    with pytest.raises(IndexError):
        fits[2]
    with pytest.raises(TypeError, match="no lanes"):
        fits[0, 0][0]
    both = jax.vmap(lambda gamma: jm.cross_validate(X, y, 3, Cs=CS, kernel=jm.RBF(gamma)))(np.array([0.3, 1.0]))
    assert both[1].held_out.shape == (3, 120) and both[1].lanes == ()


def test_a_warm_start_with_every_variable_at_a_bound_keeps_b_in_the_middle():
    X, labels = sklearn.datasets.load_iris(return_X_y=True)
    warm = jm.SVC(warm_start=True).fit(X, labels).set_params(C=0.01).fit(X, labels)
    np.testing.assert_allclose(warm.intercept_, sklearn.svm.SVC(C=0.01).fit(X, labels).intercept_, atol=2e-3)
    X, y, folds, Cs = X[50:], np.where(labels[50:] == 1, 1, -1), np.arange(100) % 5, [1e-3, 3e-3, 1e-2, 0.03]
    for kernel, name in (jm.RBF(0.1), "rbf"), (jm.Linear(), "linear"):
        for C, scores in zip(Cs, jm.cross_validate(X, y, folds, Cs=Cs, kernel=kernel).scores[:, 0], strict=True):
            peer = sklearn.svm.SVC(C=C, kernel=name, gamma=0.1, tol=1e-6).fit(X[folds > 0], y[folds > 0])
            np.testing.assert_allclose(scores, peer.decision_function(X), atol=5e-3)
