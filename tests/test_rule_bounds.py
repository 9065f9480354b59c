"""The bounds of the other rules, and of many classes."""

import jax
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from reference import blobs, clusters, multiclass_margins, multiclass_optimum, qp_dual, rbf

import jaxmargin as jm
from jaxmargin import bounds, rules

KEYS = jax.random.split(jax.random.key(0), 200)


@pytest.mark.parametrize("classes", [None, 3])
def test_each_bound_is_its_formula(x64, classes):
    X, y = blobs(0) if classes is None else clusters(0, classes=3)
    u = np.random.default_rng(0).normal(size=(classes, 6) if classes else 5)
    Z, options = np.c_[X, np.ones(len(X))], {"bias": True, "classes": classes}

    def margins(y):
        return multiclass_margins(Z @ u.T, y) if classes else y * (Z @ u)

    h, radius, norm = np.maximum(0, 1 - margins(y)), (Z**2).sum(axis=1).max() * u.ndim, np.sum(u**2)
    given, right = (u[..., :-1], u[..., -1]), (Z @ u.T).argmax(axis=1) if classes else np.sign(Z @ u)
    hard = norm / margins(right).min() ** 2
    for found, expected in (
        (bounds.freund_schapire(X, y, given, epochs=2, **options), ((radius * norm) ** 0.5 + (2 * h @ h) ** 0.5) ** 2),
        (bounds.passive_aggressive(X, y, given, C=0.01, **options), max(radius, 100) * (norm + 0.02 * h.sum())),
        (bounds.passive_aggressive(X, y, given, C=2, squared=True, **options), (radius + 0.25) * (norm + 4 * h @ h)),
        (bounds.novikoff(X, right, given, margin=3, **options), hard * (radius + 6)),
        (bounds.passive_aggressive(X, right, given, **options), hard * radius),
        (bounds.passive_aggressive(X, y, given, **options), np.inf),
    ):
        assert expected <= found <= expected * (1 + 1e-9)


@pytest.mark.parametrize("classes", [None, 3])
def test_every_bound_holds_on_planted_data(classes):
    def trial(key, margin, noise, C):
        X, y, u = jm.planted(key, 60, 3, margin=margin, noise=noise)
        u, both = u / margin, {"classes": classes}
        if classes:
            y, u = y + 1, jax.numpy.stack([-u, 0 * u, u])

        def run(rule):
            return jm.online(X, y, rule, key=key, epochs=3, **both)

        pairs = [(run(rules.Perceptron(C)).updates, bounds.novikoff(X, y, u, margin=C, **both))]
        pairs.append((run(rules.Perceptron()).mistakes, bounds.freund_schapire(X, y, u, epochs=3, **both)))
        for squared in False, True:
            bound = bounds.passive_aggressive(X, y, u, C=C, squared=squared, epochs=3, **both)
            pairs.append((run(rules.PassiveAggressive(C, squared)).mistakes, bound))
        return jax.numpy.stack([made / bound for made, bound in pairs])

    rng = np.random.default_rng(0)
    settings = rng.uniform(0.05, 0.99, 200), rng.choice([0, 0.1], 200), 10 ** rng.uniform(-2, 1, 200)
    closest = jm.sweep(trial, KEYS, *settings).max(axis=0)
    assert (closest <= 1).all() and (closest > 0.2).all()


def test_the_best_comparators_are_those_of_other_solvers(x64):
    X, y = blobs(0)
    Z = np.c_[X, np.ones(len(y))]
    radius = (Z**2).sum(axis=1).max()
    best = bounds.best_passive_aggressive(X, y, C=0.1, epochs=2, bias=True)
    assert_allclose(best.bound, max(radius, 10) * 2 * qp_dual(Z @ Z.T, y, 0.2, False), rtol=1e-3)
    assert_allclose(best.bound, bounds.passive_aggressive(X, y, (best.w, best.b), C=0.1, epochs=2, bias=True))
    best = bounds.best_passive_aggressive(X, y, C=2, squared=True, kernel=jm.RBF(1.0))
    assert_allclose(best.bound, 2.5 * qp_dual(rbf(X, X, 1) + np.eye(120) / 4, y, np.inf, False), rtol=1e-3)
    assert best.w is None and best.coef.shape == (120,)

    def root(u):
        return radius**0.5 * np.linalg.norm(u) + np.linalg.norm(np.maximum(0, 1 - y * (Z @ u)))

    least = scipy.optimize.minimize(root, np.full(5, 0.1)).fun ** 2
    assert_allclose(bounds.best_freund_schapire(X, y, bias=True).bound, least, rtol=1e-3)


def test_novikoff_for_many_classes_is_least_at_the_hard_margin(x64):
    X = clusters(0)[0]
    labels = X[:, :4].argmax(axis=1)
    best, fit = bounds.best_novikoff(X, labels, classes=4), jm.multiclass_svm(X, labels, 4, C=np.inf, tol=1e-4)
    least = 4 * (X**2).sum(axis=1).max() * multiclass_optimum(X @ X.T, labels, 4, np.inf)
    assert_allclose(
        [best.bound, bounds.novikoff(X, labels, fit), bounds.novikoff(X, labels, best.w, classes=4)], least, rtol=1e-3
    )
    assert jm.perceptron(X, labels, classes=4).mistakes <= best.bound
    assert bounds.best_novikoff(X, np.roll(labels, 1), classes=4).bound == np.inf
    run = jm.perceptron(X, labels, classes=4, kernel=jm.RBF(0.1))
    assert run.mistakes <= bounds.novikoff(X, labels, run) < np.inf
    with pytest.raises(ValueError, match="margin must be"):
        bounds.novikoff(X, labels, fit, margin=-1)
