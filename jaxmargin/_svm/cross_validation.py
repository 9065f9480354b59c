"""Every C on every fold, over one Gram matrix, each fit starting from the one at the C before."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._backend import derivatives, indexing, lanes, loops, programs
from .._backend.placement import placed
from .._backend.pytrees import public_pytree
from .._checks import arguments, faults
from .._checks.faults import Fault
from .._checks.status import HasStatus, Status
from .._matrices.kernels import LINEAR, BaseKernel
from .._qp.method import FitPlan
from .._qp.program import products
from . import handover, path, stages
from .formulations import NuTube, Tube
from .plan import FitLane, arrange

_NO_DERIVATIVE = "cross_validate cannot be differentiated. Use jax.vmap of svm, with each fold as weights."


@public_pytree
@dataclasses.dataclass(frozen=True)
class CrossValidation(HasStatus):
    """The fits of a cross-validation. All but `held_out` are indexed by C, then by fold.

    Attributes:
        scores: The fit's score on every row: NaN where the row is left out, out of sample where `held_out`.
        held_out: For each fold, a mask of the rows that it holds out.
        accuracy: The weighted share of held-out rows whose score has the sign of their label. None in a regression.
        squared_error: In a regression, the weighted mean of the held-out rows' squared errors.
        dual: The dual objective.
        gap: The relative duality gap.
        steps: The solver's steps.
        status: Compare it with `Status`.
    """

    scores: jax.Array
    held_out: jax.Array
    accuracy: jax.Array | None
    dual: jax.Array
    gap: jax.Array
    steps: jax.Array
    status: jax.Array
    squared_error: jax.Array | None = None

    @property
    def lanes(self) -> tuple[int, ...]:
        return self.status.shape[:-2]


def _held_out(folds: Any, rows: int) -> Any:
    folds = arguments.array(folds, "folds")
    if folds.dtype == bool and folds.ndim == 2 and folds.shape[0] > 0 and folds.shape[1] == rows:
        return arguments.owned(folds, bool)
    if folds.dtype.kind not in "iu" or folds.shape not in ((), (rows,)):
        raise ValueError(f"folds must be a number of folds, a fold number per row, or a boolean array (folds, {rows}).")
    if faults.is_traced(folds):
        raise TypeError("Traced folds must be a boolean array (folds, rows), whose shape gives their number.")
    folds = np.asarray(folds)
    if folds.ndim == 0:
        if not 2 <= folds <= rows:
            raise ValueError(f"The number of folds must be from 2 to the {rows} rows, not {folds}.")
        folds = np.arange(rows) % folds
    if folds.max() < 0:
        raise ValueError("folds holds no row out: every fold number is negative.")
    return np.unique(folds[folds >= 0])[:, None] == folds


@placed
def cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    folds: ArrayLike,
    *,
    Cs: ArrayLike,
    epsilon: ArrayLike | None = None,
    nu: ArrayLike | None = None,
    kernel: BaseKernel = LINEAR,
    bias: bool = True,
    weights: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    solver: str = "auto",
    max_steps: ArrayLike | None = None,
    memory: int | None = None,
) -> CrossValidation:
    """Fit `svm` for each of `Cs` on each fold, and score the rows that the fold holds out.

    `folds` is a fold number for each row (negative for a row that is never held out), a boolean array
    (folds, rows) of the rows held out, or a number k, which puts row i in fold i mod k. `Cs` are finite, in any
    order. Given `epsilon` it fits `svr` instead, and given `nu` it fits `nu_svr`. The other arguments are those
    of `svm`. The result is not differentiable.

    >>> import jax.numpy as jnp, jaxmargin as jm
    >>> X = jnp.linspace(-1, 1, 30)[:, None]
    >>> cv = jm.cross_validate(X, jnp.where(abs(X[:, 0]) < 0.5, 1, -1), 3, Cs=[0.1, 10.0], kernel=jm.RBF(2.0))
    >>> cv.scores.shape, cv.accuracy.shape
    ((2, 3, 30), (2, 3))
    """
    problem: dict[str, Any] = {} if epsilon is None else {"formulation": Tube(), "setting": ("epsilon", epsilon)}
    if nu is not None:
        if problem or not arguments.flag(bias, "bias"):
            raise ValueError("With nu, the fit finds its own epsilon and has a bias. Pass neither epsilon nor bias.")
        problem = {"formulation": NuTube(), "setting": ("nu", nu)}
    rows, kernel, lane, plan = arrange(
        X, y, C=1.0, kernel=kernel, bias=bias, weights=weights, tol=tol, solver=solver, init=None,
        max_steps=max_steps, hard=False, memory=memory, **problem,
    )  # fmt: skip
    costs = arguments.array(Cs, "Cs")
    if costs.ndim != 1 or costs.size == 0:
        raise ValueError(f"Cs must be a list of at least one number, not shape {costs.shape}.")
    held_out = _held_out(folds, len(lane.y))
    return faults.conclude(*sweep(rows, kernel, lane._replace(C=arguments.owned(costs, lane.y.dtype)), held_out, plan))


@programs.jit("plan")
def sweep(
    X: Any, kernel: BaseKernel, lane: FitLane, held_out: jax.Array, plan: FitPlan
) -> tuple[CrossValidation, jax.Array]:
    """`lane.C` lists the Cs."""

    def sweep_all(shared: tuple[Any, BaseKernel], many: Any) -> tuple[CrossValidation, jax.Array]:
        fits = lanes.count(many) * lane.C.size * len(held_out)
        prepared = stages.prepare(*shared, jnp.any(many[0].weights > 0, axis=0), plan, fits)
        return lanes.map_lanes(lambda one: _sweep(prepared, shared[0], one[0], one[1], plan), many, 1)

    run = functools.partial(lanes.run_sharing, sweep_all, lambda _: 1)
    return derivatives.without_derivative(_NO_DERIVATIVE, run, (X, kernel), (lane, held_out))


def _sweep(
    prepared: stages.Prepared, X: Any, lane: FitLane, held_out: jax.Array, plan: FitPlan
) -> tuple[CrossValidation, jax.Array]:
    count, folds, used = lane.C.shape[0], held_out.shape[0], lane.weights > 0
    # A device that runs lanes side by side is kept busy by cutting the rising Cs into several chains.
    at_once, plan = plan.lanes_at_once(X, count * folds, own_rows=False), plan.for_shared_rows(X, folds)
    length = indexing.tiles_in(count, max(1, min(at_once, plan.hardware.busy_lanes) // folds))
    rising = jnp.argsort(lane.C)
    chains = indexing.pad_rows(lane.C[rising], length, jnp.max(lane.C)).reshape(-1, length)

    def follow(chain: tuple[jax.Array, jax.Array]) -> Any:
        costs, held = chain
        judged = jnp.where(held & used, lane.weights, 0)

        def fit_at(C: jax.Array, start: path.Start) -> Any:
            one = lane._replace(C=C, weights=jnp.where(held, 0, lane.weights), start=start)
            fit, scores, fault, *_ = handover.solve(prepared, one, plan)
            # Held-out rows are in no fit of their own fold, so check them here.
            flaws = prepared.flaws | plan.formulation.flaws(lane.y)
            found = {kind: jnp.any(held & used & flawed) for kind, flawed in flaws.items()}
            found[Fault.WEIGHTS] = faults.bad_weights(lane.weights)
            fault = jnp.where(fault > 0, fault, faults.first(found))
            merits = (
                (lane.y - scores) ** 2 if plan.formulation.regression else (lane.y * scores > 0).astype(scores.dtype)
            )
            merit = jnp.sum(products(judged, merits)) / jnp.sum(judged)
            report = faults.spoil((jnp.where(used, scores, jnp.nan), merit, fit.dual, fit.gap, fit.steps), fault > 0)
            status = jnp.where(fault > 0, jnp.int32(Status.INVALID_INPUT), fit.status)
            return fit, (*report, status, fault)

        return path.follow(fit_at, costs, jnp.zeros_like(lane.y), loops.scan)

    def in_given_order(leaf: jax.Array) -> jax.Array:
        leaf = jnp.moveaxis(leaf.reshape(folds, chains.size, *leaf.shape[2:]), 0, 1)
        return leaf[jnp.argsort(rising)]

    every_chain = jnp.tile(chains, (folds, 1)), jnp.repeat(held_out, len(chains), axis=0)
    scores, merit, dual, gap, steps, status, fault = map(in_given_order, lanes.map_lanes(follow, every_chain, at_once))
    accuracy, error = (None, merit) if plan.formulation.regression else (merit, None)
    return CrossValidation(scores, held_out & used[None, :], accuracy, dual, gap, steps, status, error), jnp.max(fault)
