"""Calls of the functions on concrete arrays, run by the estimators' programs so that a new shape compiles nothing.

Each gives None for a call that those cannot take, which is then traced for its own shape.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from .._models import Separator
from .._qp.method import FitPlan
from .._svm.plan import FitLane
from .._svm.result import PER_ROW, SVMResult
from . import packing, survey
from .progress import Progress
from .resident import Resident, from_alpha
from .scoring import KernelOverflowError, scorer
from .sizes import padded
from .tasks import Request


def _finite(*arrays: Any) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        return all(np.isfinite(np.sum(array)) for array in arrays)


def fit(
    rows: Rows, kernel: BaseKernel, lane: FitLane, plan: FitPlan, *, solver: str, memory: int | None
) -> tuple[SVMResult, Any] | None:
    """What `fits.fit` gives."""
    if kernel.takes_features and not kernel.takes_zero_rows:
        return None
    X, own_kernel, lane = jax.tree.map(np.asarray, (rows.values, kernel, lane))
    used, dtype = lane.weights > 0, X.dtype.type
    alpha = np.where(used, lane.start.alpha.T, 0).T if lane.start else np.zeros(plan.variables(0))
    if kernel.takes_features and not used.all():
        X = X[np.where(used, np.arange(len(X)), used.argmax())]
    if not _finite(alpha, X if kernel.takes_features else 0):
        return None
    request = Request(
        own_kernel, packing.dense(kernel), plan.hard, float(lane.tol), solver, None, memory, plan.bias, plan.formulation
    )
    # A stored matrix would hold the rows that are left out too.
    if used.mean() > 0.9:
        request = dataclasses.replace(request, setting=lane.setting, spread=survey.spread(lane.y[used]))
    shape = request.size_class(len(X), X.shape[1], 1)
    y, weights, alpha = (padded([part], shape[0], dtype) for part in (lane.y, lane.weights, alpha))
    C, tol, max_steps = (np.reshape(number, 1) for number in (lane.C, lane.tol, lane.max_steps))
    many = FitLane(y, C, weights, tol, max_steps, from_alpha(alpha), np.zeros_like(y) if dtype == np.float32 else None)
    many = many._replace(setting=None if lane.setting is None else np.reshape(lane.setting, 1))
    resident = Resident([X], len(X), shape, request, dtype, 1, final=True, used=used)
    outcome = resident.solve(many, Progress("", 1, verbose=None), 1)
    found = jax.tree.map(lambda leaf: np.asarray(leaf)[0], outcome.fit)
    unpadded = {name: getattr(found, name)[: len(X)] for name in PER_ROW}
    found = dataclasses.replace(
        found, **unpadded, w=None if found.w is None else found.w[..., : X.shape[1]], kernel=kernel
    )
    return jax.device_put(found), np.asarray(outcome.fault)[0]


def scores(model: Separator, X: Any, X_new: Any) -> jax.Array | None:
    """What `decision` gives for a kernel that takes features."""
    if not (model.kernel.takes_zero_rows and len(X_new)):
        return None
    kernel, coef, b, X, X_new = jax.tree.map(np.asarray, (*model[:3], X, X_new))
    dtype, support = np.promote_types(coef.dtype, X_new.dtype), np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1))
    vectors = X[support]
    if not _finite(coef, b, vectors, X_new, *jax.tree.leaves(kernel)):
        return None
    try:
        sums = scorer(
            kernel, support, vectors, coef.reshape(len(coef), -1)[support], [slice(None)], None, dtype, once=True
        )(X_new)
    except KernelOverflowError:
        return None
    with np.errstate(over="ignore"):
        return jax.device_put((sums[0].reshape(-1, *coef.shape[1:]) + b).astype(dtype))
