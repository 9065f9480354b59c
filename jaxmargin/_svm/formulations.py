"""Each kind of SVM, as the program that it poses. What they compute from their numbers can be differentiated."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from .._backend.numerics import epsilon, tiny
from .._checks.faults import Fault, wrong_classes, wrong_labels, wrong_weights
from .._matrices.rows import centre_of
from .._qp.method import FitPlan
from .._qp.problem import Problem
from .._qp.row_sums import RowSums
from .._qp.totals import WithTotals


def costs(lane: Any, plan: FitPlan) -> jax.Array:
    return jnp.where(lane.weights > 0, jnp.inf if plan.hard else lane.C * lane.weights, 0).astype(lane.weights.dtype)


def _on_sides(signs: jax.Array, lane: Any, plan: FitPlan, aim: Any, linear: jax.Array) -> dict[str, Any]:
    """The fields of a program whose variables lie between zero and their row's cost, on the side that `signs` gives."""
    cost = jnp.repeat(costs(lane, plan), plan.copies)
    box = {"lower": jnp.where(signs < 0, -cost, 0), "upper": jnp.where(signs > 0, cost, 0)}
    excess = jnp.zeros_like(cost) if lane.excess is None else jnp.repeat(lane.excess, plan.copies) * signs
    return box | {
        "linear": linear,
        "excess": excess,
        "tol": lane.tol,
        "max_steps": lane.max_steps,
        "aim": aim,
        "plan": plan,
    }


@dataclasses.dataclass(frozen=True)
class Formulation:
    # What a result calls it.
    name: ClassVar[str] = "svm"
    # The variables of a row that share its kernel values, and add up to its coef.
    copies: ClassVar[int] = 1
    # Whether its program has a ridge, and how many groups with a total.
    smooth: ClassVar[bool] = False
    totals: ClassVar[int] = 0
    # Whether its totals cancel, so that a constant is among its models.
    balanced: ClassVar[bool] = True
    # Whether y holds real targets. Then `iterate` keeps the sign of coef, since no label gives it.
    regression: ClassVar[bool] = False
    # Whether, with a bias, it needs both of the labels ±1.
    two_sided: ClassVar[bool] = False

    @property
    def per_row(self) -> int:
        """The scores that its model gives a row, each with variables of its own."""
        return 1

    def flaws(self, y: jax.Array) -> dict[Fault, jax.Array]:
        """For each row."""
        return {}

    def faults(self, lane: Any, plan: FitPlan) -> dict[Fault, jax.Array]:
        """Of the lane's `setting`."""
        return {Fault.NU: ~((lane.setting > 0) & (lane.setting <= 1))} if self.totals else {}

    def pose(self, lane: Any, plan: FitPlan, aim: Any) -> Problem:
        raise NotImplementedError

    def shift(self, lane: Any, plan: FitPlan) -> Any:
        """What `pose` took from the targets, and b must get back."""
        return None

    def variables(self, iterate: jax.Array, problem: Problem) -> jax.Array:
        """From an earlier fit's. They may lie outside the box."""
        return iterate.ravel() * problem.signs


@dataclasses.dataclass(frozen=True)
class Hinge(Formulation):
    two_sided: ClassVar[bool] = True

    def flaws(self, y: jax.Array) -> dict[Fault, jax.Array]:
        return {Fault.LABELS: wrong_labels(y)}

    def pose(self, lane: Any, plan: FitPlan, aim: Any) -> Problem:
        y = jnp.where(lane.weights > 0, lane.y, 0)
        return Problem(**_on_sides(y, lane, plan, aim, y))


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
class CrammerSinger(Formulation):
    classes: int
    name: ClassVar[str] = "multiclass_svm"

    @property
    def per_row(self) -> int:
        return self.classes

    def flaws(self, y: jax.Array) -> dict[Fault, jax.Array]:
        return {Fault.CLASS_LABELS: wrong_classes(y, self.classes)}

    def pose(self, lane: Any, plan: FitPlan, aim: Any) -> Problem:
        cost, used = costs(lane, plan)[:, None], (lane.weights > 0)[:, None]
        own = used & (lane.y[:, None] == jnp.arange(self.classes, dtype=lane.y.dtype)[None, :])
        upper, linear = jnp.where(own, cost, 0).ravel(), own.astype(cost.dtype).ravel()
        lower = jnp.where(used & ~own, -jnp.inf, 0).astype(cost.dtype).ravel()
        excess = jnp.zeros_like(linear) if lane.excess is None else linear * jnp.repeat(lane.excess, self.classes)
        return RowSums(linear, lower, upper, excess, lane.tol, lane.max_steps, aim, plan)


