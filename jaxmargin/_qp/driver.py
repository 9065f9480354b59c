"""The loop around every method: start, take steps within a budget, certify. Where a budget ends changes no bit."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend import fusing, loops
from .._checks.status import Status
from .certificate import Certificate, certifies, certify
from .method import Point
from .problem import Problem

RUNNING = -1
# Audits that may find the violation lost in rounding error, yet no certificate, before the solve stalls.
_PATIENCE = 3


class State(NamedTuple):
    point: Point
    # After the last step, to show progress.
    violation: jax.Array
    certificate: Certificate
    # At the last audit, the rounding error of the scores that it looked at closely.
    errors: jax.Array
    status: jax.Array
    steps: jax.Array
    # The violation at which to ask for a certificate, and the step at which to ask anyway.
    target: jax.Array
    next_audit: jax.Array
    arrived: jax.Array
    due: jax.Array
    strikes: jax.Array


def start(space: Any, problem: Problem, init: jax.Array | None, invalid: jax.Array) -> State:
    state = State(
        point=problem.plan.method.start(space, problem, None if init is None else problem.feasible(init)),
        violation=jnp.full((), jnp.inf, problem.linear.dtype),
        certificate=Certificate.blank(problem),
        errors=jnp.zeros_like(problem.linear),
        status=jnp.where(invalid, jnp.int32(Status.INVALID_INPUT), jnp.int32(RUNNING)),
        steps=jnp.int32(0),
        target=problem.aim * problem.tol,
        next_audit=_next_audit(problem, jnp.int32(0)),
        arrived=jnp.bool(False),
        due=problem.max_steps == 0,
        strikes=jnp.int32(0),
    )
    status, target, due = fusing.once((state.status, state.target, state.due))
    return state._replace(status=status, target=target, due=due)


def _must_audit(state: State) -> jax.Array:
    return (state.status == RUNNING) & state.due


def take_steps(space: Any, problem: Problem, state: State, until: Any) -> State:
    """Go on until an audit is due, or the solve has taken `until` steps in all."""

    def may_step(state: State) -> jax.Array:
        return (state.status == RUNNING) & ~state.due & (state.steps < until)

    def step(state: State) -> State:
        method = problem.plan.method
        # A lane that only rides along with others can then skip its own part of the work.
        target = jnp.where(may_step(state), state.target, jnp.inf) if problem.plan.together else state.target
        point, violation, arrived = method.step(space, problem, state.point, target)
        steps = state.steps + 1
        due = arrived | (steps >= jnp.minimum(state.next_audit, problem.max_steps))
        return _with_scalars_at_once(
            state._replace(point=point, violation=violation, steps=steps, arrived=arrived, due=due), state
        )

    return loops.while_loop(may_step, step, state)


def audit_if_due(space: Any, problem: Problem, state: State) -> State:
    # A loop, not a cond: under vmap a cond would audit at every step, and copy the Gram matrix per lane.
    return loops.while_loop(_must_audit, lambda state: _audit(space, problem, state), state)


def solve(space: Any, problem: Problem, state: State) -> State:
    def leg(state: State) -> State:
        return audit_if_due(space, problem, take_steps(space, problem, state, problem.max_steps))

    return loops.while_loop(lambda state: state.status == RUNNING, leg, state)


def _next_audit(problem: Problem, steps: jax.Array) -> jax.Array:
    if problem.hard:
        return steps + steps // 16 + problem.plan.method.AUDIT_PERIOD
    return 2 * steps + 32 * problem.plan.method.AUDIT_PERIOD


def _audit(space: Any, problem: Problem, state: State) -> State:
    point, audit = problem.plan.method.audit(space, problem, state.point)
    largest = problem.shards.max(jnp.where(problem.used, jnp.abs(space.diagonal), 0))
    coef, moved = problem.at_vertex(point.coef, jnp.where(audit.definite, largest, jnp.maximum(largest, 1)))
    point, audit = point._replace(coef=coef), audit._replace(errors=audit.errors + moved)
    certificate = fusing.once(certify(problem, point, audit))
    violation, error, tol = certificate.violation, certificate.error, problem.tol
    stationary, closed = certifies(problem, certificate)
    converged = stationary & audit.consistent & (closed | ~audit.definite)
    broken = problem.shards.any(problem.used & ~jnp.isfinite(point.scores)) | ~jnp.isfinite(audit.dual_norm)

    # Past tol, no certificate can follow, and only the model itself gains from going on.
    floor = error / jnp.where(error > tol, 3, 8).astype(error.dtype)
    wanted = jnp.where(stationary & audit.consistent, violation / 4, problem.aim * (tol - error))
    if problem.hard:
        # The method measures its violation before the rescaling to canonical form, which can double it.
        wanted = jnp.where(state.arrived & audit.consistent, jnp.minimum(wanted, state.target / 2), wanted)
    target = jnp.maximum(wanted, floor)
    lost_in_rounding = violation <= jnp.where(error > tol, error, floor)
    # Arriving again would change nothing, unless the target comes down.
    strikes = state.strikes + (lost_in_rounding | (state.arrived & (target >= 0.9 * state.target))).astype(jnp.int32)
    endings = {
        Status.INVALID_INPUT: broken | (problem.hard & ~audit.definite),
        Status.CONVERGED: converged,
        Status.NOT_SEPARABLE: audit.unbounded | problem.is_void(violation, error),
        Status.STALLED: (strikes >= _PATIENCE)
        | (state.arrived & lost_in_rounding & (error > tol) & (not problem.hard)),
        # A method that can hand over says that it has arrived once it sees that its steps will not be enough.
        Status.MAX_STEPS: (state.steps >= problem.max_steps)
        | (problem.plan.hands_over & state.arrived & (violation > tol)),
    }
    status = jnp.int32(RUNNING)
    for ending, reached in reversed(endings.items()):
        status = jnp.where(reached, jnp.int32(ending), status)
    audited = state._replace(
        point=point,
        certificate=certificate,
        errors=jnp.where(audit.checked, audit.errors, 0),
        status=status,
        target=target,
        next_audit=_next_audit(problem, state.steps),
        due=jnp.bool(False),
        strikes=strikes,
    )
    return _with_scalars_at_once(audited, state)


def _with_scalars_at_once(state: State, before: State) -> State:
    leaves, structure = jax.tree.flatten(state)
    pairs = enumerate(zip(leaves, jax.tree.leaves(before), strict=True))
    changed = fusing.once({k: new for k, (new, old) in pairs if new is not old and new.ndim == 0})
    return jax.tree.unflatten(structure, [changed.get(k, leaf) for k, leaf in enumerate(leaves)])
