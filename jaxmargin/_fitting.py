"""The public functions for SVMs that classify at a given C."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from ._backend import programs
from ._backend.placement import placed
from ._checks import arguments, faults
from ._matrices.kernels import LINEAR, BaseKernel
from ._svm import fits, formulations
from ._svm.plan import arrange
from ._svm.result import SVMResult


def fit(X: Any, y: Any, **options: Any) -> tuple[SVMResult, Any]:
    arranged = arrange(X, y, **options, may_be_split=True)
    if options["axis_name"] is None and programs.host_can_run(arranged[:3]):
        # Imported late, since traced calls need none of SciPy.
        from ._host import eager

        if found := eager.fit(*arranged, solver=options["solver"], memory=options["memory"]):
            return found
    return fits.fit(*arranged)


@placed
def svm(
    X: ArrayLike,
    y: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    loss: str = "hinge",
    kernel: BaseKernel = LINEAR,
    bias: bool = True,
    weights: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    solver: str = "auto",
    init: SVMResult | ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    memory: int | None = None,
    axis_name: Hashable | None = None,
) -> SVMResult:
    """Fit the soft-margin SVM: minimise ½‖w‖² + C Σ weightᵢ max(0, 1 - yᵢ(w·xᵢ + b)).

    The source is Cortes and Vapnik, "Support-vector networks", Machine Learning 20, 1995.

    >>> import jaxmargin as jm
    >>> fit = jm.svm([[0.0], [1.0], [3.0]], [-1, -1, 1], C=10.0)
    >>> print(f"w = {fit.w[0]:.2f}, b = {fit.b:.2f}, support = {fit.support}")
    w = 1.00, b = -2.00, support = [False  True  True]

    Args:
        X: The rows, or their Gram matrix with `Precomputed()`.
        y: Labels, -1 or +1.
        C: The price of a unit of hinge loss. A concrete infinity gives `max_margin`.
        loss: "hinge", or "squared_hinge" for the square of each max(0, ·). Then `alpha` has no upper bound.
        kernel: The kernel.
        bias: Whether to fit b, which is never penalised.
        weights: A factor on C for each row. A row of weight 0 is left out, and is not validated.
        tol: The KKT violation to reach. The relative duality gap must also come within 10 `tol`.
        solver: "auto", "working_set", "projected_gradient", "newton" (linear kernel only) or "coordinate_descent"
            (the same, and without a bias).
        init: An earlier fit on the same rows, or its `alpha`, to start from.
        max_steps: The most steps to take. The default depends on the solver.
        memory: Bytes for stored kernel values. The default is 2 GiB, or a quarter of an accelerator's memory.
        axis_name: Under `shard_map`, the mesh axis over which the rows of this one fit are split. Rows that are
            sharded along an Explicit axis need neither.
    """
    hard, formulation = arguments.is_infinite(C, "C"), formulations.of_loss(loss)
    found = fit(
        X, y, C=C, kernel=kernel, bias=bias, weights=weights, tol=tol, solver=solver, init=init, max_steps=max_steps,
        hard=hard, memory=memory, axis_name=axis_name, formulation=formulations.HINGE if hard else formulation,
    )  # fmt: skip
    return faults.conclude(*found)


@placed
def multiclass_svm(
    X: ArrayLike,
    labels: ArrayLike,
    classes: int,
    *,
    C: ArrayLike = 1.0,
    kernel: BaseKernel = LINEAR,
    weights: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    solver: str = "auto",
    init: SVMResult | ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    memory: int | None = None,
    axis_name: Hashable | None = None,
) -> SVMResult:
    """Fit one w for each class: minimise ½ Σ ‖wₖ‖² + C Σ weightᵢ max(0, 1 - marginᵢ), without a bias.

    A row's margin is its own class's score less the best other's. The source is Crammer and Singer, "On the
    algorithmic implementation of multiclass kernel-based vector machines", JMLR 2, 2001.

    >>> import jaxmargin as jm
    >>> X = [[1.0, 0.0], [0.0, 1.0], [-1.0, -1.0]]
    >>> fit = jm.multiclass_svm(X, [0, 1, 2], 3, C=10.0)
    >>> fit.w.shape, jm.decision(fit, X, X).argmax(axis=1).tolist()
    ((3, 2), [0, 1, 2])

    `coef` is (rows, classes): each row sums to zero, and only its own class's entry is positive. `alpha` is its
    absolute value, and `w` is (classes, features). On `NOT_SEPARABLE`, `coef` is a witness: its positive entries sum
    to 1, and it gives scores of zero.

    Args:
        X: The rows, or their Gram matrix with `Precomputed()`.
        labels: Whole numbers from 0 to `classes` - 1. A class may have no rows.
        classes: Their number, at least 2. It cannot be traced.
        C: The price of a unit of loss. A concrete infinity gives the hard margin.
        solver: As in `svm`. "auto" takes projected gradient for a small problem, and stays within `memory`.

    The other arguments are those of `svm`.
    """
    found = fit(
        X, labels, C=C, kernel=kernel, bias=False, weights=weights, tol=tol, solver=solver, init=init,
        max_steps=max_steps, hard=arguments.is_infinite(C, "C"), memory=memory, axis_name=axis_name,
        formulation=formulations.CrammerSinger(arguments.classes(classes)),
    )  # fmt: skip
    return faults.conclude(*found)


@placed
def max_margin(
    X: ArrayLike,
    y: ArrayLike,
    *,
    kernel: BaseKernel = LINEAR,
    bias: bool = True,
    where: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    solver: str = "auto",
    max_steps: ArrayLike | None = None,
    memory: int | None = None,
    axis_name: Hashable | None = None,
) -> SVMResult:
    """Find the separator with the largest margin, or a witness that there is none.

    The separator is in canonical form, min yᵢ(w·xᵢ + b) = 1, so its `margin` is attained, and is within a
    share `tol` of the best. On `NOT_SEPARABLE`, `margin` is 0, `w` and `b` are NaN, and `alpha` holds convex
    weights under which Σ alphaᵢ yᵢ xᵢ vanishes: they sum to 1 in each class, or in all without a bias.

    >>> import jaxmargin as jm
    >>> print(f"{jm.max_margin([[0.0], [1.0], [3.0]], [-1, -1, 1]).margin:.3f}")
    1.000
    >>> jm.Status(int(jm.max_margin([[0.0], [1.0], [3.0]], [-1, 1, -1]).status)).name
    'NOT_SEPARABLE'

    A margin too thin for the dtype may be reported as `NOT_SEPARABLE`. As a share of the radius, that is under 2.5e-5
    in float32 and 4e-11 in float64 with the "newton" solver, and under 1.4e-3 and 6e-8 with the others. One just
    above that may be `STALLED`.

    `where` masks the rows to use. The other arguments are those of `svm`.
    """
    X = arguments.array(X, "X", may_be_split=True)
    used = None if where is None else arguments.mask(where, len(X))
    found = fit(
        X, y, C=np.inf, kernel=kernel, bias=bias, weights=used, tol=tol,
        solver=solver, init=None, max_steps=max_steps, hard=True, memory=memory, axis_name=axis_name,
    )  # fmt: skip
    return faults.conclude(*found)