@dataclasses.dataclass(frozen=True)
class NuHinge(Hinge):
    """Its `setting` is ν."""

    name: ClassVar[str] = "nu_svm"
    totals: ClassVar[int] = 2

    @staticmethod
    def largest_nu(one: Any, other: Any) -> Any:
        """For two classes of these weights."""
        return 2 * one.clip(max=other) / (one + other)

    def faults(self, lane: Any, plan: FitPlan) -> dict[Fault, jax.Array]:
        sides = plan.shards.sums(*(jnp.where(lane.y == side, costs(lane, plan), 0) for side in (1, -1)))
        too_large = lane.setting > self.largest_nu(*sides) * (1 + 4 * epsilon(lane.y))
        return super().faults(lane, plan) | {Fault.NU_TOO_LARGE: too_large}

    def pose(self, lane: Any, plan: FitPlan, aim: Any) -> Problem:
        y, half = jnp.where(lane.weights > 0, lane.y, 0), lane.setting * plan.shards.sum(costs(lane, plan)) / 2
        return WithTotals(**_on_sides(y, lane, plan, aim, jnp.zeros_like(y)), totals=(half, -half), rescaled=True)

    def variables(self, iterate: jax.Array, problem: Problem) -> jax.Array:
        # Unlike its `iterate`, a fit's `alpha` has been rescaled.
        factor = problem.shards.max(jnp.where(problem.used, iterate / (problem.upper - problem.lower), 0))
        return super().variables(iterate, problem) / jnp.maximum(factor, 1)


@dataclasses.dataclass(frozen=True)
class OneClass(Formulation):
    """Its `setting` is ν, and y is not read."""

    name: ClassVar[str] = "one_class_svm"
    totals: ClassVar[int] = 1
    balanced: ClassVar[bool] = False

    def pose(self, lane: Any, plan: FitPlan, aim: Any) -> Problem:
        cost = costs(lane, plan)
        # With the origin among the rows the optimum is zero. Then one row's error of tol is the measure of a gap.
        least = None if lane.tol is None else lane.tol * plan.shards.max(cost)
        fields = _on_sides(jnp.sign(cost), lane, plan, aim, jnp.zeros_like(cost))
        return WithTotals(**fields, totals=(lane.setting * plan.shards.sum(cost),), least_objective=least)


@dataclasses.dataclass(frozen=True)
class Tube(Formulation):
    """Its `setting` is ε. A row has a variable for lying above the tube, and one for lying below."""

    name: ClassVar[str] = "svr"
    copies: ClassVar[int] = 2
    regression: ClassVar[bool] = True

    def flaws(self, y: jax.Array) -> dict[Fault, jax.Array]:
        return {Fault.TARGETS: ~jnp.isfinite(y)}

    def faults(self, lane: Any, plan: FitPlan) -> dict[Fault, jax.Array]:
        return super().faults(lane, plan) if self.totals else {Fault.EPSILON: wrong_weights(lane.setting)}

    def shift(self, lane: Any, plan: FitPlan) -> Any:
        return centre_of(lane.y[:, None], lane.weights > 0, plan.shards)[0] if plan.bias else None

    def _fields(self, lane: Any, plan: FitPlan, aim: Any, half_width: Any) -> dict[str, Any]:
        used, shift = jnp.repeat(lane.weights > 0, 2), self.shift(lane, plan)
        signs = jnp.where(used, jnp.tile(jnp.asarray([1, -1], lane.y.dtype), len(lane.y)), 0)
        targets = jnp.where(used, jnp.repeat(lane.y if shift is None else lane.y - shift, 2), 0)
        fields = _on_sides(signs, lane, plan, aim, targets - signs * half_width)
        if lane.tol is None:
            return fields
        # If the tube holds every row the optimum is zero, and what is left of a gap is the rounding of the targets.
        rounding = epsilon(targets) * plan.shards.sum((fields["upper"] - fields["lower"]) * jnp.abs(targets))
        return fields | {"least_objective": rounding / (10 * lane.tol)}

    def pose(self, lane: Any, plan: FitPlan, aim: Any) -> Problem:
        return Problem(**self._fields(lane, plan, aim, lane.setting))

    def variables(self, iterate: jax.Array, problem: Problem) -> jax.Array:
        return jnp.repeat(iterate, 2)


@dataclasses.dataclass(frozen=True)
class NuTube(Tube):
    """Its `setting` is ν, and ε is the spread of the multipliers."""

    name: ClassVar[str] = "nu_svr"
    totals: ClassVar[int] = 2

    def pose(self, lane: Any, plan: FitPlan, aim: Any) -> Problem:
        half = lane.setting * plan.shards.sum(costs(lane, plan)) / 2
        return WithTotals(**self._fields(lane, plan, aim, 0), totals=(half, -half))


HINGE = Hinge()
LOSSES = {"hinge": HINGE, "squared_hinge": SquaredHinge()}


def of_loss(loss: Any) -> Hinge:
    if not (isinstance(loss, str) and loss in LOSSES):
        raise ValueError(f"loss must be {' or '.join(map(repr, LOSSES))}, not {loss!r}.")
    return LOSSES[loss]
