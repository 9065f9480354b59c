import jax
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from reference import blobs, integer_rows, problem, rbf

import jaxmargin as jm

KEYS = jax.random.split(jax.random.key(0), 200)


def runs_on(X, y, **options):
    return jax.vmap(lambda key: jm.online_perceptron(X, y, key=key, epochs=4, record=True, **options))(KEYS)


def test_geometry():
    X, y = integer_rows(0)
    w, where = np.asarray(jm.perceptron(X, y).w, float), np.arange(90) > 0
    distances = y * (X @ w + 0.25) / np.linalg.norm(w)
    broken = np.where(where[:, None], X, np.nan)
    assert_allclose(jm.margins(broken, y, w, 0.25, where=where), np.r_[np.inf, distances[1:]], rtol=1e-6)
    assert_allclose(jm.margin(X, -y, w, 0.25), -distances.max(), rtol=1e-6)
    unit_w, unit_b = jm.canonical(X, y, w, 0.25)
    assert_allclose([(y * (X @ unit_w + unit_b)).min(), 1 / np.linalg.norm(unit_w)], [1, distances.min()], rtol=1e-5)
    assert_allclose(jm.radius(broken, where=where), np.linalg.norm(X[1:], axis=1).max(), rtol=1e-6)
    assert_allclose(jm.radius(X, jm.Polynomial(2, 1.0, 1.0)), (X**2).sum(1).max() + 1, rtol=1e-6)
    assert jm.margin(X, y, 0 * w) == 0
    with pytest.raises(ValueError, match="does not separate"):
        jm.canonical(X, -y, w)
    with pytest.raises(ValueError, match="NaN or infinity"):
        jm.margin(broken, y, w)
    assert np.isnan(jax.jit(jm.radius)(broken))


def test_likely_slips_are_named():
    X, y = integer_rows(0)
    with pytest.raises(TypeError, match="not a whole PerceptronResult"):
        jm.bounds.hinge(X, y, np.ones(6), jm.online_init(np.ones(6)))
    with pytest.raises(TypeError, match="its own b"):
        jm.margin(X, y, jm.online_init(np.ones(6)), 1.0)
    for call in (lambda: jm.online_perceptron(X, y, key=0), lambda: jm.order(0, 5)):
        with pytest.raises(TypeError, match=r"jax\.random\.key\(0\)"):
            call()
    with pytest.raises(ValueError, match="have 6 and 5"):
        jm.RBF(1.0)(X, X[:, :5])


def test_margin_has_a_gradient():
    X, y = np.array([[3.0, 1.0], [-5.0, 0.0]]), np.array([1.0, -1.0])
    assert_allclose(jax.grad(lambda w: jm.margin(X, y, w))(np.array([1.0, 0.0])), [0, 1], atol=1e-6)


def test_a_broken_row_that_is_left_out_reaches_no_gradient():
    X, y, where = np.array([[3.0, 4.0], [np.nan, 1.0], [1.0, 0.0]]), np.ones(3), np.array([True, False, True])
    by_X, by_w = jax.grad(lambda X, w: jm.margin(X, y, w, where=where), (0, 1))(X, np.array([3.0, 4.0]))
    assert_allclose(by_X, [[0, 0], [0, 0], [0.6, 0.8]], rtol=1e-6)
    assert_allclose(by_w, [0.128, -0.096], rtol=1e-5)
    assert_allclose(jax.grad(lambda X: jm.radius(X, where=where))(X), [[0.6, 0.8], [0, 0], [0, 0]], rtol=1e-6)


def test_known_radius_and_bound():
    X, y = problem("digits")
    assert_allclose(jm.radius(X), 73.6206, rtol=1e-6)
    assert_allclose(jm.bounds.novikoff(X, y, jm.max_margin(X, y, bias=False)), (73.6206 / 3.319046) ** 2, rtol=1e-3)


@pytest.mark.optimised
def test_the_allowance_for_rounding_reaches_the_last_of_many_rows():
    X, y, w = np.ones((150_001, 2)), np.ones(150_001), np.ones(2)
    assert_allclose(jm.bounds.novikoff(X, y, w), 1, rtol=1e-5)
    # Exactly, this row scores 1. In float32, terms this large leave even the sign in doubt.
    X[-1] = 2**23, 1 - 2**23
    assert jm.bounds.novikoff(X, y, w) == np.inf


