"""A fit as a differentiable function of its inputs, through the derivative of the program that it poses."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from .._backend import programs
from .._checks.status import Status
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from .._qp import derivative
from .._qp.method import FitPlan
from .._qp.problem import Problem
from .outcome import Outcome
from .plan import FitLane
from .result import SVMResult

_DIFFERENTIABLE = ("alpha", "coef", "b", "w", "margin", "primal", "dual", "epsilon")


class _Inputs(NamedTuple):
    X: Rows
    kernel: BaseKernel
    C: jax.Array
    weights: jax.Array
    setting: Any
    # y, if it is real.
    targets: Any


@programs.jit("plan")
def attach(outcome: Outcome, X: Any, kernel: BaseKernel, lane: FitLane, plan: FitPlan) -> SVMResult:
    """The fit, which was solved on constants, as a differentiable function of its inputs."""
    inputs = _Inputs(X, kernel, lane.C, lane.weights, lane.setting, lane.y if plan.formulation.regression else None)
    values = _values(plan, inputs, lax.stop_gradient(lane.y), outcome)
    return dataclasses.replace(outcome.fit, **values)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _values(plan: FitPlan, inputs: _Inputs, y: jax.Array, outcome: Outcome) -> dict[str, Any]:
    return {name: getattr(outcome.fit, name) for name in _DIFFERENTIABLE}


@functools.partial(_values.defjvp, symbolic_zeros=True)
def _values_jvp(plan: FitPlan, primals: Any, tangents: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    if plan.shards.axis_name is not None:
        raise NotImplementedError("A fit whose rows are split over devices cannot be differentiated.")
    inputs, y, outcome = primals
    inputs = _once_only(inputs)
    return _values(plan, inputs, y, outcome), _changes(plan, inputs, tangents[0], y, outcome)


@jax.custom_jvp
def _once_only(inputs: _Inputs) -> _Inputs:
    return inputs


@_once_only.defjvp
def _refuse(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError("Second derivatives through an SVM fit are not supported.")


def _changes(plan: FitPlan, inputs: _Inputs, tangents: _Inputs, y: jax.Array, outcome: Outcome) -> dict[str, Any]:
    fit = outcome.fit
    # A lane without a model computes on zeros, so that it adds exactly zero to a gradient that lanes share.
    sound = (fit.status != int(Status.INVALID_INPUT)) & (fit.status != int(Status.NOT_SEPARABLE))
    used = sound & (inputs.weights > 0)

    def pose(inputs: _Inputs) -> tuple[Rows, BaseKernel, Problem]:
        C, weights = jnp.where(sound & jnp.isfinite(inputs.C), inputs.C, 1), jnp.where(used, inputs.weights, 0)
        setting = None if inputs.setting is None else jnp.where(sound, inputs.setting, 0)
        lane = FitLane(y if inputs.targets is None else inputs.targets, C, weights, None, None, None, setting=setting)
        return inputs.X, inputs.kernel.harmless(), plan.formulation.pose(lane, plan, None)

    problem = pose(inputs)[2]
    solved = jax.tree.map(lambda values: jnp.where(problem.used, values, jnp.zeros_like(values)), outcome.solved)
    found = derivative.changes(pose, inputs, tangents, solved)
    coef, b, w, norm = plan.of_rows(found.coef), found.offset, None if found.w is None else found.w.T, found.norm
    margin, epsilon, growth = jnp.where(jnp.isfinite(fit.margin), fit.margin, 0), None, 0
    if plan.formulation.regression:
        given = jnp.zeros_like(b) if isinstance(tangents.setting, SymbolicZero) else tangents.setting
        epsilon = found.spread if problem.totals else given
    elif problem.rescaled:
        # The model is divided by `unit`, which is minus the spread.
        unit, model = (
            jnp.where(sound, outcome.unit, 1),
            jax.tree.map(lambda part: jnp.where(sound, part, 0), (fit.coef, fit.b, fit.w)),
        )
        growth, norm = -found.spread / unit, norm / unit**2
        coef, b, w = jax.tree.map(lambda change, value: change / unit - growth * value, (coef, b, w), model)
    signs = jnp.sign(plan.of_rows(solved.coef)) if plan.copies > 1 else plan.of_rows(problem.signs)
    changes = (
        signs * coef,
        coef,
        b,
        w,
        growth * margin - margin**3 / 2 * norm,
        found.objective,
        found.objective,
        epsilon,
    )
    return jax.tree.map(lambda change: jnp.where(sound, change, 0), dict(zip(_DIFFERENTIABLE, changes, strict=True)))
