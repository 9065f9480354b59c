"""Data and independent answers, in float64, that share no code with the package."""

import lzma
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import datasets


def real(name, sparse=False):
    """A data set from JAXMARGIN_DATA, with its own labels."""
    folder = Path(os.environ.get("JAXMARGIN_DATA", "missing"))
    if (folder / f"{name}.npz").exists():
        with np.load(folder / f"{name}.npz") as archive:
            return archive["X"], archive["y"]
    if not (folder / f"{name}.svm.xz").exists():
        pytest.skip(f"{name} is not in JAXMARGIN_DATA")
    with lzma.open(folder / f"{name}.svm.xz") as file:
        X, y = datasets.load_svmlight_file(file)
    return X if sparse else X.toarray(), y


def scores(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


def signs(y):
    return np.where(y == np.max(y), 1.0, -1.0)


def problem(name):
    """A two-class problem with labels ±1."""
    if name == "digits":
        X, y = datasets.load_digits(return_X_y=True)
        X, y = X[np.isin(y, (3, 8))], y[np.isin(y, (3, 8))]
    elif name.endswith("cancer"):
        X, y = datasets.load_breast_cancer(return_X_y=True)
        X = (X - X.mean(0)) / X.std(0) if name.startswith("standardised") else X
    elif name.startswith("iris"):
        X, y = datasets.load_iris(return_X_y=True)
        X, y = (X[:100, 2:], y[:100]) if name == "iris petals" else (X[50:], y[50:])
    else:
        X, y = real(name)
    return X, signs(y)


def blobs(seed, rows=120, width=4, distance=1.5):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.resize([1.0, -1.0, -1.0], rows))
    return rng.normal(size=(rows, width)) + distance / 2 / width**0.5 * y[:, None], y


def integer_rows(seed, rows=90, width=6, flipped=0.0):
    """Small integers, on which float32 is exact, that are separable through the origin until labels flip."""
    rng = np.random.default_rng(seed)
    X, u = rng.integers(-5, 6, (4 * rows, width)), rng.integers(1, 4, width)
    X = X[np.abs(X @ u) >= 2][:rows]
    return X.astype(np.float32), (np.sign(X @ u) * np.where(rng.random(rows) < flipped, -1, 1)).astype(np.float32)


def rbf(A, B, gamma):
    return np.exp(-cdist(A * np.sqrt(gamma), B * np.sqrt(gamma), "sqeuclidean"))


def online_loop(X, y, bias=False):
    """w, b, the flag of each round, and the means of w and b."""
    Z = np.c_[X, np.full(len(y), float(bias))]
    w, flags, total = np.zeros(Z.shape[1]), [], 0
    for z, label in zip(Z, y, strict=True):
        flags.append(label * (z @ w) <= 0)
        w = w + label * z * flags[-1]
        total = total + w
    return w[:-1], w[-1], np.array(flags), total[:-1] / len(y), total[-1] / len(y)


def played(X, y, tau, classes=None, weights=None):
    """For a rule `tau(m, q)`: each (w, b) from the start on, and for each round whether it erred and updated."""
    Z, weights = np.c_[X, np.ones(len(y))], np.ones(len(y)) if weights is None else weights
    models, mistaken, updated = [np.zeros((classes, Z.shape[1]) if classes else Z.shape[1])], [], []
    for z, label, weight in zip(Z, y, weights, strict=True):
        scores, direction = models[-1] @ z, label
        if classes:
            rival = max((k for k in range(classes) if k != label), key=lambda k: (scores[k], -k))
            direction = np.eye(classes)[label] - np.eye(classes)[rival]
        margin = np.dot(direction, scores)
        step = tau(margin, z @ z * (2 if classes else 1))
        models.append(models[-1] + weight * step * np.multiply.outer(direction, z))
        mistaken.append(margin <= 0)
        updated.append(step != 0)
    return SimpleNamespace(models=np.array(models), mistaken=np.array(mistaken), updated=np.array(updated))


def qp_dual(K, y, cost, bias=True):
    """The optimal dual objective, from an interior-point QP solver."""
    import clarabel

    n, settings = len(y), clarabel.DefaultSettings()
    settings.verbose = False
    identity = scipy.sparse.identity(n)
    constraints = [(y[None] * float(bias), [0]), (-identity, np.zeros(n))] + [
        (identity, np.broadcast_to(cost, n))
    ] * bool(np.isfinite(cost).all())
    A = scipy.sparse.vstack([scipy.sparse.csc_matrix(rows) for rows, _ in constraints], format="csc")
    limits = np.concatenate([limit for _, limit in constraints], dtype=float)
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(len(limits) - 1)]
    Q = scipy.sparse.csc_matrix(np.triu(K * np.outer(y, y)))
    return -clarabel.DefaultSolver(Q, -np.ones(n), A, limits, cones, settings).solve().obj_val


def dual_of(K, coef):
    coef = np.asarray(coef, np.float64)
    return np.abs(coef).sum() - coef @ K @ coef / 2


def violation_of(scores, y, alpha, cost, bias=True):
    """LIBSVM's KKT violation, from the scores without the bias."""
    alpha = np.asarray(alpha)
    below, above, residual = alpha < np.asarray(cost, alpha.dtype), alpha > 0, y - scores
    up = residual[np.where(y > 0, below, above)].max(initial=-np.inf)
    down = (-residual)[np.where(y > 0, above, below)].max(initial=-np.inf)
    return up + down if bias else max(up, down)


def primal_of(X, y, C, w, b):
    w = np.asarray(w, np.float64).ravel()
    return w @ w / 2 + C * np.maximum(0, 1 - y * (X @ w + np.ravel(b)[0])).sum()


def clusters(seed, rows=60, width=5, classes=4, distance=2.0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(rows) % classes
    return rng.normal(size=(rows, width)) + distance * rng.normal(size=(classes, width))[labels] / 2, labels


def multiclass_optimum(K, labels, classes, cost):
    """The optimal Crammer-Singer objective, from an interior-point QP solver."""
    import clarabel

    own, settings = np.eye(classes)[labels], clarabel.DefaultSettings()
    settings.verbose = False
    limits = np.where(own > 0, np.reshape(cost, (-1, 1)), 0).ravel()
    sums, bounded = np.kron(np.eye(len(labels)), np.ones(classes)), np.isfinite(limits)
    A = scipy.sparse.csc_matrix(np.vstack([sums, np.eye(own.size)[bounded]]))
    cones = [clarabel.ZeroConeT(len(labels)), clarabel.NonnegativeConeT(bounded.sum())]
    Q = scipy.sparse.csc_matrix(np.triu(np.kron(K, np.eye(classes))))
    limits = np.r_[np.zeros(len(labels)), limits[bounded]]
    return -clarabel.DefaultSolver(Q, -own.ravel(), A, limits, cones, settings).solve().obj_val


def multiclass_margins(scores, labels):
    own = np.eye(scores.shape[1])[labels] > 0
    return scores[own] - np.where(own, -np.inf, scores).max(axis=1)


def multiclass_violation(scores, labels, coef, cost):
    own, coef = np.eye(scores.shape[1])[labels], np.asarray(coef)
    can_rise = coef < np.where(own > 0, np.reshape(cost, (-1, 1)), 0).astype(coef.dtype)
    return (np.where(can_rise, own - scores, -np.inf).max(axis=1) - (own - scores).min(axis=1)).max()
