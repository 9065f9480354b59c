"""The public functions for regression, for one class and for ν."""

from collections.abc import Hashable

import numpy as np
from jax.typing import ArrayLike

from ._backend.placement import placed
from ._checks import arguments, faults
from ._checks.faults import Fault
from ._fitting import fit
from ._matrices.kernels import LINEAR, BaseKernel
from ._svm import formulations
from ._svm.result import SVMResult


@placed
def svr(
    X: ArrayLike,
    y: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    epsilon: ArrayLike = 0.1,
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
    """Fit a regression: minimise ½‖w‖² + C Σ weightᵢ max(0, |yᵢ - w·xᵢ - b| - `epsilon`).

    >>> import jaxmargin as jm
    >>> fit = jm.svr([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], C=100.0, epsilon=0.5)
    >>> print(f"w = {fit.w[0]:.2f}, b = {fit.b:.2f}, support = {fit.support}")
    w = 1.50, b = 1.50, support = [ True False  True]

    `decision` gives the predictions. `coef` is positive for a row above the tube, and negative for one below it. C is
    finite, `tol` is in the units of y, and `init` is an earlier fit or its `coef`. The other arguments are those of
    `svm`.
    """
    found = fit(
        X, y, C=C, kernel=kernel, bias=bias, weights=weights, tol=tol, solver=solver, init=init, max_steps=max_steps,
        hard=False, memory=memory, axis_name=axis_name, formulation=formulations.Tube(), setting=("epsilon", epsilon),
    )  # fmt: skip
    return faults.conclude(*found)


@placed
def nu_svr(
    X: ArrayLike,
    y: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    nu: ArrayLike = 0.5,
    kernel: BaseKernel = LINEAR,
    weights: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    solver: str = "auto",
    init: SVMResult | ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    memory: int | None = None,
    axis_name: Hashable | None = None,
) -> SVMResult:
    """`svr` that finds its own `epsilon`, at a price of C `nu` Σ weightᵢ for each unit of it.

    At most a share `nu` of the weight lies outside the tube, and if the tube has any width, at least that share is
    support vectors. The source is Schölkopf, Smola, Williamson and Bartlett, "New support vector algorithms", Neural
    Computation 12, 2000.

    >>> import jaxmargin as jm
    >>> print(f"{jm.nu_svr([[0.0]] * 5, [0.0, 1.0, 2.0, 3.0, 9.0], nu=0.5).epsilon:.2f}")
    1.00
    """
    found = fit(
        X, y, C=C, kernel=kernel, bias=True, weights=weights, tol=tol, solver=solver, init=init, max_steps=max_steps,
        hard=False, memory=memory, axis_name=axis_name, formulation=formulations.NuTube(), setting=("nu", nu),
    )  # fmt: skip
    return faults.conclude(*found)


@placed
def nu_svm(
    X: ArrayLike,
    y: ArrayLike,
    *,
    nu: ArrayLike = 0.5,
    kernel: BaseKernel = LINEAR,
    weights: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    solver: str = "auto",
    init: SVMResult | ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    memory: int | None = None,
    axis_name: Hashable | None = None,
) -> SVMResult:
    """`svm` at the C for which at most a share `nu` of the weight violates the margin, and at least that supports it.

    `nu` can be at most twice the smaller class's share of the weight. The model is scaled so that free rows score ±1,
    and `tol` holds after that. `iterate`, `primal` and `dual` are from before it, with 0 ≤ α ≤ weight. If `nu` is
    too small for classes that overlap, the best w is zero, and the status is `NOT_SEPARABLE` as in `max_margin`.

    >>> import jaxmargin as jm
    >>> fit = jm.nu_svm([[0.0], [1.0], [3.0], [4.0]], [-1, -1, 1, 1], nu=0.25)
    >>> print(f"w = {fit.w[0]:.2f}, b = {fit.b:.2f}")
    w = 1.00, b = -2.00
    """
    found = fit(
        X, y, C=1.0, kernel=kernel, bias=True, weights=weights, tol=tol, solver=solver, init=init, max_steps=max_steps,
        hard=False, memory=memory, axis_name=axis_name, formulation=formulations.NuHinge(), setting=("nu", nu),
    )  # fmt: skip
    if not faults.is_traced(found) and found[1] == Fault.NU_TOO_LARGE:
        sides = [
            np.sum(np.asarray(1.0 if weights is None else weights, float) * (np.asarray(y) == side)) for side in (1, -1)
        ]
        faults.refuse_nu(formulations.NuHinge.largest_nu(*sides))
    return faults.conclude(*found)


@placed
def one_class_svm(
    X: ArrayLike,
    *,
    nu: ArrayLike = 0.5,
    kernel: BaseKernel = LINEAR,
    weights: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    solver: str = "auto",
    init: SVMResult | ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    memory: int | None = None,
    axis_name: Hashable | None = None,
) -> SVMResult:
    """Separate the rows from the origin: minimise ½‖w‖² + `nu` b Σ weightᵢ + Σ weightᵢ max(0, -w·xᵢ - b).

    `decision` is negative for an outlier. At most a share `nu` of the weight is, and at least that share is support
    vectors. Scores grow with the rows, so beyond a few thousand float32 needs a larger `tol`. The source is Schölkopf,
    Platt, Shawe-Taylor, Smola and Williamson, "Estimating the support of a high-dimensional distribution", Neural
    Computation 13, 2001.

    >>> import jaxmargin as jm
    >>> X = [[0.0], [0.5], [1.0]]
    >>> print(jm.decision(jm.one_class_svm(X, nu=0.1, kernel=jm.RBF(0.5)), X, [[0.4], [3.0]]) > 0)
    [ True False]
    """
    X = arguments.array(X, "X", may_be_split=True)
    y = np.ones(X.shape[:1], np.int8)
    found = fit(
        X, y, C=1.0, kernel=kernel, bias=True, weights=weights, tol=tol, solver=solver, init=init, max_steps=max_steps,
        hard=False, memory=memory, axis_name=axis_name, formulation=formulations.OneClass(), setting=("nu", nu),
    )  # fmt: skip
    return faults.conclude(*found)
