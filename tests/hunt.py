"""A seeded search for a false CONVERGED, on rows that are hard for float32, against an exact check in float64.

For a long one: python tests/hunt.py FIRST_SEED SEEDS [ROWS FEATURES]
HUNT_TOL sets tol: a lower one brings more fits to the limit of float32.
"""

import collections
import contextlib
import os
import sys
import warnings
from unittest import mock

import jax
import numpy as np
import scipy.sparse
from reference import multiclass_violation, rbf, violation_of

import jaxmargin as jm
from jaxmargin._backend import programs

TOL = float(os.environ.get("HUNT_TOL", 1e-3))
FLAWS = ("none", "outliers", "sentinels", "tails", "scales", "offsets", "clusters", "repeats", "counts")
FITS = {
    "rbf": ("rbf", "working_set", True),
    "rbf without a bias": ("rbf", "working_set", False),
    "rbf by gradients": ("rbf", "projected_gradient", True),
    "cubic": ("poly", "working_set", True),
    "newton": ("linear", "newton", True),
    "linear": ("linear", "working_set", True),
    "linear by coordinates": ("linear", "coordinate_descent", False),
}


OTHERS = (
    "squared rbf working_set",
    "squared linear newton",
    "multiclass rbf working_set",
    "multiclass rbf projected_gradient",
    "multiclass linear coordinate_descent",
    "multiclass linear auto",
)


VARIANTS = (
    "svr rbf working_set",
    "svr linear newton",
    "nu_svr rbf working_set",
    "nu_svr linear newton",
    "nu_svm rbf working_set",
    "nu_svm rbf projected_gradient",
    "nu_svm linear newton",
    "one_class_svm rbf working_set",
)


def spoil(rng, X, flaw):
    rows, width = X.shape
    few, column, size = rng.choice(rows, rng.integers(1, 40), replace=False), rng.integers(width), rng.uniform()
    if flaw == "outliers":
        X[few] *= 10 ** (1 + 4 * size)
    elif flaw == "sentinels":
        X[few, column] = rng.choice([-1, 1]) * (10 ** rng.integers(2, 11) - 1)
    elif flaw == "tails":
        X[:, : column + 1] = np.sinh(X[:, : column + 1] * (1 + 2 * size))
    elif flaw == "scales":
        X *= 10 ** (rng.uniform(-3, 3, width) * size)
    elif flaw == "offsets":
        X[:, : column + 1] += 10 ** (8 * size)
    elif flaw == "clusters":
        X[rng.random(rows) < 0.4, column] += 10 ** (0.5 + 4 * size)
    elif flaw == "repeats":
        X[:] = X[rng.integers(0, 8 + int(100 * size), rows)]
    elif flaw == "counts":
        X[:] = np.floor(np.abs(X) * (0.7 + 3 * size))


