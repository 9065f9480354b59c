"""The quadratic program that every method solves, and its optimality conditions.

    maximise    linear · coef - ½ coef K coef
    subject to  lower ≤ coef ≤ upper  and, if `bias`, Σ coef = 0.

The box holds zero. For a classifier, `coef` is α·y and `linear` is y. `scores` always means K coef, and
`residual` the gradient, `linear - scores`.
"""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from .._backend import fusing, loops
from .._backend.hardware import Hardware
from .._backend.indexing import round_up
from .._backend.shards import UNSHARDED, Shards
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows

_STATIC = {"static": True}


@dataclasses.dataclass(frozen=True)
class FitPlan:
    """What is settled about a fit before any value is seen."""

    method: "Method"
    # Whether there is an equality, whose multiplier is b.
    bias: bool
    # Whether the box is a cone, so that the program may be unbounded.
    hard: bool
    # Whether the host runs the stages one by one. It pads the rows to a size class, and allocates what is `Unwritten`.
    staged: bool
    memory: int
    shards: Shards
    hardware: Hardware

    def padded_rows(self, rows: int) -> int:
        """XLA vectorises a loop that it shares among threads only if the shares are even."""
        small = rows <= self.hardware.whole_problem
        return rows if small or rows % 8 == 0 or self.shards.axis_name is not None else round_up(rows, 64)

    def gram_bytes(self, X: Rows) -> int:
        return X.shape[0] ** 2 * self.shards.count * X.dtype.itemsize

    def lanes_at_once(self, X: Rows, lanes: int, *, own_rows: bool) -> int:
        """How many lanes to run side by side. With `own_rows`, each has its own X or kernel."""
        if self.shards.axis_name is not None:
            return 1
        (rows, width), entries = X.shape, self.method.lane_entries(X, self)
        if own_rows:
            entries += 2 * rows * width + (rows * rows if self.method.stores_gram(X, self, lanes) else 0)
        return self.hardware.side_by_side(self.memory // (entries * X.dtype.itemsize))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    linear: jax.Array
    lower: jax.Array
    upper: jax.Array
    # What each variable's nonzero bound lost when it was rounded to this dtype, and will get back.
    excess: jax.Array
    tol: jax.Array
    max_steps: jax.Array
    # The share of tol at which to ask for a certificate.
    aim: float = dataclasses.field(metadata=_STATIC)
    plan: FitPlan = dataclasses.field(metadata=_STATIC)

    @property
    def bias(self) -> bool:
        return self.plan.bias

    @property
    def hard(self) -> bool:
        return self.plan.hard

    @property
    def shards(self) -> Shards:
        return self.plan.shards

    def restricted(self, ids: jax.Array, *others: jax.Array) -> tuple["Problem", list[jax.Array]]:
        """The same on the variables `ids` alone, which every shard then holds, and their part of `others`."""
        columns = self.linear, self.lower, self.upper, *others
        linear, lower, upper, *parts = fusing.once([self.shards.take(column, ids) for column in columns])
        plan = dataclasses.replace(self.plan, shards=UNSHARDED)
        return dataclasses.replace(self, linear=linear, lower=lower, upper=upper, plan=plan), parts

    @property
    def used(self) -> jax.Array:
        return self.lower < self.upper

    def free(self, coef: jax.Array) -> jax.Array:
        return (coef > self.lower) & (coef < self.upper)

    def pulls(self, coef: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The gain per unit from raising and from lowering each variable; -inf where a bound forbids it."""
        residual = self.linear - scores
        return jnp.where(coef < self.upper, residual, -jnp.inf), jnp.where(coef > self.lower, -residual, -jnp.inf)

    def strain(self, coef: jax.Array, scores: jax.Array, errors: Any = None) -> "Strain":
        """The largest pulls, or the most that they can be if the scores have these `errors`."""
        pulls = self.pulls(coef, scores)
        if errors is not None:
            pulls = jax.tree.map(lambda pull: jnp.where(pull == -jnp.inf, pull, pull + errors), pulls)
        up, down = self.shards.maxima(*pulls)
        if self.bias:
            return Strain(up, down, up + down, (up - down) / 2)
        worst = jnp.maximum(up, down)
        return Strain(worst, worst, worst, jnp.zeros_like(worst))

    def slack(self, coef: jax.Array, scores: jax.Array, strain: "Strain") -> jax.Array:
        """How far each score can move without raising the violation."""
        up, down = self.pulls(coef, scores)
        return jnp.minimum(strain.up - up, strain.down - down)

    def prices(self, shortfall: jax.Array) -> jax.Array:
        """The slope of each row's primal loss, where its score falls short of `linear` by this much."""
        return jnp.where(shortfall > 0, self.upper, jnp.where(shortfall < 0, self.lower, 0))

    def losses(self, scores: jax.Array) -> jax.Array:
        """The primal loss of each row under a model with these scores, its offset included."""
        shortfall = self.linear - scores
        return self.prices(shortfall) * shortfall

    def offset(self, coef: jax.Array, scores: jax.Array, strain: "Strain") -> jax.Array:
        """The multiplier of the equality, which is the bias."""
        if not self.bias:
            return strain.middle
        free = self.free(coef)
        # The terms are within the violation, so a rough sum will do.
        count, total = self.shards.combine(
            fusing.tallies(free, jnp.where(free, self.linear - scores - strain.middle, 0))
        )
        return strain.middle + total / jnp.maximum(count, 1).astype(coef.dtype)

    def dot(self, coef: jax.Array, values: jax.Array) -> jax.Array:
        return self.shards.sum(products(coef, values))

    def feasible(self, coef: jax.Array) -> jax.Array:
        """A feasible point near `coef` that keeps its zeros, and its bounds too where it can."""
        coef = jnp.clip(coef, self.lower, self.upper)
        if not self.bias:
            return coef
        sides = coef > 0, coef < 0
        free = [side & self.free(coef) for side in sides]
        excess, *totals = self.shards.sums(coef, *(jnp.where(members, coef, 0) for members in (*sides, *free)))
        (heavy, whole), (loose, part) = (
            loops.select(excess > 0, (masks[0], sums[0]), (masks[1], sums[1]))
            for masks, sums in ((sides, totals[:2]), (free, totals[2:]))
        )
        giving, total = loops.select(jnp.abs(part) >= jnp.abs(excess), (loose, part), (heavy, whole))
        return jnp.where(giving, coef * jnp.maximum(1 - excess / total, 0), coef)


def products(coef: jax.Array, values: jax.Array) -> jax.Array:
    """`coef * values`, whatever the values are where coef is zero."""
    return jnp.where(coef != 0, coef * values, 0)


class Strain(NamedTuple):
    """The largest gains from raising and from lowering a variable. Without an equality, both are the larger."""

    up: jax.Array
    down: jax.Array
    # The KKT violation, as LIBSVM defines it. It is negative when the conditions hold with slack.
    violation: jax.Array
    # The residual half way between the two that set the violation.
    middle: jax.Array


class Point(NamedTuple):
    """An iterate, with whatever else its method keeps."""

    coef: jax.Array
    scores: jax.Array
    work: Any
    # If the scores are a running sum, the sum of the squared sizes of its terms.
    travel: Any = None


# The next point, its violation, and whether it has reached the target violation or can get no further.
Step = tuple[Point, jax.Array, jax.Array]


class Audit(NamedTuple):
    """What a method vouches for about a point whose scores it has just checked."""

    # ‖w‖² of the model behind the scores, and coef K coef. They differ if the method keeps its own w.
    primal_norm: jax.Array
    dual_norm: jax.Array
    # A bound on the rounding error of each score, and whether it is close or only generous.
    errors: jax.Array
    checked: jax.Array
    # Whether coef is feasible and matches the scores.
    consistent: jax.Array
    # Whether the objective is concave, as far as can be told.
    definite: jax.Array
    # For a hard problem: whether coef is a ray along which the objective has no bound.
    unbounded: jax.Array


class Method(Protocol):
    """A module that solves the program. `space` is its access to K."""

    NAME: str
    # Steps between audits of a hard problem.
    AUDIT_PERIOD: int
    # Whether it works on the Gram matrix. Then w must be rebuilt from the rows, and bad scales make it crawl.
    ON_GRAM: bool

    def suits(self, kernel: BaseKernel) -> bool: ...

    def aim(self, kernel: BaseKernel) -> float:
        """The share of tol to solve to. A linear model is judged by its primal objective, which needs more digits
        than the dual does."""

    def least_memory(self, X: Rows, kernel: BaseKernel, plan: FitPlan) -> tuple[int, str]:
        """The bytes that it cannot do without, and what they hold."""

    def lane_entries(self, X: Rows, plan: FitPlan) -> int:
        """The numbers that each lane needs for itself."""

    def stores_gram(self, X: Rows, plan: FitPlan, lanes: int) -> bool: ...

    def skips_padding(self, X: Rows, kernel: BaseKernel, plan: FitPlan, lanes: int) -> bool:
        """Whether rows after the last that is used cost next to nothing."""

    def space(self, X: Rows, kernel: BaseKernel, used: jax.Array, plan: FitPlan, lanes: int, original: Any) -> Any:
        """From screened rows, of which the `lanes` fit on those that are `used`. Its `diagonal` is that of K."""

    def weight_vector(self, X: Rows, problem: Problem, point: Point) -> jax.Array:
        """w, for the linear kernel."""

    def default_max_steps(self, rows: int) -> int: ...

    def start(self, space: Any, problem: Problem, init: jax.Array | None) -> Point:
        """The point at a feasible `init`, or at zero."""

    def step(self, space: Any, problem: Problem, point: Point, target: jax.Array) -> Step: ...

    def audit(self, space: Any, problem: Problem, point: Point) -> tuple[Point, Audit]: ...
