import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import blobs, primal_of, qp_dual, rbf
from test_gradients import assert_matches_differences, outputs

import jaxmargin as jm

pytestmark = pytest.mark.device


@pytest.mark.parametrize(
    ("solver", "bias", "rows"),
    [
        ("newton", True, 120),
        ("projected_gradient", True, 120),
        ("working_set", True, 600),
        ("coordinate_descent", False, 120),
    ],
)
def test_every_solver_finds_the_optimum(solver, bias, rows, either_way):
    for seed, C in enumerate([0.01, 1.0, 10.0]):
        X, y = blobs(seed, rows, distance=3)
        cost = C * 10 ** np.random.default_rng(seed).uniform(-6, 0.5, rows)
        fit = jm.svm(X, y, C=C, weights=cost / C, loss="squared_hinge", bias=bias, solver=solver)
        w = np.asarray(fit.w, np.float64)
        shortfall = np.maximum(0, 1 - y * (X @ w + float(fit.b)))
        assert fit.ok and (fit.free == fit.support).all()
        assert_allclose(fit.alpha / (2 * cost), shortfall, atol=1e-3)
        best = qp_dual(X @ X.T + np.diag(0.5 / cost), y, np.inf, bias)
        assert_allclose([w @ w / 2 + cost @ shortfall**2, fit.primal, fit.dual], best, rtol=1e-4)


def test_with_a_kernel_and_rows_left_out():
    X, y = blobs(3, 700)
    X[0], kept = np.nan, np.arange(700) > 0
    fit = jm.svm(X, y, C=2.0, weights=kept, loss="squared_hinge", kernel=jm.RBF(0.3))
    assert fit.ok
    assert_allclose(fit.dual, qp_dual(rbf(X[1:], X[1:], 0.3) + np.eye(699) / 4, y[1:], np.inf), rtol=1e-4)


def test_an_infinite_price_is_the_hard_margin_and_another_loss_is_refused():
    X, y = blobs(2, distance=8)
    assert jm.svm(X, y, C=np.inf, loss="squared_hinge").margin == jm.max_margin(X, y).margin
    with pytest.raises(ValueError, match="'hinge' or 'squared_hinge'"):
        jm.svm(X, y, loss="squared")


@pytest.mark.parametrize(("kernel", "bias"), [(jm.RBF, True), (lambda _: jm.Linear(), True), (jm.RBF, False)])
def test_gradients_agree_with_finite_differences(kernel, bias, x64):
    X, y = blobs(0, rows=60)
    weights = np.r_[1e-3, np.random.default_rng(1).uniform(0.5, 2, 59)]

    def function(X, C, weights, gamma):
        return outputs(
            jm.svm(X, y, C=C, weights=weights, kernel=kernel(gamma), loss="squared_hinge", bias=bias, tol=1e-11), X
        )

    assert_matches_differences(function, X + 1, 2.0, weights, 0.3)


def test_coordinate_descent_solves_the_hinge_in_lanes(any_choices):
    X, y = blobs(4, 150, width=20)
    Cs = np.array([0.01, 1.0, -1.0])
    fits = jax.vmap(lambda C: jm.svm(X, y, C=C, bias=False, solver="coordinate_descent"))(Cs)
    assert fits.status.tolist() == [0, 0, 4]
    for C, w in zip(Cs[:2], fits.w, strict=False):
        assert_allclose(primal_of(X, y, C, w, 0), qp_dual(X @ X.T, y, C, bias=False), rtol=2e-4)
    with pytest.raises(ValueError, match="bias=False"):
        jm.svm(X, y, solver="coordinate_descent")


def test_extreme_prices_and_weights():
    X, y = blobs(5, rows=60)
    plain, scaled = (jm.svm(X * size, y, C=0.01 / size**2, loss="squared_hinge") for size in (1, 1e9))
    assert_allclose(scaled.w * 1e9, plain.w, atol=1e-3)
    weights = np.r_[1e-35, np.ones(59)].astype(np.float32)
    slopes = jax.grad(lambda weights: jm.svm(X, y, weights=weights, loss="squared_hinge").w.sum())
    assert_allclose(slopes(weights)[1:], slopes(np.round(weights))[1:], atol=1e-3)


def test_an_indefinite_kernel_is_named_as_the_cause():
    X, y = blobs(6, distance=0.5)
    with pytest.raises(ValueError, match=r"squared hinge.*semi-definite"):
        jm.svm(X, y, C=10.0, kernel=jm.Sigmoid(1.0), loss="squared_hinge")