def draw(seed, rows, width):
    """Rows with up to two flaws, labels, weights, C and gamma."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    y = np.where(X[:, 1] + X[:, 0] * X[:, -1] / 2 + rng.choice([0, 0.3, 1]) * rng.normal(size=rows) > 0.2, 1.0, -1.0)
    for flaw in sorted({FLAWS[seed % len(FLAWS)], rng.choice(FLAWS) if rng.random() < 0.4 else "none"}, reverse=True):
        spoil(rng, X, flaw)
    weights = np.where(y > 0, rng.uniform(0.5, 2), 1) if rng.random() < 0.4 else np.ones(rows)
    return X, y, weights, 10 ** rng.uniform(-1.5, 2.5), 10 ** rng.uniform(-1, 0.7) / width


def kernel_matrix(name, A, B, gamma):
    return rbf(A, B, gamma) if name == "rbf" else (gamma * A @ B.T + 1) ** 3


def judge(ok, sums, b, norm, y, alpha, cost, bias, scored):
    """How far the model is from what its status promises, as shares of what is allowed. Up to 1 is true."""
    margins = y * (sums + b)
    primal = norm / 2 + cost @ np.maximum(0, 1 - margins)
    if not ok:
        sides = cost[y > 0].sum(), cost[y < 0].sum()
        return {"worse than a constant": primal / (2 * min(sides) if bias else sum(sides)) / (1 + 1e-4)}
    below, above = alpha < cost.astype(alpha.dtype), alpha > 0
    return {
        "violation": violation_of(sums, y, alpha, cost, bias) / TOL,
        "bias": max((1 - margins[below]).max(initial=0), (margins[above] - 1).max(initial=0)) / TOL,
        "scores": (np.abs(scored - sums - b) / np.maximum(1, np.abs(sums + b))).max() / (2 * TOL),
    }


def by_function(name, X, y, weights, C, gamma):
    kind, solver, bias = FITS[name]
    X, weights, C, gamma = (np.float32(value) for value in (X, weights, C, gamma))
    kernel = {"rbf": jm.RBF(gamma), "poly": jm.Polynomial(3, gamma, 1.0), "linear": jm.Linear()}[kind]
    steps = 300 if solver == "working_set" else 2000
    fit = jm.svm(X, y, C=C, weights=weights, kernel=kernel, solver=solver, bias=bias, max_steps=steps, tol=TOL)
    scored, fit, X = np.asarray(jm.decision(fit, X, X)), jax.device_get(fit), X.astype(float)
    if kind == "linear":
        sums, norm = X @ fit.w, fit.w.astype(float) @ fit.w
    else:
        sums = kernel_matrix(kind, X, X[fit.support], float(gamma)) @ fit.coef[fit.support]
        norm = fit.coef @ sums
    cost = (C * weights).astype(float)
    return jm.Status(int(fit.status)), judge(fit.ok, sums, float(fit.b), norm, y, fit.alpha, cost, bias, scored)


def by_estimator(kind, X, y, weights, C, gamma):
    model, coef = jm.SVC(C=C, kernel=kind, gamma=gamma, coef0=1, tol=TOL).fit(X, y, weights), np.zeros(len(y))
    coef[model.support_] = scipy.sparse.csr_array(model.dual_coef_).toarray()[0]
    if kind == "linear":
        sums, norm = X @ model.coef_[0], np.sum(model.coef_**2)
    else:
        sums = kernel_matrix(kind, X, X[model.support_], gamma) @ coef[model.support_]
        norm = coef @ sums
    ok, scored = model.status_ == jm.Status.CONVERGED, model.decision_function(X)
    return model.status_, judge(ok, sums, model.intercept_[0], norm, y, np.abs(coef), C * weights, True, scored)


def by_other_formulation(name, X, y, weights, C, gamma):
    """`name` is "squared" or "multiclass", a kernel and a solver."""
    formulation, kind, solver = name.split()
    X, weights, C, gamma = (np.float32(value) for value in (X, weights, C, gamma))
    options = {"C": C, "weights": weights, "solver": solver, "max_steps": 300 if solver == "working_set" else 1000}
    options |= {"kernel": jm.RBF(gamma) if kind == "rbf" else jm.Linear(), "tol": TOL}
    labels, cost = np.where(y > 0, 2, X[:, 2] > np.median(X[:, 2])), (C * weights).astype(float)
    many = formulation == "multiclass"
    fit = jax.device_get(
        jm.multiclass_svm(X, labels, 3, **options) if many else jm.svm(X, y, loss="squared_hinge", **options)
    )
    X, coef = X.astype(float), fit.coef.astype(float)
    sums = rbf(X, X[fit.support], float(gamma)) @ coef[fit.support] if kind == "rbf" else X @ fit.w.T
    if many:
        violation = multiclass_violation(sums, labels, fit.coef, cost)
    else:
        violation = violation_of(sums + coef / (2 * cost), y, fit.alpha, np.inf)
    return jm.Status(int(fit.status)), {"violation": violation / TOL} if fit.ok else {}


def by_variant(name, X, y, weights, C, gamma):
    """`name` is a function, a kernel and a solver. Each row must lie within tol of where its coef says that it does."""
    (function, kind, solver), nu = name.split(), np.float32(0.02 + 0.5 / (1 + C))
    targets = np.float32(y * C**0.5 + np.sin(X[:, 0]) + 30)
    X, weights, C, gamma = (np.float32(value) for value in (X, weights, C, gamma))
    given = {"svr": {"y": targets, "C": C}, "nu_svr": {"y": targets, "C": C, "nu": nu}, "nu_svm": {"y": y, "nu": nu}}
    options = {"weights": weights, "solver": solver, "max_steps": 300 if solver == "working_set" else 1000, "tol": TOL}
    options |= {"kernel": jm.RBF(gamma) if kind == "rbf" else jm.Linear()} | given.get(function, {"nu": nu})
    fit, X = jax.device_get(getattr(jm, function)(X, **options)), X.astype(float)
    if not fit.ok:
        return jm.Status(int(fit.status)), {}
    scores = (rbf(X, X[fit.support], float(gamma)) @ fit.coef[fit.support] if kind == "rbf" else X @ fit.w) + float(
        fit.b
    )
    if "svr" in function:
        shortfall = (
            np.where(fit.support, np.sign(fit.coef) * (targets - scores), np.abs(targets - scores)) - fit.epsilon
        )
    else:
        shortfall = 1 - y * scores if function == "nu_svm" else -scores
    worst = max(shortfall[fit.free | ~fit.support].max(initial=0), -shortfall[fit.support].min(initial=0))
    return jm.Status.CONVERGED, {"violation": worst / TOL}


def search(name, seeds, rows=1400, width=20):
    """The count of each ending, and the broken promises. `name` is in a list above, or "SVC " and a kernel."""
    endings, broken = collections.Counter(), []
    for seed in seeds:
        # Half of the calls take the program that jit would, instead of the estimators'.
        traced = mock.patch.object(programs, "host_can_run", lambda _: False) if seed % 2 else contextlib.nullcontext()
        with warnings.catch_warnings(), traced:
            warnings.simplefilter("ignore", jm.ConvergenceWarning)
            try:
                fit = by_function if name in FITS else by_other_formulation if name in OTHERS else by_estimator
                status, shares = (by_variant if name in VARIANTS else fit)(
                    name.removeprefix("SVC "), *draw(seed, rows, width)
                )
            except ValueError as error:
                assert "overflow" in str(error) or "infeasible" in str(error)
                status, shares = jm.Status.INVALID_INPUT, {}
        endings[status.name] += 1
        broken += [(seed, what, round(float(share), 3)) for what, share in shares.items() if not share <= 1]
    return dict(endings), broken


if __name__ == "__main__":
    first, count, *shape = map(int, sys.argv[1:])
    for name in (*FITS, *OTHERS, *VARIANTS, "SVC rbf", "SVC poly", "SVC linear"):
        print(name, *search(name, range(first, first + count), *shape), flush=True)
