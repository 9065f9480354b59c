"""The last stage of a fit: from the solver's state to a result."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend import fusing, indexing
from .._backend.numerics import epsilon
from .._checks import faults
from .._checks.faults import Fault
from .._checks.status import Status, is_uncertified
from .._matrices.kernels import LINEAR
from .._qp import driver, fallback
from .._qp.certificate import Certificate, certifies
from .._qp.derivative import Solved
from .._qp.method import FitPlan
from .plan import FitLane
from .result import SVMResult
from .stages import Posed, Prepared, begin


class Outcome(NamedTuple):
    fit: SVMResult
    # The model's score on each training row that any lane uses.
    scores: jax.Array
    fault: jax.Array
    # In the program's own variables, which the derivative needs. With totals, the model is those over `unit`.
    solved: Solved
    unit: Any = None


def _judged(prepared: Prepared, posed: Posed, state: driver.State, w: Any, repair: bool) -> tuple[Certificate, Any]:
    """The certificate and the status of the model that the caller gets, which is about the origin again."""
    problem, certificate, status, errors = posed.problem, state.certificate, state.status, state.errors
    far = [] if posed.shift is None else [jnp.abs(posed.shift)]
    if w is not None and prepared.centre is not None:
        far.append(
            jnp.sum(jnp.abs(w * (prepared.centre if prepared.unit is None else prepared.centre * prepared.unit)))
        )
    if far:
        # One rounding for b, and one for the caller's own w·x + b.
        lost = 2 * epsilon(errors) * sum(far)
        scale = certificate.scale if certificate.unit is None else certificate.scale / certificate.unit
        certificate = certificate._replace(error=certificate.error + 2 * scale * lost)
        errors += lost
        spoiled = (status == int(Status.CONVERGED)) & ~jnp.logical_and(*certifies(problem, certificate))
        status = jnp.where(spoiled, jnp.int32(Status.STALLED), status)
    if not (repair and is_repairable(problem.plan)):
        return certificate, status
    return fallback.best_multiple(problem, state.point.scores, errors, certificate, is_uncertified(status)), status


def is_repairable(plan: FitPlan) -> bool:
    """Whether there is a constant model that an uncertified fit could be worse than."""
    return not plan.hard and plan.formulation.balanced


def _cause(prepared: Prepared, posed: Posed, state: driver.State) -> jax.Array:
    """Of a fit that became invalid on the way."""
    problem, unsure = posed.problem, prepared.kernel.definite() is None
    overflowed = problem.shards.any(problem.used & ~jnp.isfinite(state.point.scores))
    indefinite: Any = problem.hard & ~overflowed & unsure
    if problem.ridge is not None:
        # Nothing bounds its variables, so an indefinite kernel lets them run away.
        indefinite = unsure or prepared.kernel.known_indefinite()
    return jnp.where(indefinite, jnp.int32(Fault.INDEFINITE), jnp.int32(Fault.OVERFLOW))


def finish(prepared: Prepared, posed: Posed, state: driver.State, repair: bool = True) -> Outcome:
    """Without `repair`, an uncertified fit is left at its last point."""
    problem, plan, iterate = posed.problem, posed.problem.plan, state.point.coef
    shards, formulation, w = plan.shards, plan.formulation, None
    if prepared.kernel.explicit:
        w = plan.method.weight_vector(prepared.X, problem, state.point)
    certificate, status = _judged(prepared, posed, state, w, repair)
    coef, w, scores = jax.tree.map(lambda part: certificate.scale * part, (iterate, w, state.point.scores))
    b, scores, half_width = certificate.offset, scores + certificate.offset, posed.epsilon
    margin, primal, dual, gap = certificate.margin, certificate.primal, certificate.dual, certificate.gap
    if (unit := prepared.unit) is not None:
        w, margin, primal, dual = w * unit, margin / unit, primal * unit * unit, dual * unit * unit
        coef = jnp.where(status == int(Status.NOT_SEPARABLE), coef, coef * unit * unit)
        out_of_range = shards.any(~jnp.isfinite(coef)) & (status != driver.RUNNING)
        status = jnp.where(out_of_range, jnp.int32(Status.INVALID_INPUT), status)
    if w is not None and prepared.centre is not None:
        b -= jnp.sum(w * prepared.centre)

    solved = Solved(coef, scores, problem.free(coef))
    if problem.totals:
        solved = solved._replace(scores=scores + problem.signs * certificate.spread)
        half_width = None if half_width is None else jnp.maximum(certificate.spread, 0)
        coef, w, b, scores = jax.tree.map(lambda part: part / certificate.unit, (coef, w, b, scores))
        margin *= certificate.unit
    if posed.shift is not None:
        b, scores = b + posed.shift, scores + posed.shift
    if plan.hard or problem.rescaled:
        overlap = status == int(Status.NOT_SEPARABLE)
        side = (coef > 0) | (not plan.bias)
        along = problem.linear if plan.hard else problem.signs
        side_mass = [problem.dot(jnp.where(members, coef, 0), along) for members in (side, ~side)]
        coef = jnp.where(overlap & (coef != 0), coef / jnp.where(side, side_mass[0], side_mass[1]), coef)
        w, b, gap, scores = faults.spoil((w, b, gap, scores), overlap)
        margin = jnp.where(overlap, 0, margin)
        primal, dual = (jnp.where(overlap & plan.hard, jnp.inf, objective) for objective in (primal, dual))

    coef, iterate = plan.of_rows(coef), plan.of_rows(coef if plan.hard else iterate)
    # With many classes, a row is on the margin if the variable of its own class is free.
    free = solved.free if plan.per_row == 1 else solved.free & (problem.linear != 0)
    per_row = {"alpha": jnp.abs(coef), "coef": coef, "iterate": iterate if formulation.regression else jnp.abs(iterate)}
    per_row |= jax.tree.map(indexing.nonzero_lines, {"support": coef, "free": plan.of_rows(free)})
    summary: dict[str, Any] = {
        "n_rows": shards.sum(indexing.nonzero_lines(plan.of_rows(problem.used))),
        "b": b,
        "w": None if w is None else w.T,
        "margin": margin,
        "primal": primal,
        "dual": dual,
        "gap": gap,
        "violation": jnp.maximum(certificate.violation, 0),
        "steps": state.steps,
        "epsilon": half_width,
    }
    invalid = status == int(Status.INVALID_INPUT)
    fault = jnp.where(invalid & (posed.fault == 0), _cause(prepared, posed, state), posed.fault)
    summary, status, fault = shards.agreed((faults.spoil(summary, invalid), status, fault))
    rows = prepared.flaws[Fault.OVERFLOW].shape[0]
    columns = jax.tree.map(lambda values: values[:rows], (per_row, problem.by_row(scores[:: plan.copies])))
    solved = jax.tree.map(lambda values: values[: rows * plan.per_row * plan.copies], solved)
    ((per_row, scores), solved), summary, status, fault = fusing.once(
        (faults.spoil((columns, solved), invalid), summary, status, fault)
    )
    names = {"solver": plan.solver, "bias": plan.bias, "problem": formulation.name}
    fit = SVMResult(**per_row, **summary, status=status, kernel=prepared.kernel, **names)
    return Outcome(fit, scores, fault, solved, certificate.unit)


def solve(prepared: Prepared, lane: FitLane, plan: FitPlan) -> Outcome:
    """All the stages after `prepare`."""
    posed, state = begin(prepared, lane, plan)
    outcome = finish(prepared, posed, driver.solve(prepared.space, posed.problem, state), repair=not plan.hands_over)
    # The caller puts the kernel back: mapping over lanes would copy its parameters into each.
    return outcome._replace(fit=dataclasses.replace(outcome.fit, kernel=LINEAR))
