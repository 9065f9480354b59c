import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import blobs

import jaxmargin as jm
from jaxmargin._backend.numerics import matmul
from jaxmargin._qp import free_block

pytestmark = [pytest.mark.device, pytest.mark.usefixtures("x64")]
X_NEW = blobs(99, rows=20)[0]


def outputs(fit, X, X_new=X_NEW):
    return jnp.stack(
        [jnp.sin(jm.decision(fit, X, X_new)).sum(), fit.b, fit.margin, fit.dual, fit.primal, (fit.alpha**2).sum()]
    )


def assert_matches_differences(function, *inputs, step=1e-6):
    """Along a random direction in each input by itself."""
    rng = np.random.default_rng(0)
    inputs = [np.asarray(value, float) for value in inputs]
    jacobians, function = jax.jit(jax.jacrev(function, range(len(inputs))))(*inputs), jax.jit(function)
    for k, jacobian in enumerate(jacobians):
        direction = rng.normal(size=inputs[k].shape) * np.where(np.abs(inputs[k]) < 0.01, inputs[k], 1)
        ahead, behind = (
            function(*inputs[:k], inputs[k] + sign * step * direction, *inputs[k + 1 :]) for sign in (1, -1)
        )
        assert_allclose(
            np.tensordot(jacobian, direction, direction.ndim), (ahead - behind) / (2 * step), rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize(
    ("kernel", "parameter", "solver", "bias"),
    [
        (jm.RBF, [0.3, 0.1, 0.5, 0.2], "working_set", True),
        (jm.RBF, 0.3, "projected_gradient", False),
        (lambda _: jm.Linear(), 1.0, "newton", True),
        (lambda both: jm.Polynomial(2, both[0], both[1]), [0.3, 1.0], "working_set", True),
        (lambda scale: jm.Kernel(lambda s, x, z: 1 / (1 + s * ((x - z) ** 2).sum()), scale), 0.3, "working_set", True),
    ],
)
def test_svm_agrees_with_finite_differences(kernel, parameter, solver, bias):
    X, y = blobs(0, rows=60)

    def function(X, C, weights, parameter):
        return outputs(
            jm.svm(X, y, C=C, weights=weights, kernel=kernel(parameter), solver=solver, bias=bias, tol=1e-12), X
        )

    assert_matches_differences(function, X + 1, 2.0, np.random.default_rng(1).uniform(0.5, 2, 60), parameter)


@pytest.mark.optimised
def test_through_a_precomputed_gram_matrix():
    X, y = blobs(1, rows=60)

    def function(gamma):
        fit = jm.svm(jm.RBF(gamma)(X, X), y, kernel=jm.Precomputed(), tol=1e-12)
        return outputs(fit, None, jm.RBF(gamma)(X_NEW, X))

    assert_matches_differences(function, 0.3)


def test_max_margin_agrees_with_finite_differences():
    X, y = blobs(2, rows=60, distance=7)
    assert_matches_differences(lambda X: outputs(jm.max_margin(X, y, tol=1e-11), X), X)


def test_no_free_support_vector():
    X, y = blobs(3, rows=60)
    assert not jm.svm(X, y, C=1e-3, kernel=jm.RBF(0.05), tol=1e-12, weights=np.where(y > 0, 2, 1)).free.any()

    def function(X, C):
        return outputs(jm.svm(X, y, C=C, kernel=jm.RBF(0.05), tol=1e-12, weights=np.where(y > 0, 2, 1)), X)

    assert_matches_differences(function, X, 1e-3)


@pytest.mark.parametrize("kernel", [jm.RBF(0.3), jm.Linear()])
def test_duplicate_rows_make_the_free_block_singular_but_not_the_gradient(kernel):
    X, y = blobs(4, rows=30)

    def function(X, C):
        twice = jnp.tile(X, (2, 1))
        return outputs(jm.svm(twice, np.tile(y, 2), C=C, kernel=kernel, solver="projected_gradient", tol=1e-11), twice)[
            :5
        ]

    assert_matches_differences(function, X, 1.0, step=1e-5)


@pytest.mark.parametrize(("memory", "few"), [(None, 256), (2**30, 1536), (2**19, 1536)])
def test_many_free_variables_by_factorising_and_by_iterating(monkeypatch, memory, few):
    monkeypatch.setattr(free_block, "_FEW_FREE", few)
    X, y = blobs(5, rows=700)
    assert jm.svm(X, y, C=5.0, kernel=jm.RBF(2.0)).free.sum() > 256

    def loss(gamma):
        return outputs(jm.svm(X, y, C=5.0, kernel=jm.RBF(gamma), tol=1e-11, memory=memory), X)[0]

    assert_allclose(jax.jvp(loss, (2.0,), (1.0,))[1], (loss(2 + 1e-6) - loss(2 - 1e-6)) / 2e-6, rtol=1e-4)


def test_a_masked_failed_lane_adds_exactly_zero(any_choices):
    X, y = blobs(6, rows=60)
    X[0] = np.nan
    clean = np.arange(60) > 0

    def lane_loss(X, gamma, scale, C, mask):
        fit = jm.svm(X, y, C=C, weights=scale * mask, kernel=jm.RBF(gamma), tol=1e-9)
        return jnp.where(fit.ok, outputs(fit, X).sum(), 0)

    lanes = np.array([1.0, np.nan, 1.0, -1.0]), np.stack([clean, clean, clean | True, clean])
    each = jax.vmap(jax.grad(lane_loss, (0, 1, 2)), (None, None, None, 0, 0))(X, 0.3, 1.0, *lanes)
    shared = jax.grad(lambda *given: jax.vmap(lane_loss, (None, None, None, 0, 0))(*given, *lanes).sum(), (0, 1, 2))(
        X, 0.3, 1.0
    )
    for per_lane, total in zip(each, shared, strict=True):
        assert (per_lane[1:] == 0).all() and (per_lane[0] != 0).any()
        assert_allclose(total, per_lane[0], rtol=1e-6, atol=1e-9, equal_nan=False)


@pytest.mark.optimised
def test_float32_at_the_default_tolerance_is_within_a_few_percent():
    X, y = blobs(7, rows=60)

    def slope(dtype, tol):
        rows, new = X.astype(dtype), X_NEW.astype(dtype)
        return jax.grad(lambda gamma: outputs(jm.svm(rows, y, kernel=jm.RBF(gamma), tol=tol), rows, new)[0])(dtype(0.3))

    assert_allclose(slope(np.float32, 1e-3), slope(np.float64, 1e-12), rtol=0.02)


def test_second_derivatives_raise():
    X, y = blobs(0, rows=60)
    for twice in (jax.hessian, lambda function: jax.grad(jax.grad(function))):
        with pytest.raises(NotImplementedError, match="Second derivatives"):
            twice(lambda C: jm.svm(X, y, C=C).dual)(1.0)


def test_repeated_rows_and_no_free_support_vector():
    X, y, weights = np.array([[0.0], [1.0], [1.0], [-3.0]]), np.array([-1, 1, 1, -1]), np.array([1.0, 1, 1, 0])

    def fit(weights):
        return jm.svm(X, y, C=0.5, weights=weights, kernel=jm.RBF(0.3), tol=1e-12)

    assert not fit(weights).free.any() and fit(weights).support.sum() == 2
    assert_matches_differences(lambda weights: outputs(fit(weights), X, X_NEW[:, :1])[:5], weights)


def test_masked_scores_keep_a_failed_lane_out_of_what_follows_them():
    X, y = blobs(6, rows=60)

    def lane_loss(gamma, logit_scale, C):
        fit = jm.svm(X, y, C=C, kernel=jm.RBF(gamma), tol=1e-9)
        scores = jnp.where(fit.ok, jm.decision(fit, X, X), 0)
        return jnp.where(fit.ok, jax.nn.softplus(-logit_scale * y * scores).mean(), 0)

    slopes = jax.grad(lambda *given: jax.vmap(lane_loss, (None, None, 0))(*given).sum(), (0, 1))
    both, alone = (np.array(slopes(0.3, 2.0, np.array(Cs))) for Cs in ([1.0, -1.0], [1.0, 1.0]))
    assert_allclose(both, alone / 2, equal_nan=False)
    assert both.all()


def test_what_has_no_derivative_says_so():
    X, y = blobs(0, rows=60)
    for name, function in {
        "A Perceptron run": lambda X: jm.online_perceptron(X, y).w.sum(),
        "best bound": lambda X: jm.bounds.best_hinge(X, y).bound,
        "cross_validate": lambda X: jm.cross_validate(X, y, 2, Cs=[1.0]).dual.sum(),
    }.items():
        for derivative in (jax.grad(function), jax.jit(jax.jacfwd(function))):
            with pytest.raises(NotImplementedError, match=f"{name} cannot be differentiated"):
                derivative(X)


def test_a_run_may_stand_beside_a_gradient():
    X, y = blobs(0, rows=60)

    def loss(X):
        run = jm.online_perceptron(X, y)
        return jm.decision(jax.lax.stop_gradient(run), None, X).sum(), run

    slope, run = jax.grad(loss, has_aux=True)(X)
    assert_allclose(slope, np.tile(run.w, (60, 1)))


def test_a_product_with_one_vector_under_every_transformation():
    X, w = np.random.default_rng(0).normal(size=(4096, 17)), np.arange(34.0).reshape(2, 17)
    assert_allclose(jax.jit(matmul)(X, w[0]), X @ w[0])
    assert_allclose(jax.vmap(matmul, (0, None))(w @ X.T, X), w @ X.T @ X)
    slopes = jax.vmap(jax.grad(lambda X, w: matmul(X, w).sum(), (0, 1)), (None, 0))(X, w)
    assert_allclose(slopes[0][:, 5], w)
    assert_allclose(slopes[1][1], X.sum(axis=0))


def test_rbf_values_of_long_rows_have_their_derivatives():
    X = np.float32([[0, 0], [1, 0], [0, 1], [300, 300]])
    new = np.float32([[0.5, 0], [300.5, 300], [1e20, 0]])
    apart = np.float64(new[:, None] - X[None])
    values = np.exp(-0.5 * (apart**2).sum(axis=2))
    along_rows = jax.jvp(lambda new: jm.RBF(np.float32(0.5))(new, X), (new,), (np.ones_like(new),))[1]
    assert_allclose(along_rows, -values * apart.sum(axis=2), atol=1e-4)
    in_gamma = jax.grad(lambda gamma: jm.RBF(gamma)(new[:2], X).sum())(np.float32(0.5))
    assert_allclose(in_gamma, -(values * (apart**2).sum(axis=2)).sum(), rtol=1e-5)