@pytest.mark.optimised
def test_bounds_round_outward():
    assert jm.bounds.novikoff(np.eye(3), np.ones(3), np.full(3, 1e-20)) >= 3
    for scale in np.linspace(0.1, 9, 90):
        X, y = scale * np.eye(3), np.ones(3)
        assert 3 <= jm.bounds.novikoff(X, y, y / scale) < 3.001
        assert 3 <= jm.bounds.hinge(X, y, y / scale, y, tight=True) < 3.001


@pytest.mark.parametrize("bias", [False, True])
def test_novikoff_holds_on_every_run(bias):
    for seed in range(8):
        X, y = integer_rows(seed)
        X = X + 2 * bias
        best = jm.max_margin(X, y, bias=bias)
        bound = jm.bounds.novikoff(X, y, best, bias=bias)
        assert runs_on(X, y, bias=bias).mistakes.max() <= bound
        assert jm.perceptron(X, y, bias=bias).mistakes <= bound
        assert_allclose(bound, (best.w @ best.w + best.b**2) * ((X**2).sum(1).max() + bias), rtol=1e-3)
        assert bound == jm.bounds.novikoff(X, y, (best.w, best.b), bias=bias)


def test_novikoff_needs_a_separator_of_the_right_kind():
    X, y = integer_rows(0, flipped=0.2)
    assert jm.bounds.novikoff(X, y, np.ones(6)) == np.inf
    assert jm.bounds.novikoff(X, y, jm.max_margin(X, y, bias=False)) == np.inf
    for u in (jm.max_margin(X, y), (np.ones(6), 1.0)):
        with pytest.raises(ValueError, match="u has a bias"):
            jm.bounds.novikoff(X, y, u)


def test_hinge_bound_holds_for_any_u():
    for seed in range(5):
        X, y = integer_rows(seed, flipped=0.1)
        runs, u = runs_on(X, y, bias=True), (np.random.default_rng(seed).normal(size=6) / 5, 0.1)
        loose, tight = (
            jax.vmap(
                lambda counts, tight=tight, X=X, y=y, u=u: jm.bounds.hinge(X, y, u, counts, bias=True, tight=tight)
            )(runs.counts)
            for tight in (False, True)
        )
        assert (runs.mistakes <= tight).all() and (tight <= loose).all()
        a = np.linalg.norm(np.r_[u]) * np.sqrt((X**2).sum(1).max() + 1)
        H = np.asarray(runs.counts) @ np.maximum(0, 1 - y * (X @ u[0] + u[1]))
        assert_allclose(loose, a**2 + a * np.sqrt(H) + H, rtol=1e-4)


@pytest.mark.parametrize(("bias", "tight"), [(False, False), (True, True)])
def test_best_hinge_bounds_every_order_and_matches_a_direct_search(bias, tight):
    for seed, flipped in enumerate([0, 0.03, 0.3]):
        X, y = integer_rows(seed, width=2, flipped=flipped)
        Z = np.c_[X, np.full(90, float(bias))]

        def bound(u, Z=Z, y=y):
            a, H = (np.linalg.norm(u) * np.linalg.norm(Z, axis=1).max(), 4 * np.maximum(0, 1 - y * (Z @ u)).sum())
            return a * a / 2 + a / 2 * np.sqrt(a * a + 4 * H) + H if tight else a * a + a * np.sqrt(H) + H

        best = jm.bounds.best_hinge(X, y, epochs=4, bias=bias, tight=tight)
        searched = scipy.optimize.differential_evolution(bound, [(-3, 3)] * 3, rng=0, tol=1e-6).fun
        assert best.ok and runs_on(X, y, bias=bias).mistakes.max() <= best.bound
        assert bound(np.r_[best.w, best.b].astype(float)) <= best.bound <= searched * 1.005


