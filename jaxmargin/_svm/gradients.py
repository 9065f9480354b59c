"""Derivatives of a fit, by implicit differentiation of its KKT conditions.

Near the solution each variable keeps its state. Those at a bound follow the bound. The free ones F keep their
rows on the margin, so with s the change in the scores from everything else,

    K_FF dcoef_F + db = -s_F    and, with a bias,    Σ dcoef = 0.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from .._backend import programs
from .._backend.lanes import in_any_lane
from .._checks.status import Status
from .._matrices.expansion import Terms
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from .._qp.free_block import solve_free_block
from .._qp.problem import FitPlan
from .plan import FitLane
from .result import SVMResult
from .stages import Outcome

_DIFFERENTIABLE = ("alpha", "coef", "b", "w", "margin", "primal", "dual")


class _Inputs(NamedTuple):
    X: Rows
    kernel: BaseKernel
    C: jax.Array
    weights: jax.Array


@programs.jit("plan")
def attach(outcome: Outcome, X: Any, kernel: BaseKernel, lane: FitLane, plan: FitPlan) -> SVMResult:
    """The fit, which was solved on constants, as a differentiable function of its inputs."""
    values = _values(plan, _Inputs(X, kernel, lane.C, lane.weights), lax.stop_gradient(lane.y), outcome)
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


def _bias_pins(fit: SVMResult, y: jax.Array, used: jax.Array, scores: jax.Array) -> jax.Array:
    """With no free variable, b is the midpoint of an interval. The weight of the row at each end of it."""
    unfilled = used & (fit.free | ~fit.support)
    can_rise, can_fall = jnp.where(y > 0, unfilled, fit.support), jnp.where(y > 0, fit.support, unfilled)
    ends = [
        jnp.argmax(jnp.where(able, sign * (y - scores), -jnp.inf)) for able, sign in ((can_rise, 1), (can_fall, -1))
    ]
    return jnp.zeros_like(y).at[jnp.stack(ends)].add(0.5)


def _changes(plan: FitPlan, inputs: _Inputs, tangents: _Inputs, y: jax.Array, outcome: Outcome) -> dict[str, Any]:
    fit = outcome.fit
    # A lane without a model computes on zeros, so that it adds exactly zero to a gradient that lanes share.
    sound = (fit.status != int(Status.INVALID_INPUT)) & (fit.status != int(Status.NOT_SEPARABLE))
    used, support, free = sound & (inputs.weights > 0), sound & fit.support, sound & fit.free
    y, coef, scores = (jnp.where(used, y, 0), jnp.where(support, fit.coef, 0), jnp.where(used, outcome.scores, 0))
    filled = support & ~free
    # The rows that set b. Their shares sum to 1.
    pins = jnp.where(plan.bias & sound & ~jnp.any(free), _bias_pins(fit, y, used, scores), 0)
    shares = free.astype(y.dtype) / jnp.maximum(jnp.sum(free), 1).astype(y.dtype) + pins
    linear, careful = inputs.kernel.explicit, inputs.kernel.shift_invariant

    def with_free_coef_fixed(inputs: _Inputs) -> tuple[Any, Any]:
        kernel = inputs.kernel.harmless()
        X, origin, _ = kernel.screen(inputs.X, in_any_lane(used), plan.shards, centre=kernel.may_centre(plan.bias))
        X = kernel.differentiable(X)
        cost = jnp.where(sound & jnp.isfinite(inputs.C), inputs.C, 0) * jnp.where(filled, inputs.weights, 0)
        moved = coef + y * (cost - lax.stop_gradient(cost))
        rows, needed = inputs.X if careful else X, support | (pins > 0)
        terms = Terms(kernel, jnp.stack([moved, shares], axis=1), needed, needed, careful)
        sums = kernel.expand(terms, rows, rows, plan.hardware)
        return (moved, sums[:, 0], X.combine(moved) if linear else None), (sums[:, 1], X, kernel, origin)

    (_, products, _), (filled_change, push, w_change), (shared_sums, X, kernel, origin) = _jvp(
        with_free_coef_fixed, inputs, tangents
    )
    # Share out what the equality demands, then solve for the rest.
    demand = -jnp.sum(filled_change) if plan.bias else 0
    space = kernel.gram(X, plan.shards, plan.hardware, original=inputs.X if careful else None)
    # With none free, the model is smooth only if both pins are copies of one row. `decision` reads the filled copy.
    takers = jnp.where(support | ~jnp.any(support & (shares > 0)), shares, 0)
    free_change = demand * takers / jnp.maximum(jnp.sum(takers), 0.5)
    free_change += solve_free_block(space, free, shared_sums, -push - demand * shared_sums, plan.bias, plan.memory)
    coef_change = filled_change + free_change

    b_change = jnp.zeros_like(fit.b)
    if plan.bias:
        b_change = -jnp.sum(shares * push + shared_sums * free_change)
    if linear:
        w_change += X.combine(free_change)
        if origin is not None:
            b_change -= jnp.sum(w_change * origin)
    kernel_part = jnp.sum(coef * push - filled_change * products)
    objective_change = jnp.sum(filled_change * (y - scores)) - kernel_part / 2
    norm_change = kernel_part + 2 * jnp.sum(coef_change * products)
    margin = jnp.where(jnp.isfinite(fit.margin), fit.margin, 0)
    changes = (
        y * coef_change,
        coef_change,
        b_change,
        w_change,
        -(margin**3) / 2 * norm_change,
        objective_change,
        objective_change,
    )
    return jax.tree.map(lambda change: jnp.where(sound, change, 0), dict(zip(_DIFFERENTIABLE, changes, strict=True)))


def _jvp(function: Any, inputs: _Inputs, tangents: _Inputs) -> Any:
    """`jax.jvp` with aux, along only the inputs that vary: a zero tangent of X would cost as much as any."""
    leaves, structure = jax.tree.flatten(inputs)
    varying = {k: leaf for k, leaf in enumerate(jax.tree.leaves(tangents)) if not isinstance(leaf, SymbolicZero)}

    def of_varying(values: dict[int, jax.Array]) -> Any:
        return function(jax.tree.unflatten(structure, [values.get(k, leaf) for k, leaf in enumerate(leaves)]))

    return jax.jvp(of_varying, ({k: leaves[k] for k in varying},), (varying,), has_aux=True)
