"""The quadratic program that every method solves, and its optimality conditions.

    maximise    linear · coef - ½ coef K coef
    subject to  lower ≤ coef ≤ upper  and, if `balanced`, Σ coef = 0.

The box holds zero. For a classifier, `coef` is α·y and `linear` is y. `scores` always means K coef, and
`residual` the gradient, `linear - scores`.
"""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from .._core.shards import Shards
from .._core.tuning import Tuning

_STATIC = {"static": True}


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
    balanced: bool = dataclasses.field(metadata=_STATIC)
    # The box is a cone, so the program may be unbounded: the hard margin.
    conic: bool = dataclasses.field(metadata=_STATIC)
    # The share of tol at which to ask for a certificate.
    aim: float = dataclasses.field(metadata=_STATIC)
    shards: Shards = dataclasses.field(metadata=_STATIC)
    tuning: Tuning = dataclasses.field(metadata=_STATIC)
    memory: int = dataclasses.field(metadata=_STATIC)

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
        return up + down if self.balanced else jnp.maximum(up, down)

    def slack(self, coef: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The violation, and how far each score can move without raising it."""
        violation, (up, down) = self.violation(coef, scores), self.pulls(coef, scores)
        if not self.balanced:
            return violation, violation - jnp.maximum(up, down)
        return violation, jnp.minimum(self.shards.max(up) - up, self.shards.max(down) - down)

    def prices(self, shortfall: jax.Array) -> jax.Array:
        """The slope of each row's primal loss, where its score falls short of `linear` by this much."""
        return jnp.where(shortfall > 0, self.upper, jnp.where(shortfall < 0, self.lower, 0))

    def loss(self, scores: jax.Array) -> jax.Array:
        """The primal loss of a model with these scores, its offset included."""
        return self.shards.sum(self.prices(self.linear - scores) * (self.linear - scores))

    def offset(self, coef: jax.Array, scores: jax.Array) -> jax.Array:
        """The multiplier of the equality, which is the bias."""
        if not self.balanced:
            return jnp.zeros((), coef.dtype)
        free = self.free(coef)
        count = self.shards.sum(free).astype(coef.dtype)
        up, down = map(self.shards.max, self.pulls(coef, scores))
        middle = (up - down) / 2
        return middle + self.shards.sum(jnp.where(free, self.linear - scores - middle, 0)) / jnp.maximum(count, 1)

    def dot(self, coef: jax.Array, values: jax.Array) -> jax.Array:
        return self.shards.sum(jnp.where(coef != 0, coef * values, 0))

    def feasible(self, coef: jax.Array) -> jax.Array:
        """A feasible point near `coef` that keeps its zeros, and its bounds too where it can."""
        coef = jnp.clip(coef, self.lower, self.upper)
        if not self.balanced:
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
    # For a conic problem: whether coef is a ray along which the objective has no bound.
    unbounded: jax.Array


class Method(Protocol):
    """A module that solves the program. `space` is its access to K."""

    # Steps between audits of a conic problem.
    AUDIT_PERIOD: int

    def default_max_steps(self, rows: int) -> int: ...

    def start(self, space: Any, problem: Problem, init: jax.Array | None) -> Point:
        """The point at a feasible `init`, or at zero."""

    def step(self, space: Any, problem: Problem, point: Point, target: jax.Array) -> tuple[Point, jax.Array]:
        """The next point, and whether it has reached the `target` violation or can get no further."""

    def audit(self, space: Any, problem: Problem, point: Point) -> tuple[Point, Audit]: ...
