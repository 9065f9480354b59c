"""One fit, stage by stage: prepare the rows, pose the dual, and turn the solver's state into a result."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend import fusing, indexing
from .._backend.numerics import epsilon
from .._checks import faults
from .._checks.faults import Fault
from .._checks.status import Status
from .._matrices.kernels import LINEAR, BaseKernel
from .._matrices.rows import Rows
from .._qp import driver, fallback
from .._qp.certificate import Certificate, certifies
from .._qp.method import FitPlan
from .._qp.problem import Problem
from .formulations import costs
from .plan import FitLane
from .result import SVMResult


class Prepared(NamedTuple):
    """All that fits on the same rows and kernel share."""

    kernel: BaseKernel
    space: Any
    # The screened rows, kept only where w must be rebuilt from them.
    X: Any
    centre: jax.Array | None
    flaws: dict[Fault, jax.Array]
    # The factor by which the rows were scaled, if they were.
    unit: jax.Array | None


class Posed(NamedTuple):
    problem: Problem
    fault: jax.Array


def prepare(
    X: Rows,
    kernel: BaseKernel,
    used: jax.Array,
    plan: FitPlan,
    lanes: int,
    screened: bool = False,
    careful: bool = True,
) -> Prepared:
    """`used` marks the rows that any of the `lanes` fits on.

    The caller may have `screened` and centred the rows, or found none so long that kernel values must be `careful`.
    """
    original, unit = X if careful else None, None
    centre, flaws = None, dict[Fault, jax.Array]()
    if not screened:
        X, centre, flaws = kernel.screen(X, used, plan.shards, centre=kernel.may_centre(plan.bias))
    if kernel.explicit and plan.hard:
        # The hard margin has no scale of its own, and its alpha goes as the inverse square of the rows'.
        unit = jnp.ldexp(jnp.ones((), X.dtype), -jnp.frexp(plan.shards.max(X.column_magnitudes()))[1])
        X = X.map(lambda values: values * unit)
    X = kernel.pad_rows(X, plan.padded_rows(X.shape[0]) - X.shape[0])
    space = plan.method.space(X, kernel, used, plan, lanes, original)
    diagonal = space.diagonal[:: plan.per_row]
    sizes = diagonal + X.squared_norms() if screened else diagonal
    flaws[Fault.OVERFLOW] = flaws.get(Fault.OVERFLOW, False) | ~jnp.isfinite(sizes[: used.shape[0]])
    return Prepared(kernel, space, X if kernel.explicit and plan.method.ON_GRAM else None, centre, flaws, unit)


def begin(prepared: Prepared, lane: FitLane, plan: FitPlan) -> tuple[Posed, driver.State]:
    shards, used = plan.shards, lane.weights > 0
    cost = costs(lane, plan)
    positive, negative = used & (lane.y > 0), used & (lane.y < 0)
    guess = None if lane.start is None else lane.start.guess()
    by_row = {
        Fault.WEIGHTS: faults.wrong_weights(lane.weights),
        Fault.COST: used & (not plan.hard) & ~(jnp.isfinite(cost) & (cost > 0)),
        **({} if guess is None else {Fault.INIT: used & indexing.nonzero_lines(~jnp.isfinite(guess))}),
        **{fault: used & flawed for fault, flawed in (prepared.flaws | plan.formulation.flaws(lane.y)).items()},
    }
    any_used, any_positive, any_negative, *anywhere = shards.maxima(used, positive, negative, *by_row.values())
    found: dict[Fault, Any] = dict(zip(by_row, anywhere, strict=True))
    found[Fault.COST] |= (not plan.hard) & ~(lane.C > 0)
    found |= {
        Fault.NO_ROWS: ~any_used,
        Fault.ONE_CLASS: plan.bias & ~(any_positive & any_negative),
        Fault.TOLERANCE: ~((lane.tol > 0) & jnp.isfinite(lane.tol)),
        Fault.LIMIT: lane.max_steps < 0,
        Fault.KERNEL: prepared.kernel.invalid(),
        Fault.INDEFINITE: plan.hard and prepared.kernel.known_indefinite(),
    }
    fault = faults.first(found)

    def padded(values: jax.Array) -> jax.Array:
        return indexing.pad_rows(values, plan.padded_rows(len(used)) * plan.per_row) if values.ndim else values

    problem = plan.formulation.pose(
        lane, plan, jnp.asarray(plan.method.aim(prepared.kernel, plan, lane.tol), cost.dtype)
    )
    init = None if guess is None else padded(jnp.where(problem.used, guess.ravel() * problem.signs, 0))
    problem = fusing.once(jax.tree.map(padded, problem).aimed(prepared.space.diagonal))
    return Posed(problem, fault), driver.start(prepared.space, problem, init, fault > 0)


class Outcome(NamedTuple):
    fit: SVMResult
    # The model's score on each training row that any lane uses.
    scores: jax.Array
    fault: jax.Array
    # For each variable, where the fit has it for each row.
    free: jax.Array


def _judged(
    prepared: Prepared, problem: Problem, state: driver.State, w: Any, repair: bool
) -> tuple[Certificate, jax.Array]:
    """The certificate and the status of the model that the caller gets, which is about the origin again."""
    certificate, status, errors = state.certificate, state.status, state.errors
    if w is not None and prepared.centre is not None:
        centre = prepared.centre if prepared.unit is None else prepared.centre * prepared.unit
        # One rounding for b, and one for the caller's own w·x + b.
        lost = 2 * epsilon(w) * jnp.sum(jnp.abs(w * centre))
        certificate = certificate._replace(error=certificate.error + 2 * certificate.scale * lost)
        errors += lost
        spoiled = (status == int(Status.CONVERGED)) & ~jnp.logical_and(*certifies(problem, certificate))
        status = jnp.where(spoiled, jnp.int32(Status.STALLED), status)
    if problem.hard or not repair:
        return certificate, status
    uncertified = (status == int(Status.MAX_STEPS)) | (status == int(Status.STALLED))
    return fallback.best_multiple(problem, state.point.scores, errors, certificate, uncertified), status


def finish(prepared: Prepared, posed: Posed, state: driver.State, repair: bool = True) -> Outcome:
    """Without `repair`, an uncertified fit is left at its last point."""
    problem, plan, iterate = posed.problem, posed.problem.plan, state.point.coef
    shards, w = plan.shards, None
    if prepared.kernel.explicit:
        w = plan.method.weight_vector(prepared.X, problem, state.point)
    certificate, status = _judged(prepared, problem, state, w, repair)
    coef, w, scores = jax.tree.map(lambda part: certificate.scale * part, (iterate, w, state.point.scores))
    b, scores = certificate.offset, scores + certificate.offset
    margin, primal, dual, gap = certificate.margin, certificate.primal, certificate.dual, certificate.gap
    if (unit := prepared.unit) is not None:
        w, margin, primal, dual = w * unit, margin / unit, primal * unit * unit, dual * unit * unit
        coef = jnp.where(status == int(Status.NOT_SEPARABLE), coef, coef * unit * unit)
        out_of_range = shards.any(~jnp.isfinite(coef)) & (status != driver.RUNNING)
        status = jnp.where(out_of_range, jnp.int32(Status.INVALID_INPUT), status)
    if w is not None and prepared.centre is not None:
        b -= jnp.sum(w * prepared.centre)

    if plan.hard:
        overlap = status == int(Status.NOT_SEPARABLE)
        side = (coef > 0) | (not plan.bias)
        side_mass = [problem.dot(jnp.where(members, coef, 0), problem.linear) for members in (side, ~side)]
        coef = jnp.where(overlap & (coef != 0), coef / jnp.where(side, side_mass[0], side_mass[1]), coef)
        w, b, gap, scores = faults.spoil((w, b, gap, scores), overlap)
        margin, primal, dual = (
            jnp.where(overlap, 0, margin),
            *(jnp.where(overlap, jnp.inf, x) for x in (primal, dual)),
        )

    invalid = status == int(Status.INVALID_INPUT)
    per_row = {"alpha": jnp.abs(coef), "coef": coef, "iterate": jnp.abs(coef if plan.hard else iterate)}
    per_row, scores, free = jax.tree.map(problem.by_row, (per_row, scores, problem.free(coef)))
    # With many classes, a row is on the margin if the variable of its own class is free.
    marks = {"support": per_row["coef"], "free": free & problem.by_row(problem.linear != 0)}
    per_row |= jax.tree.map(indexing.nonzero_lines, marks)
    summary: dict[str, Any] = {
        "n_rows": shards.sum(indexing.nonzero_lines(problem.by_row(problem.used))),
        "b": b,
        "w": None if w is None else w.T,
        "margin": margin,
        "primal": primal,
        "dual": dual,
        "gap": gap,
        "violation": jnp.maximum(certificate.violation, 0),
        "steps": state.steps,
    }
    indefinite: Any = (
        plan.hard & ~shards.any(problem.used & ~jnp.isfinite(state.point.scores)) & (prepared.kernel.definite() is None)
    )
    if plan.formulation.smooth:
        # Nothing bounds its variables, so an indefinite kernel lets them run away.
        indefinite = prepared.kernel.definite() is None or prepared.kernel.known_indefinite()
    cause = jnp.where(indefinite, jnp.int32(Fault.INDEFINITE), jnp.int32(Fault.OVERFLOW))
    fault = jnp.where(invalid & (posed.fault == 0), cause, posed.fault)
    summary, status, fault = shards.agreed((faults.spoil(summary, invalid), status, fault))
    rows = prepared.flaws[Fault.OVERFLOW].shape[0]
    columns = jax.tree.map(lambda values: values[:rows], faults.spoil((per_row, scores, free), invalid))
    (per_row, scores, free), summary, status, fault = fusing.once((columns, summary, status, fault))
    fit = SVMResult(**per_row, **summary, status=status, kernel=prepared.kernel, solver=plan.solver, bias=plan.bias)
    return Outcome(fit, scores, fault, free.ravel())


def solve(prepared: Prepared, lane: FitLane, plan: FitPlan) -> Outcome:
    posed, state = begin(prepared, lane, plan)
    outcome = finish(prepared, posed, driver.solve(prepared.space, posed.problem, state), repair=not plan.hands_over)
    # The caller puts the kernel back: mapping over lanes would copy its parameters into each.
    return outcome._replace(fit=dataclasses.replace(outcome.fit, kernel=LINEAR))
