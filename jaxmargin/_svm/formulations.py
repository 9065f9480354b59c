"""Each kind of SVM, as the program that it poses. What they compute from C and the weights can be differentiated."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from .._backend.numerics import tiny
from .._checks.faults import Fault, wrong_classes, wrong_labels
from .._qp.method import FitPlan
from .._qp.problem import Problem
from .._qp.row_sums import RowSums


def costs(lane: Any, plan: FitPlan) -> jax.Array:
    return jnp.where(lane.weights > 0, jnp.inf if plan.hard else lane.C * lane.weights, 0).astype(lane.weights.dtype)


@dataclasses.dataclass(frozen=True)
class Hinge:
    per_row: ClassVar[int] = 1
    # Whether its program has a ridge.
    smooth: ClassVar[bool] = False

    def flaws(self, y: jax.Array) -> dict[Fault, jax.Array]:
        return {Fault.LABELS: wrong_labels(y)}

    def pose(self, lane: Any, plan: FitPlan, aim: Any) -> Problem:
        cost, y = costs(lane, plan), jnp.where(lane.weights > 0, lane.y, 0)
        excess = jnp.zeros_like(cost) if lane.excess is None else lane.excess * y
        return Problem(
            y, jnp.where(y < 0, -cost, 0), jnp.where(y > 0, cost, 0), excess, lane.tol, lane.max_steps, aim, plan
        )


@dataclasses.dataclass(frozen=True)
class SquaredHinge(Hinge):
    smooth: ClassVar[bool] = True

    def pose(self, lane: Any, plan: FitPlan, aim: Any) -> Problem:
        hinge, cost = super().pose(lane._replace(excess=None), plan, aim), costs(lane, plan)
        # Beside the others so small a cost changes no digit of a model, and a smaller one would overflow the ridge.
        fixed = lax.stop_gradient(cost)
        fixed = jnp.maximum(
            fixed, jnp.maximum(tiny(cost) ** 0.45 * jnp.minimum(plan.shards.max(fixed), 1), 4 * tiny(cost))
        )
        # In this form the slope of 1 / 2cost never takes the square of a cost.
        ridge = jnp.where(cost > 0, 0.5 / fixed / jnp.where(cost == fixed, cost / fixed, 1), 0)
        lower, upper = (jnp.where(hinge.linear * sign > 0, sign * jnp.inf, jnp.zeros_like(cost)) for sign in (-1, 1))
        return dataclasses.replace(hinge, lower=lower, upper=upper, ridge=ridge)


@dataclasses.dataclass(frozen=True)
class CrammerSinger:
    per_row: int
    smooth: ClassVar[bool] = False

    def flaws(self, y: jax.Array) -> dict[Fault, jax.Array]:
        return {Fault.CLASS_LABELS: wrong_classes(y, self.per_row)}

    def pose(self, lane: Any, plan: FitPlan, aim: Any) -> Problem:
        cost, used = costs(lane, plan)[:, None], (lane.weights > 0)[:, None]
        own = used & (lane.y[:, None] == jnp.arange(self.per_row, dtype=lane.y.dtype)[None, :])
        upper, linear = jnp.where(own, cost, 0).ravel(), own.astype(cost.dtype).ravel()
        lower = jnp.where(used & ~own, -jnp.inf, 0).astype(cost.dtype).ravel()
        excess = jnp.zeros_like(linear) if lane.excess is None else linear * jnp.repeat(lane.excess, self.per_row)
        return RowSums(linear, lower, upper, excess, lane.tol, lane.max_steps, aim, plan)


HINGE = Hinge()
LOSSES = {"hinge": HINGE, "squared_hinge": SquaredHinge()}


def of_loss(loss: Any) -> Hinge:
    if not (isinstance(loss, str) and loss in LOSSES):
        raise ValueError(f"loss must be {' or '.join(map(repr, LOSSES))}, not {loss!r}.")
    return LOSSES[loss]
