"""A start for a kernel problem that is too ill-conditioned for the dual methods.

A polynomial kernel on unscaled features has a few huge eigenvalues and no others. Then K = LLᵀ for a narrow L, and
the linear solver, which is blind to scales, solves the same problem on the rows of L.
"""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse

from .._backend import programs
from .._matrices.kernels import BaseKernel
from .packing import Packing
from .survey import dense
from .tasks import Solution, Task

_SAMPLE_ROWS = 1536
_LARGEST_DENSE_COPY = 2**26


def narrow_factor(X: Any, kernel: BaseKernel, used: np.ndarray) -> np.ndarray | None:
    """L, if a sample of the `used` rows spans the others."""

    def columns(rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        if not kernel.takes_features:
            return X[np.ix_(rows, chosen)].astype(np.float64)
        # Classes of sizes would save nothing here, so these programs are not kept.
        with Packing().computing(np.float64), programs.run_by(None):
            return np.asarray(kernel(*(dense(X[part]).astype(np.float64) for part in (rows, chosen))))

    if scipy.sparse.issparse(X) and X.shape[0] * X.shape[1] > _LARGEST_DENSE_COPY:
        return None
    candidates = np.flatnonzero(used)
    sample = np.sort(np.random.default_rng(0).permutation(candidates)[:_SAMPLE_ROWS])
    block = columns(sample, sample)
    # On a unit diagonal, a short row's own directions are not lost beside a long one's.
    roots = np.sqrt(np.abs(np.diagonal(block))) + np.finfo(float).tiny ** 0.25
    lower, pivots, rank, _ = scipy.linalg.lapack.dpstrf(block / roots / roots[:, None], lower=True, tol=1e-13)
    if rank == 0 or (rank > len(sample) // 2 and len(sample) < len(candidates)):
        return None
    chosen = pivots[:rank] - 1
    products = columns(np.arange(len(used)), sample[chosen]) / roots[chosen]
    factor = scipy.linalg.solve_triangular(lower[:rank, :rank], products.T, lower=True).T
    return np.where(used[:, None], factor, 0)


def matching(X: Any, task: Task, solution: Solution, tol: float) -> np.ndarray:
    """coef, with its free entries moved so that it gives w, unless the scores already agree within `tol`."""
    coef, free = solution.coef.astype(np.float64), solution.free
    missing = np.r_[solution.w - coef[coef != 0] @ X[coef != 0], -coef.sum()]
    margin = np.c_[dense(X[free]), np.ones(free.sum())].astype(np.float64)
    if not np.abs(margin @ missing).max(initial=0) > tol:
        return coef
    # Each feature counts as it does in a score, and the equality as much as any.
    scales = np.abs(margin).max(axis=0)
    scales[-1] = scales.max() ** 2
    ends = np.sort([np.zeros(len(margin)), np.copysign(task.cost, coef)[free]], axis=0)
    found = scipy.optimize.lsq_linear(
        (margin * scales).T, missing * scales, tuple(ends - coef[free]), "bvls", max_iter=20
    )
    if found.cost < np.sum((missing * scales) ** 2) / 2:
        coef[free] = np.clip(coef[free] + found.x, *ends)
    return coef