@pytest.mark.parametrize("C", [1e-4, 1.0, 100.0])
def test_real_leave_one_out_error_stays_under_its_bound(C):
    for seed in range(3):
        X, y = blobs(seed, rows=40, distance=3)

        def errs(weights, X=X, y=y):
            fit = jm.svm(X, y, C=C, weights=weights, kernel=jm.RBF(0.2))
            return ((1 - weights) * (y * jm.decision(fit, X, X) <= 0)).sum()

        fit = jm.svm(X, y, C=C, kernel=jm.RBF(0.2))
        assert jax.vmap(errs)(1 - np.eye(40)).mean() <= jm.bounds.leave_one_out(fit) <= (fit.support.sum() + 2.001) / 40


def test_generalization_is_the_textbook_formula_and_holds():
    X, y = blobs(0, rows=20_000, width=2, distance=8)
    fit = jm.svm(X, y, bias=False)
    w, n, rho = np.asarray(fit.w, float), len(y), 1.5
    loss = np.clip(1 - y * (X @ w) / np.linalg.norm(w) / rho, 0, 1).mean()

    def shared_terms(r, m=n):
        return n / m * loss + 4 * r / rho / m**0.5 + np.sqrt(np.log(np.log2(2 * r / rho)) / m)

    known, sampled = (jm.bounds.generalization(fit, X, y, delta=0.01, radius=radius, rho=rho) for radius in (12, None))
    assert_allclose(known, shared_terms(12) + np.sqrt(np.log(200) / 2 / n), rtol=1e-4)
    confidence = np.sqrt(np.log(400) / 2 / (n - 1)) + np.log(200) / n
    assert_allclose(sampled, shared_terms(np.linalg.norm(X, axis=1).max(), n - 1) + confidence, rtol=2e-5)
    X_new, y_new = blobs(1, rows=20_000, width=2, distance=8)
    assert np.mean(y_new * (X_new @ w) <= 0) <= jm.bounds.generalization(fit, X, y, delta=0.01) <= sampled < 1
    with pytest.raises(ValueError, match="radius must be"):
        jm.bounds.generalization(fit, X, y, radius=1, rho=0.5)
    with pytest.raises(ValueError, match="delta"):
        jm.bounds.generalization(fit, X, y, delta=1)


@pytest.mark.parametrize("precomputed", [False, True])
def test_the_guarantees_refuse_an_indefinite_kernel(precomputed):
    X, y = blobs(6)
    X, kernel = (np.tanh(0.5 * X @ X.T - 1), jm.Precomputed()) if precomputed else (X, jm.Sigmoid(0.5, -1.0))
    fit = jm.svm(X, y, kernel=kernel)
    for bound in (jm.bounds.leave_one_out, lambda fit: jm.bounds.generalization(fit, X, y)):
        assert np.isnan(jax.jit(bound)(fit))
        with pytest.raises(ValueError, match="positive semi-definite"):
            bound(fit)


@pytest.mark.parametrize("kernel", [jm.Linear(), jm.RBF(0.3), jm.Precomputed()])
def test_geometry_takes_a_fit(kernel):
    X, y = blobs(0, distance=9)
    K = X @ X.T if kernel == jm.Linear() else rbf(X, X, 0.3)
    X = K if kernel == jm.Precomputed() else X
    fit = jm.svm(X, y, C=0.1, kernel=kernel)
    coef = np.asarray(fit.coef, float)
    scores = y * (K @ coef + float(fit.b))
    assert_allclose(jm.margins(X, y, fit), scores / np.sqrt(coef @ K @ coef), rtol=2e-3, atol=1e-5)
    best = jm.max_margin(X, y, kernel=kernel)
    assert_allclose(jm.margin(X, y, best), best.margin, rtol=1e-4)
    assert_allclose(jm.canonical(X, y, best)[0], best.coef if best.w is None else best.w, rtol=1e-4)
    assert_allclose(jm.radius(X, fit), np.sqrt(K.diagonal().max()), rtol=1e-6)


def test_geometry_names_a_fit_that_has_no_separator():
    X, y = blobs(0)
    with pytest.raises(ValueError, match="NOT_SEPARABLE"):
        jm.margin(X, y, jm.max_margin(X, y))
