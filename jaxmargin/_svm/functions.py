"""The public SVM functions."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._backend import lanes, meshes, programs
from .._backend.placement import placed
from .._backend.shards import Shards
from .._checks import arguments, faults
from .._matrices.kernels import LINEAR, BaseKernel
from .._matrices.rows import Rows
from .._qp.problem import FitPlan
from . import gradients, stages
from .plan import FitLane, arrange
from .result import PER_ROW, SVMResult


@programs.jit("plan", only_calls=True)
def fit(X: Rows, kernel: BaseKernel, lane: FitLane, plan: FitPlan) -> tuple[SVMResult, jax.Array]:
    if split := meshes.leading_split(X):
        return _fit_split(split, X, kernel, lane, plan)
    X = meshes.whole(X)
    outcome = _solve(*jax.lax.stop_gradient((X, kernel, lane)), plan)
    return dataclasses.replace(gradients.attach(outcome, X, kernel, lane, plan), kernel=kernel), outcome.fault


@programs.jit("plan")
def _solve(X: Rows, kernel: BaseKernel, lane: FitLane, plan: FitPlan) -> stages.Outcome:
    def solve_all(shared: tuple[Any, BaseKernel], many: FitLane) -> stages.Outcome:
        prepared = stages.prepare(*shared, jnp.any(many.weights > 0, axis=0), plan, lanes.count(many))
        at_once = plan.lanes_at_once(X, lanes.count(many), own_rows=False)
        return lanes.map_lanes(lambda lane: stages.solve(prepared, lane, plan), many, at_once)

    def lists_at_once(length: int) -> int:
        return plan.lanes_at_once(X, length, own_rows=True) // length

    return lanes.run_sharing(solve_all, lists_at_once, (X, kernel), lane)


def _fit_split(split: meshes.Split, X: Rows, kernel: BaseKernel, lane: FitLane, plan: FitPlan) -> Any:
    """Each device keeps its own rows, and its own part of each field that has an entry per row."""
    each = functools.partial(fit, plan=dataclasses.replace(plan, shards=Shards(split.axis)))
    by_row = FitLane._make(name in ("y", "weights", "start", "excess") for name in FitLane._fields)
    fields: dict[str, Any] = {field.name: field.name in PER_ROW for field in dataclasses.fields(SVMResult)}
    fields |= {"solver": plan.method.NAME, "bias": plan.bias}
    return split.run(each, (X, kernel, lane), (True, False, by_row), (SVMResult(**fields), False))


@placed
def svm(
    X: ArrayLike,
    y: ArrayLike,
    *,
    C: ArrayLike = 1.0,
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
        kernel: The kernel.
        bias: Whether to fit b, which is never penalised.
        weights: A factor on C for each row. A row of weight 0 is left out, and is not validated.
        tol: The KKT violation to reach. The relative duality gap must also come within 10 `tol`.
        solver: "auto", "working_set", "newton" (linear kernel only) or "projected_gradient".
        init: An earlier fit on the same rows, or its `alpha`, to start from.
        max_steps: The most steps to take. The default depends on the solver.
        memory: Bytes for stored kernel values. The default is 2 GiB, or a quarter of an accelerator's memory.
        axis_name: Under `shard_map`, the mesh axis over which the rows of this one fit are split. Rows that are
            sharded along an Explicit axis need neither.
    """
    hard = not faults.is_traced(C) and bool(np.all(np.asarray(arguments.array(C, "C")) == np.inf))
    arranged = arrange(
        X, y, C=C, kernel=kernel, bias=bias, weights=weights, tol=tol, solver=solver, init=init,
        max_steps=max_steps, hard=hard, memory=memory, axis_name=axis_name, may_be_split=True,
    )  # fmt: skip
    return faults.conclude(*fit(*arranged))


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

    A margin is never denied above this share of the radius: 2.5e-5 in float32 and 4e-11 in float64 with the
    "newton" solver, and 1.4e-3 and 6e-8 with the others. Just above that, the answer may be `STALLED`.

    `where` masks the rows to use. The other arguments are those of `svm`.
    """
    X = arguments.array(X, "X", may_be_split=True)
    used = None if where is None else arguments.mask(where, len(X))
    arranged = arrange(
        X, y, C=np.inf, kernel=kernel, bias=bias, weights=used, tol=tol,
        solver=solver, init=None, max_steps=max_steps, hard=True, memory=memory, axis_name=axis_name,
        may_be_split=True,
    )  # fmt: skip
    return faults.conclude(*fit(*arranged))
