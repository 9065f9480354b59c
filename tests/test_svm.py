import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, dual_of, qp_dual, rbf, violation_of

import jaxmargin as jm

pytestmark = pytest.mark.device
RBF = jm.RBF(0.3)
METHODS = [(RBF, "working_set"), (RBF, "projected_gradient"), (jm.Linear(), "newton"), (jm.Linear(), "working_set")]
every_method = pytest.mark.parametrize(("kernel", "solver"), METHODS[:3])


def gram(X, kernel):
    return rbf(X, X, kernel.gamma) if isinstance(kernel, jm.RBF) else X @ X.T


def assert_optimal(fit, K, y, cost, bias=True, optimum=None):
    coef, cost = np.asarray(fit.coef, float), np.broadcast_to(np.float32(cost), len(y))
    scores = K @ coef
    assert fit.ok and fit.gap <= 1e-2
    assert ((fit.alpha >= 0) & (fit.alpha <= cost)).all()
    assert_array_equal(fit.support & ~fit.free, (fit.alpha == cost) & (cost > 0))
    assert abs(coef.sum()) <= 1e-5 * fit.alpha.sum() if bias else fit.b == 0
    if fit.solver == "newton":
        return assert_allclose(
            [dual_of(K, coef), fit.dual, fit.primal], optimum or qp_dual(K, y, cost, bias), rtol=1e-4
        )
    assert violation_of(scores, y, fit.alpha, cost, bias) <= 1e-3
    assert_allclose((y * (scores + float(fit.b)))[np.asarray(fit.free)], 1, atol=2e-3)
    assert_allclose([dual_of(K, coef), fit.dual], optimum or qp_dual(K, y, cost, bias), rtol=1e-4)
    assert fit.primal >= fit.dual * (1 - 1e-5)


@pytest.mark.parametrize(("kernel", "solver"), METHODS)
@pytest.mark.parametrize("bias", [True, False])
def test_meets_kkt_and_agrees_with_a_qp_solver(either_way, kernel, solver, bias):
    for seed, C in enumerate([1e-3, 0.1, 1.0, 10.0, 30.0]):
        X, y = blobs(seed)
        weights = np.random.default_rng(seed).integers(0, 4, len(y)) / 2
        fit = jm.svm(X, y, C=C, kernel=kernel, bias=bias, weights=weights, solver=solver)
        assert_optimal(fit, gram(X, kernel), y, np.float32(C) * np.float32(weights), bias)
        assert fit.n_rows == np.count_nonzero(weights) and fit.solver == solver
        assert_allclose(jm.decision(fit, X, X), gram(X, kernel) @ np.asarray(fit.coef) + fit.b, atol=5e-3)


@every_method
def test_more_rows_than_a_working_set(either_way, any_choices, kernel, solver):
    X, y = blobs(0, rows=1500)
    K = gram(X, kernel)
    peer = sklearn.svm.SVC(C=3, kernel="precomputed", tol=1e-5).fit(K, y)
    fit = jm.svm(X, y, C=3.0, kernel=kernel, solver=solver)
    assert_optimal(fit, K, y, 3, optimum=dual_of(K[np.ix_(peer.support_, peer.support_)], peer.dual_coef_[0]))
    assert_allclose(fit.b, peer.intercept_[0], atol=5e-3)


@pytest.mark.parametrize(("memory", "bias"), [(0, False), (2**20, True)])
def test_a_full_cache_or_none_changes_nothing(memory, bias):
    X, y = blobs(1, rows=1500)
    fit = jm.svm(X, y, C=10.0, kernel=jm.RBF(2.0), memory=memory, bias=bias)
    assert fit.ok and fit.free.sum() > 2**20 / (4 * 1500)
    assert violation_of(rbf(X, X, 2.0) @ np.asarray(fit.coef), y, fit.alpha, 10, bias) <= 1e-3


@every_method
def test_weight_two_is_a_repeated_row_and_weight_zero_is_no_row(kernel, solver):
    X, y = blobs(2)
    weights = np.tile([2, 1, 0], 40)
    rows = np.repeat(np.arange(120), weights)
    repeated = jm.svm(X[rows], y[rows], kernel=kernel, solver=solver, tol=1e-4)
    X[weights == 0], y[weights == 0] = np.nan, 0
    weighted = jm.svm(X, y, weights=weights, kernel=kernel, solver=solver, tol=1e-4)
    assert_allclose(weighted.dual, repeated.dual, rtol=1e-5)
    assert_allclose(jm.decision(weighted, X, X[rows]), jm.decision(repeated, X[rows], X[rows]), atol=2e-3)


