"""One fit, stage by stage: prepare the rows, pose the dual, and turn the solver's state into a result."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._core import faults, features, gram, loops
from .._core.faults import Fault
from .._core.kernels import BaseKernel, Linear
from .._core.numerics import epsilon
from .._core.screening import screen
from .._core.sparse import SparseRows
from .._core.status import Status
from .._solvers import driver, fallback, newton
from .._solvers.certificate import Certificate, certifies
from .._solvers.problem import Problem
from .plan import Lane, Plan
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


def prepare(X: Any, kernel: BaseKernel, used: jax.Array, plan: Plan, lanes: int) -> Prepared:
    """`used` marks the rows that any of the `lanes` fits on."""
    linear = isinstance(kernel, Linear)
    # Centring saves the digits that inner products far from the origin would lose.
    may_centre = kernel.shift_invariant or (linear and plan.bias)
    original, unit = X if plan.careful else None, None
    X, centre, flaws = screen(X, kernel, used, plan.shards, centre=may_centre and not plan.centred)
    if linear and plan.hard:
        # The hard margin has no scale of its own, and its alpha goes as the inverse square of the rows'.
        _, exponent = jnp.frexp(plan.shards.max(features.column_magnitudes(X)))
        unit = jnp.ldexp(jnp.ones((), X.dtype), -exponent)
        X = X.map(lambda values: values * unit) if isinstance(X, SparseRows) else X * unit
    extra = plan.padded_rows(X.shape[0]) - X.shape[0]
    X = kernel.pad_rows(X, extra)
    if plan.solver == "newton":
        design = newton.Design(X, features.squared_norms(X), plan.shards.highest(features.column_magnitudes(X)))
        return Prepared(kernel, design, None, centre, flaws, unit)
    space = gram.build(X, kernel, plan.shards, plan.tuning, store=plan.stores_gram(X, lanes), original=original)
    flaws[Fault.OVERFLOW] = flaws.get(Fault.OVERFLOW, False) | ~jnp.isfinite(space.diagonal[: used.shape[0]])
    return Prepared(kernel, space, X if linear else None, centre, flaws, unit)


def begin(prepared: Prepared, lane: Lane, plan: Plan) -> tuple[Posed, driver.State]:
    shards, used = plan.shards, lane.weights > 0
    cost = jnp.where(used, jnp.inf if plan.hard else lane.C * lane.weights, 0).astype(lane.y.dtype)
    positive, negative = used & (lane.y > 0), used & (lane.y < 0)
    found = {
        Fault.WEIGHTS: faults.bad_weights(lane.weights),
        Fault.NO_ROWS: ~shards.any(used),
        Fault.LABELS: faults.bad_labels(lane.y, used),
        Fault.ONE_CLASS: plan.bias & ~(shards.any(positive) & shards.any(negative)),
        Fault.COST: (not plan.hard) & (~(lane.C > 0) | jnp.any(used & ~(jnp.isfinite(cost) & (cost > 0)))),
        Fault.TOLERANCE: ~((lane.tol > 0) & jnp.isfinite(lane.tol)),
        Fault.LIMIT: lane.max_steps < 0,
        Fault.KERNEL: prepared.kernel.invalid(),
        Fault.INDEFINITE: plan.hard and prepared.kernel.known_indefinite(),
        Fault.INIT: False if lane.init is None else jnp.any(used & ~jnp.isfinite(lane.init)),
        **{fault: jnp.any(used & flawed) for fault, flawed in prepared.flaws.items()},
    }
    fault = shards.highest(faults.first(found))

    def column(members: jax.Array, values: jax.Array) -> jax.Array:
        return loops.pad_rows(jnp.where(members, values, 0), plan.padded_rows(used.shape[0]))

    problem = Problem(
        linear=column(used, lane.y),
        lower=column(negative, -cost),
        upper=column(positive, cost),
        excess=column(used, jnp.zeros_like(cost) if lane.excess is None else lane.excess * lane.y),
        tol=lane.tol,
        max_steps=lane.max_steps,
        balanced=plan.bias,
        conic=plan.hard,
        aim=plan.aim(prepared.kernel),
        shards=shards,
        tuning=plan.tuning,
        memory=plan.memory,
    )
    init = None if lane.init is None else column(used, lane.init * lane.y)
    return Posed(problem, fault), driver.start(plan.method, prepared.space, problem, init, fault > 0)


def advance(prepared: Prepared, posed: Posed, state: driver.State, plan: Plan, until: Any) -> driver.State:
    return driver.advance(plan.method, prepared.space, posed.problem, state, until)


class Outcome(NamedTuple):
    fit: SVMResult
    # The model's score on each training row that any lane uses.
    scores: jax.Array
    fault: jax.Array


def _judged(prepared: Prepared, problem: Problem, state: driver.State, w: Any) -> tuple[Certificate, jax.Array]:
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
    if problem.conic:
        return certificate, status
    uncertified = (status == int(Status.MAX_STEPS)) | (status == int(Status.STALLED))
    return fallback.best_multiple(problem, state.point.scores, errors, certificate, uncertified), status


def finish(prepared: Prepared, posed: Posed, state: driver.State, plan: Plan) -> Outcome:
    problem, shards, iterate, w = posed.problem, plan.shards, state.point.coef, None
    if isinstance(prepared.kernel, Linear):
        newtons = plan.solver == "newton"
        w = state.point.work.w if newtons else shards.combine(features.exact_combine(prepared.X, iterate))
    certificate, status = _judged(prepared, problem, state, w)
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
        side_mass = [shards.sum(jnp.where(members, jnp.abs(coef), 0)) for members in (side, ~side)]
        coef = jnp.where(overlap & (coef != 0), coef / jnp.where(side, side_mass[0], side_mass[1]), coef)
        w, b, gap, scores = faults.spoil((w, b, gap, scores), overlap)
        margin, primal, dual = (
            jnp.where(overlap, 0, margin),
            *(jnp.where(overlap, jnp.inf, x) for x in (primal, dual)),
        )

    invalid = status == int(Status.INVALID_INPUT)
    per_row = {"alpha": jnp.abs(coef), "coef": coef, "support": coef != 0, "free": problem.free(coef)}
    per_row["iterate"] = jnp.abs(coef if plan.hard else iterate)
    summary: dict[str, Any] = {
        "n_rows": shards.sum(problem.used),
        "b": b,
        "w": w,
        "margin": margin,
        "primal": primal,
        "dual": dual,
        "gap": gap,
        "violation": jnp.maximum(certificate.violation, 0),
        "steps": state.steps,
    }
    indefinite = (
        plan.hard & ~shards.any(problem.used & ~jnp.isfinite(state.point.scores)) & (prepared.kernel.definite() is None)
    )
    cause = jnp.where(indefinite, jnp.int32(Fault.INDEFINITE), jnp.int32(Fault.OVERFLOW))
    fault = jnp.where(invalid & (posed.fault == 0), cause, posed.fault)
    summary, status, fault = shards.agreed((faults.spoil(summary, invalid), status, fault))
    rows = prepared.flaws[Fault.FEATURES].shape[0]
    per_row, scores = jax.tree.map(lambda values: values[:rows], faults.spoil((per_row, scores), invalid))
    fit = SVMResult(**per_row, **summary, status=status, kernel=prepared.kernel, solver=plan.solver, bias=plan.bias)
    return Outcome(fit, scores, fault)


def solve(prepared: Prepared, lane: Lane, plan: Plan) -> Outcome:
    posed, state = begin(prepared, lane, plan)
    outcome = finish(prepared, posed, advance(prepared, posed, state, plan, lane.max_steps), plan)
    # The caller puts the kernel back: mapping over lanes would copy its parameters into each.
    return outcome._replace(fit=dataclasses.replace(outcome.fit, kernel=Linear()))
