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
    # Whether the caller has centred the rows, and whether kernel values must be accurate far from the centre.
    centred: bool
    careful: bool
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

    def restricted(self, ids: jax.Array) -> "Problem":
        """The same on the variables `ids` alone, which every shard then holds."""
        columns: dict[str, Any] = {
            name: self.shards.take(getattr(self, name), ids) for name in ("linear", "lower", "upper")
        }
        return dataclasses.replace(self, **columns, plan=dataclasses.replace(self.plan, shards=UNSHARDED))

    @property
    def used(self) -> jax.Array:
        return self.lower < self.upper

    def free(self, coef: jax.Array) -> jax.Array:
        return (coef > self.lower) & (coef < self.upper)

    def pulls(self, coef: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The gain per unit from raising and from lowering each variable; -inf where a bound forbids it."""
        residual = self.linear - scores
        return jnp.where(coef < self.upper, residual, -jnp.inf), jnp.where(coef > self.lower, -residual, -jnp.inf)

    def violation(self, coef: jax.Array, scores: jax.Array, errors: Any = None) -> jax.Array:
        """The KKT violation, as LIBSVM defines it, or the most that it can be if the scores have these `errors`.

        It is negative when the conditions hold with slack.
        """
        pulls = self.pulls(coef, scores)
        if errors is not None:
            pulls = jax.tree.map(lambda pull: jnp.where(pull == -jnp.inf, pull, pull + errors), pulls)
        up, down = map(self.shards.max, pulls)
        return up + down if self.bias else jnp.maximum(up, down)

    def slack(self, coef: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The violation, and how far each score can move without raising it."""
        violation, (up, down) = self.violation(coef, scores), self.pulls(coef, scores)
        if not self.bias:
            return violation, violation - jnp.maximum(up, down)
        return violation, jnp.minimum(self.shards.max(up) - up, self.shards.max(down) - down)

    def prices(self, shortfall: jax.Array) -> jax.Array:
        """The slope of each row's primal loss, where its score falls short of `linear` by this much."""
        return jnp.where(shortfall > 0, self.upper, jnp.where(shortfall < 0, self.lower, 0))

    def loss(self, scores: jax.Array) -> jax.Array:
        """The primal loss of a model with these scores, its offset included."""
        return self.shards.sum(self.prices(self.linear - scores) * (self.linear - scores))

    def middle(self, coef: jax.Array, scores: jax.Array) -> Any:
        """The residual half way between the two that set the violation."""
        up, down = map(self.shards.max, self.pulls(coef, scores))
        return (up - down) / 2 if self.bias else 0

    def offset(self, coef: jax.Array, scores: jax.Array) -> jax.Array:
        """The multiplier of the equality, which is the bias."""
        if not self.bias:
            return jnp.zeros((), coef.dtype)
        free = self.free(coef)
        count = self.shards.sum(free).astype(coef.dtype)
        middle = self.middle(coef, scores)
        return middle + self.shards.sum(jnp.where(free, self.linear - scores - middle, 0)) / jnp.maximum(count, 1)

    def dot(self, coef: jax.Array, values: jax.Array) -> jax.Array:
        return self.shards.sum(jnp.where(coef != 0, coef * values, 0))

    def feasible(self, coef: jax.Array) -> jax.Array:
        """A feasible point near `coef` that keeps its zeros, and its bounds too where it can."""
        coef = jnp.clip(coef, self.lower, self.upper)
        if not self.bias:
            return coef
        excess = self.shards.sum(coef)
        heavy = coef * excess > 0
        loose = heavy & self.free(coef)
        enough = self.shards.sum(jnp.where(loose, jnp.abs(coef), 0)) >= jnp.abs(excess)
        giving = jnp.where(enough, loose, heavy)
        share = excess / self.shards.sum(jnp.where(giving, coef, 0))
        return jnp.where(giving, coef * jnp.maximum(1 - share, 0), coef)


class Point(NamedTuple):
    """An iterate, with whatever else its method keeps."""

    coef: jax.Array
    scores: jax.Array
    work: Any
    # If the scores are a running sum, the sum of the squared sizes of its terms.
    travel: Any = None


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

    def space(self, X: Rows, kernel: BaseKernel, plan: FitPlan, lanes: int, original: Any) -> Any:
        """From screened rows. Its `diagonal` is that of K."""

    def weight_vector(self, X: Rows, problem: Problem, point: Point) -> jax.Array:
        """w, for the linear kernel."""

    def default_max_steps(self, rows: int) -> int: ...

    def start(self, space: Any, problem: Problem, init: jax.Array | None) -> Point:
        """The point at a feasible `init`, or at zero."""

    def step(self, space: Any, problem: Problem, point: Point, target: jax.Array) -> tuple[Point, jax.Array]:
        """The next point, and whether it has reached the `target` violation or can get no further."""

    def audit(self, space: Any, problem: Problem, point: Point) -> tuple[Point, Audit]: ...