@every_method
def test_warm_start(kernel, solver):
    X, y = blobs(3, rows=1500)
    cold = jm.svm(X, y, C=3.0, kernel=kernel, solver=solver)
    again = jm.svm(X, y, C=3.0, kernel=kernel, solver=solver, init=cold)
    assert again.ok and again.steps <= cold.steps / 2
    for start in (np.random.default_rng(0).uniform(-1, 9, 1500), jm.svm(X, y, C=30.0, kernel=kernel, solver=solver)):
        assert_allclose(jm.svm(X, y, C=3.0, kernel=kernel, solver=solver, init=start).dual, cold.dual, rtol=1e-4)


def laplacian(scale, x, z):
    return jnp.exp(-scale * jnp.abs(x - z).sum())


def cosine(_, x, z):
    return jnp.dot(x, z) / jnp.sqrt(jnp.dot(x, x) * jnp.dot(z, z))


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        (jm.RBF(np.array([0.1, 0.0, 1.0, 0.3])), lambda A, B: rbf(A, B, np.array([0.1, 0.0, 1.0, 0.3]))),
        (jm.Polynomial(3, 0.2, 1.0), lambda A, B: (0.2 * A @ B.T + 1) ** 3),
        (jm.Kernel(laplacian, 0.4), lambda A, B: np.exp(-0.4 * np.abs(A[:, None] - B).sum(2))),
        (jm.Kernel(cosine), lambda A, B: A @ B.T / np.outer(np.linalg.norm(A, axis=1), np.linalg.norm(B, axis=1))),
        (jm.Precomputed(), lambda A, B: rbf(A, B, 0.3)),
    ],
)
def test_kernels(kernel, formula):
    (X, y), X_new = blobs(4, rows=600), blobs(5)[0]
    K, weights = formula(X, X), np.arange(600) > 0
    rows, new_rows = (K.copy(), formula(X_new, X)) if isinstance(kernel, jm.Precomputed) else (X.copy(), X_new)
    if not isinstance(kernel, jm.Precomputed):
        assert_allclose(kernel(X_new, X), formula(X_new, X), rtol=1e-4, atol=1e-5)
    rows[0] = np.nan
    fit = jm.svm(rows, y, kernel=kernel, weights=weights)
    assert_optimal(fit, K, y, weights)
    assert_allclose(jm.decision(fit, rows, new_rows), formula(X_new, X) @ np.asarray(fit.coef) + fit.b, atol=1e-3)


def test_an_indefinite_kernel_ends_at_a_kkt_point_and_claims_no_certificate():
    X, y = blobs(6)
    K = np.tanh(0.5 * X @ X.T - 1)
    for fit in (
        jm.svm(X, y, kernel=jm.Sigmoid(0.5, -1.0), solver="projected_gradient"),
        jm.svm(K, y, kernel=jm.Precomputed()),
    ):
        assert fit.ok and np.isnan([fit.gap, fit.primal, fit.margin]).all()
        assert violation_of(K @ np.asarray(fit.coef), y, fit.alpha, 1) <= 1e-3


@every_method
def test_rows_far_from_the_origin(kernel, solver):
    X, y = blobs(7)
    # Any farther, and float32 cannot hold a linear model's b to within tol.
    offset = np.float32(1e4 if kernel is RBF else 300)
    far = np.float32(X + offset)
    near = jm.svm(far - offset, y, kernel=kernel, solver=solver)
    fit = jm.svm(far, y, kernel=kernel, solver=solver)
    assert fit.ok
    assert_allclose(fit.dual, near.dual, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::jaxmargin.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["working_set", "projected_gradient"])
def test_converged_is_true_in_float64_even_near_the_limits_of_float32(solver):
    endings = set()
    for seed, (C, apart) in enumerate([(C, apart) for C in (1.0, 1e2, 1e3, 1e4, 1e6) for apart in (0, 10, 100, 3000)]):
        X, y = blobs(seed)
        # No one centre suits two distant clusters, so the Gram matrix is spoiled.
        X = np.float32(X + apart * (np.arange(120) % 2)[:, None]).astype(float)
        fit = jm.svm(X, y, C=C, kernel=RBF, solver=solver)
        endings.add(jm.Status(int(fit.status)))
        assert not fit.ok or violation_of(rbf(X, X, 0.3) @ np.asarray(fit.coef, float), y, fit.alpha, C) <= 1e-3
    assert {jm.Status.CONVERGED, jm.Status.STALLED} <= endings


