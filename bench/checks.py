"""Answers recomputed in float64 with NumPy and scikit-learn, sharing no code with the package."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.metrics.pairwise import pairwise_kernels


def dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix, np.float64)


def squared_norm(X: Any, coef: np.ndarray, metric: str = "rbf", **parameters: Any) -> float:
    """coef K coef."""
    X, parts = X.astype(np.float64), np.array_split(np.arange(len(coef)), 1 + len(coef) ** 2 // 2**25)
    return sum(coef[part] @ pairwise_kernels(X[part], X, metric, **parameters) @ coef for part in parts)


def dual(X: Any, coef: Any, metric: str = "rbf", **parameters: Any) -> float:
    """Σα - ½ coef K coef, if the coefficients sum to zero."""
    coef = dense(coef).ravel()
    X, coef = X[coef != 0], coef[coef != 0]
    if abs(coef.sum()) > 1e-5 * np.abs(coef).sum():
        return np.nan
    return np.abs(coef).sum() - squared_norm(X, coef, metric, **parameters) / 2


def converged(model: Any) -> bool:
    return not np.any(np.asarray(getattr(model, "status_", getattr(model, "status", 0))))


def gamma_of(model: Any, X: Any) -> float:
    return 1 / (X.shape[1] * X.var(dtype=np.float64)) if model.gamma == "scale" else model.gamma


def svc_dual(X: Any, y: Any, model: Any) -> float:
    parameters = {"gamma": gamma_of(model, X), "degree": model.degree, "coef0": model.coef0, "filter_params": True}
    return dual(X[model.support_], model.dual_coef_, model.kernel, **parameters) if converged(model) else np.nan


def primal(X: Any, y: np.ndarray, C: float, w: Any, b: Any) -> float:
    w = dense(w).ravel()
    return w @ w / 2 + C * np.maximum(0, 1 - y * (X.astype(np.float64) @ w + np.ravel(b)[0])).sum()


def perceptron_mistakes(X: np.ndarray, y: np.ndarray) -> int:
    w, mistakes = np.zeros(X.shape[1]), 0
    for x in X.astype(np.float64) * y[:, None]:
        if x @ w <= 0:
            w, mistakes = w + x, mistakes + 1
    return mistakes


def multiclass_primal(X: Any, labels: np.ndarray, C: float, w: Any) -> float:
    w = np.asarray(w, np.float64)
    scores, own = X @ w.T, np.eye(len(w), dtype=bool)[labels]
    return np.sum(w * w) / 2 + C * np.maximum(0, 1 - scores[own] + np.where(own, -np.inf, scores).max(axis=1)).sum()
