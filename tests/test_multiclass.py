import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import clusters, multiclass_margins, multiclass_optimum, multiclass_violation, rbf
from sklearn.datasets import load_wine
from test_gradients import assert_matches_differences

import jaxmargin as jm

pytestmark = pytest.mark.device
SOLVERS = ["projected_gradient", "working_set", "newton"]


def assert_certified(fit, K, labels, cost, tol=1e-3):
    coef = np.asarray(fit.coef, np.float64)
    scores, norm = K @ coef, np.sum(coef * (K @ coef))
    primal = norm / 2 + np.sum(cost * np.maximum(0, 1 - multiclass_margins(scores, labels)))
    dual = coef[np.arange(len(labels)), labels].sum() - norm / 2
    assert fit.ok and multiclass_violation(scores, labels, fit.coef, cost) <= tol
    assert np.abs(coef.sum(axis=1)).max() <= 1e-5 * np.max(cost)
    assert_allclose([fit.dual, fit.margin**-2], [dual, norm], atol=2e-5 * dual)
    assert dual * (1 - 1e-5) <= fit.primal <= primal * (1 + 1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_it_finds_the_optimum_with_weights_and_an_empty_class(solver, either_way):
    for seed in range(3):
        X, labels = clusters(seed)
        weights, C = np.random.default_rng(seed).integers(1, 12, 60) / 4, 8.0 ** (seed - 1)
        fit = jm.multiclass_svm(X, labels, 5, C=C, weights=weights, solver=solver)
        assert_certified(fit, X @ X.T, labels, C * weights)
        assert_allclose(fit.dual, multiclass_optimum(X @ X.T, labels, 5, C * weights), rtol=1e-4)
        assert_allclose(fit.w, np.asarray(fit.coef).T @ X, atol=1e-4 * C)
        assert_allclose(jm.decision(fit, None, X[:7]), X[:7] @ np.asarray(fit.w).T, atol=1e-4)
        assert (fit.support == (fit.coef != 0).any(axis=1)).all() and fit.n_rows == 60
        margins = multiclass_margins(X @ np.asarray(fit.w).T, labels)
        assert fit.free.any() and np.abs(margins[fit.free] - 1).max() < 2e-3


@pytest.mark.parametrize(
    ("kernel", "solver"), [(jm.RBF(0.2), "auto"), (jm.Linear(), "working_set"), (jm.Linear(), "coordinate_descent")]
)
def test_in_bounded_memory_and_from_a_warm_start(kernel, solver):
    X, labels = clusters(3, rows=700, classes=3)
    K = X @ X.T if kernel.explicit else rbf(X, X, 0.2)
    fit = jm.multiclass_svm(X, labels, 3, kernel=kernel, memory=2**20, solver=solver)
    assert_certified(fit, K, labels, 1.0)
    assert_allclose(jm.decision(fit, X, X[:9]), K[:9] @ np.asarray(fit.coef), atol=1e-3)
    again = jm.multiclass_svm(X, labels, 3, kernel=kernel, memory=2**20, init=fit, solver=solver, max_steps=0)
    assert again.ok and fit.steps > 2
    with pytest.raises(MemoryError, match="working_set"):
        jm.multiclass_svm(X, labels, 3, kernel=kernel, memory=2**20, solver="projected_gradient")


def test_two_classes_are_the_binary_svm_at_twice_the_price():
    X, labels = clusters(4, classes=2)
    both, one = jm.multiclass_svm(X, labels, 2, tol=1e-4), jm.svm(X, 2 * labels - 1, C=2.0, bias=False, tol=1e-4)
    assert_allclose(both.w[1] - both.w[0], one.w, atol=2e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_hard_margin_or_a_witness(solver):
    X, labels = clusters(5, distance=9)
    # Rows 25 margins long leave float32's rounding at nine tenths of tol, where a fit may rightly stall.
    with jax.enable_x64():
        fit = jax.device_get(jm.multiclass_svm(X, labels, 4, C=np.inf, solver=solver))
    assert fit.ok
    assert_allclose(multiclass_margins(X @ np.asarray(fit.w).T, labels).min(), 1, rtol=1e-4)
    assert_allclose(fit.margin, (2 * multiclass_optimum(X @ X.T, labels, 4, np.inf)) ** -0.5, rtol=1e-3)
    X, labels = clusters(5, distance=0.1)
    fit = jm.multiclass_svm(X, labels, 4, C=np.inf, solver=solver)
    assert fit.status == jm.Status.NOT_SEPARABLE and fit.margin == 0 and np.isnan(fit.w).all()
    assert_allclose(np.maximum(fit.coef, 0).sum(), 1, rtol=1e-5)
    assert np.abs(X.T @ np.asarray(fit.coef)).max() < 0.02


def test_lanes_have_their_own_status_and_masks(any_choices):
    X, labels = clusters(6)
    X[0] = np.nan
    kept = np.arange(60) > 0
    lanes = np.stack([labels, labels, labels + 1, labels]), np.stack([kept, kept | True, kept, kept & (labels < 3)])
    fits = jax.vmap(lambda labels, mask: jm.multiclass_svm(X, labels, 4, kernel=jm.RBF(0.3), weights=mask))(*lanes)
    assert fits.status.tolist() == [0, 4, 4, 0] and np.isnan(fits.coef[1:3]).all()
    for lane in 0, 3:
        rows = lanes[1][lane]
        assert_allclose(
            fits.dual[lane], multiclass_optimum(rbf(X[rows], X[rows], 0.3), labels[rows], 4, 1.0), rtol=1e-4
        )
        assert not fits.coef[lane][~rows].any() and np.isfinite(jm.decision(fits[lane], X, X[1:])).all()


def test_a_fit_that_is_cut_short_is_no_worse_than_zero():
    X, labels = clusters(7, distance=0.5)
    with pytest.warns(jm.ConvergenceWarning):
        fit = jm.multiclass_svm(X * [1, 1, 30, 1, 300], labels, 4, C=100.0, max_steps=20, solver="projected_gradient")
    w = np.asarray(fit.w, np.float64)
    losses = np.maximum(0, 1 - multiclass_margins(X * [1, 1, 30, 1, 300] @ w.T, labels))
    assert np.sum(w**2) / 2 + 100 * losses.sum() <= 100 * 60 * (1 + 1e-6)


def test_unscaled_features_are_no_trouble(x64, either_way):
    X, labels = load_wine(return_X_y=True)
    fit = jm.multiclass_svm(X, labels, 3)
    assert fit.ok and fit.solver == "auto"
    assert_allclose([fit.primal, fit.dual], multiclass_optimum(X @ X.T, labels, 3, 1.0), rtol=1e-3)


@pytest.mark.parametrize("solver", [*SOLVERS, "coordinate_descent"])
def test_scores_far_below_tol_still_settle_the_model(solver):
    X, labels = clusters(11)
    # At so small a price every row is at its bound, and w is proportional to it.
    small, tiny = (jm.multiclass_svm(X, labels, 4, C=C, solver=solver) for C in (1e-3, 1e-9))
    assert small.ok and tiny.ok
    assert_allclose(tiny.w * 1e9, small.w * 1e3, atol=0.01 * np.abs(small.w * 1e3).max())


def test_bad_input_is_named():
    X, labels = clusters(8)
    for error, words, call in [
        (ValueError, "0 to classes - 1", lambda: jm.multiclass_svm(X, labels + 1, 4)),
        (ValueError, "whole numbers", lambda: jm.multiclass_svm(X, labels / 2, 4)),
        (ValueError, "at least 2", lambda: jm.multiclass_svm(X, 0 * labels, 1)),
        (TypeError, "number of classes", lambda: jm.multiclass_svm(X, labels, np.arange(4))),
        (TypeError, "not traced", lambda: jax.jit(lambda k: jm.multiclass_svm(X, labels, k))(4)),
        (ValueError, "linear kernel", lambda: jm.multiclass_svm(X, labels, 4, kernel=jm.RBF(1), solver="newton")),
        (ValueError, r"\(60, 4\)", lambda: jm.multiclass_svm(X, labels, 4, init=np.zeros(60))),
        (ValueError, "score for each class", lambda: jm.margin(X, np.ones(60), jm.multiclass_svm(X, labels, 4))),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.parametrize(("kernel", "hard"), [(jm.RBF, False), (lambda _: jm.Linear(), False), (jm.RBF, True)])
def test_gradients_agree_with_finite_differences(kernel, hard, x64):
    (X, labels), new = clusters(9, rows=30), clusters(10, rows=10)[0]

    def function(X, C, weights, gamma):
        fit = jm.multiclass_svm(X, labels, 4, C=np.inf if hard else C, weights=weights, kernel=kernel(gamma), tol=1e-12)
        return jnp.stack([jnp.sin(jm.decision(fit, X, new)).sum(), fit.margin, fit.dual, (fit.alpha**2).sum()])

    assert_matches_differences(function, X, 0.7, np.random.default_rng(1).uniform(0.5, 2, 30), 0.2, step=1e-5)


@pytest.mark.optimised
def test_episodes_under_vmap_in_float32_give_the_gradient_of_float64():
    episodes = np.stack([clusters(seed, rows=25, width=32, classes=5)[0] for seed in range(6)])
    labels = np.stack([clusters(seed, rows=25, width=32, classes=5)[1] for seed in range(6)])

    def loss(X, labels, tol):
        head = jm.multiclass_svm(X[:20], labels[:20], 5, C=0.1, tol=tol)
        return -jax.nn.log_softmax(jm.decision(head, None, X[20:]))[np.arange(5), labels[20:]].mean()

    slopes = jax.jit(jax.vmap(jax.grad(loss), (0, 0, None)))
    rough = slopes(episodes.astype(np.float32), labels, 1e-3)
    with jax.enable_x64():
        exact = np.asarray(slopes(episodes, labels, 1e-10))
    assert np.linalg.norm(rough - exact) < 0.05 * np.linalg.norm(exact)