@every_method
def test_failure_never_looks_like_success(kernel, solver):
    X, y = blobs(8)
    with pytest.warns(jm.ConvergenceWarning, match="MAX_STEPS"):
        assert jm.svm(X, y, kernel=kernel, solver=solver, max_steps=0).status == jm.Status.MAX_STEPS
    with pytest.warns(jm.ConvergenceWarning, match="STALLED"):
        stalled = jm.svm(X, y, kernel=kernel, solver=solver, tol=1e-10)
    assert stalled.status == jm.Status.STALLED
    assert_allclose(stalled.dual, qp_dual(gram(X, kernel), y, 1), rtol=1e-4)


@every_method
def test_float64_reaches_a_tight_tolerance(x64, kernel, solver):
    X, y = blobs(9)
    fit = jm.svm(X, y, kernel=kernel, solver=solver, tol=1e-10)
    assert fit.ok and fit.alpha.dtype == np.float64
    assert violation_of(gram(X, kernel) @ np.asarray(fit.coef), y, fit.alpha, 1) <= 1e-9


def test_input_dtype_is_kept_with_x64_on(x64):
    X, y = blobs(9)
    assert jm.svm(X.astype(np.float32), y, kernel=RBF).alpha.dtype == np.float32
    assert jm.online_perceptron(X.astype(np.float16), y).w.dtype == np.float32


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"C": 0.0}, "C must be positive"),
        ({"C": np.nan}, "C must be positive"),
        ({"tol": 0.0}, "tol must be"),
        ({"weights": -np.ones(120)}, "weights must be"),
        ({"weights": np.zeros(120)}, "No rows"),
        ({"y": np.ones(120)}, "only one class"),
        ({"y": np.arange(120) % 2}, "labels -1 and"),
        ({"X": np.full((120, 4), np.inf)}, "NaN or infinity"),
        ({"X": np.full((120, 4), 1e30)}, "overflow"),
        ({"X": np.zeros((0, 4))}, "at least one row"),
        ({"X": np.zeros(120)}, "must have shape"),
        ({"kernel": jm.RBF(-1.0)}, "gamma must not be negative"),
        ({"kernel": jm.RBF(np.ones(3))}, "one entry per feature"),
        ({"kernel": jm.Precomputed()}, "square Gram matrix"),
        ({"kernel": jm.Precomputed(), "X": np.tri(120), "solver": "working_set"}, "not symmetric"),
        ({"C": np.ones(2)}, "Use jax.vmap"),
        ({"solver": "smo"}, "solver must be"),
        ({"solver": "newton"}, "needs the linear kernel"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    X, y = blobs(0)
    with pytest.raises(ValueError, match=cause):
        jm.svm(**{"X": X, "y": y, "kernel": RBF, **change})


def test_a_gram_matrix_too_big_for_memory_is_refused():
    with pytest.raises(MemoryError, match=r"1,000,000 rows, 4,000 GB.*working_set"):
        jm.svm(np.zeros((10**6, 1)), np.ones(10**6), kernel=RBF, solver="projected_gradient")


def test_a_large_fit_and_its_scores_stay_in_bounded_memory():
    def fit_and_score(X, y):
        return jm.decision(jm.svm(X, y, kernel=RBF, memory=2**28), X, X)

    shapes = jax.ShapeDtypeStruct((300_000, 4), np.float32), jax.ShapeDtypeStruct((300_000,), np.float32)
    assert jax.jit(fit_and_score).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 1.5 * 2**28


@pytest.mark.optimised
@pytest.mark.parametrize("wide", [False, True])
def test_the_largest_working_set_without_a_bias(wide):
    X, y = blobs(10, rows=8200, distance=5)
    with jax.enable_x64(wide):
        fit = jax.device_get(jm.svm(X, y, kernel=RBF, bias=False))
    scores = rbf(X, X[fit.support], 0.3) @ fit.coef[fit.support]
    assert fit.ok and violation_of(scores, y, fit.alpha, 1, bias=False) <= 1e-3
