"""The quadratic program that every method solves, and its optimality conditions.

    maximise    linear · coef - ½ coef (K + diag(ridge)) coef
    subject to  lower ≤ coef ≤ upper  and  Σ coef = its total in each group of variables.

The box holds zero. Each variable belongs to a row, and those of one row are adjacent. `Problem` has a variable for each
row, and with `bias` one group of them all, whose total is zero; subclasses answer for other groups.
For a classifier, `coef` is α·y and `linear` is y. `scores` always means K coef, and `residual` the gradient.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from .._backend import fusing, loops
from .._backend.numerics import epsilon, tiny
from .._backend.shards import UNSHARDED, Shards
from .._matrices.gram import Gram
from .projections import project_to_sum

if TYPE_CHECKING:
    from .method import FitPlan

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
    # The share of tol at which to ask for a certificate.
    aim: jax.Array
    plan: "FitPlan" = dataclasses.field(metadata=_STATIC)
    ridge: jax.Array | None = None
    # Of the groups that span the rows, if they are not zero.
    totals: tuple[jax.Array, ...] = ()
    # Where the optimum may be zero, the least that a gap is measured against.
    least_objective: jax.Array | None = None
    # With totals: whether the model is divided by minus the spread, and `tol` holds after that.
    rescaled: bool = dataclasses.field(default=False, metadata=_STATIC)

    @property
    def bias(self) -> bool:
        return self.plan.bias

    @property
    def hard(self) -> bool:
        return self.plan.hard

    @property
    def shards(self) -> Shards:
        return self.plan.shards

    def by_row(self, values: jax.Array) -> jax.Array:
        """`values`, which has an entry for each variable, indexed by row."""
        return values

    def restricted(self, ids: jax.Array, *others: jax.Array) -> tuple[Self, list[jax.Array]]:
        """The same on the rows `ids` alone, which every shard then holds, and their part of `others`."""
        columns = self.linear, self.lower, self.upper, self.ridge, *others
        taken = jax.tree.map(lambda column: self.shards.take(self.by_row(column), ids).ravel(), columns)
        linear, lower, upper, ridge, *parts = fusing.once(taken)
        plan = dataclasses.replace(self.plan, shards=UNSHARDED)
        return dataclasses.replace(self, linear=linear, lower=lower, upper=upper, ridge=ridge, plan=plan), parts

    @property
    def used(self) -> jax.Array:
        return self.lower < self.upper

    @property
    def signs(self) -> jax.Array:
        """The side of zero that each variable may be on."""
        return jnp.sign(self.upper) + jnp.sign(self.lower)

    @property
    def sizes(self) -> Any:
        """What each variable's score is compared with, and so is rounded at."""
        return jnp.abs(self.linear)

    @property
    def groups(self) -> list[jax.Array]:
        """A mask for each group that spans the rows."""
        return [self.used] * self.bias

    def for_each(self, of_groups: jax.Array) -> jax.Array:
        """From what a `Strain`, or `offset`, has for each group to what broadcasts against the variables."""
        return of_groups

    def imbalances(self, coef: jax.Array) -> jax.Array:
        """How far the sum of each of `groups` exceeds its total."""
        return self.shards.sum(coef)[None][: len(self.groups)]

    def free(self, coef: jax.Array) -> jax.Array:
        return (coef > self.lower) & (coef < self.upper)

    def free_rows(self, coef: jax.Array) -> jax.Array:
        """The rows whose variables can move both ways."""
        return self.free(coef)

    def residual(self, coef: jax.Array, scores: jax.Array) -> jax.Array:
        return self.linear - scores if self.ridge is None else self.linear - scores - self.ridge * coef

    def pulls(self, coef: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The gain per unit from raising and from lowering each variable; -inf where a bound forbids it."""
        residual = self.residual(coef, scores)
        return jnp.where(coef < self.upper, residual, -jnp.inf), jnp.where(coef > self.lower, -residual, -jnp.inf)

    def strain(self, coef: jax.Array, scores: jax.Array, errors: Any = None) -> "Strain":
        """The largest pulls, or the most that they can be if the scores have these `errors`."""
        pulls = self.pulls(coef, scores)
        if errors is not None:
            pulls = jax.tree.map(lambda pull: jnp.where(pull == -jnp.inf, pull, pull + errors), pulls)
        return self._strain_of(*pulls)

    def _strain_of(self, *pulls: jax.Array) -> "Strain":
        up, down = self.shards.maxima(*pulls)
        if self.bias:
            return Strain(up, down, up + down, (up - down) / 2)
        worst = jnp.maximum(up, down)
        return Strain(worst, worst, worst, jnp.zeros_like(worst))

    def unit(self, multipliers: jax.Array, violation: jax.Array) -> Any:
        """The size of score that `tol` is a share of."""
        return 1

    def violation(self, strain: "Strain") -> jax.Array:
        """As it is compared with `tol`."""
        return strain.violation / self.unit(strain.middle, strain.violation)

    def tolerance(self, coef: jax.Array, scores: jax.Array) -> jax.Array:
        """`tol`, as it is compared with scores."""
        return self.tol

    def is_void(self, violation: jax.Array, error: jax.Array) -> Any:
        """Whether a certificate shows that there is no `unit` to rescale by."""
        return False

    def urgencies(self, coef: jax.Array, scores: jax.Array, middle: jax.Array) -> list[jax.Array]:
        """Rankings of the rows, such that the first of all of them together are the ones to move."""
        up, down = self.pulls(coef, scores)
        return [up - self.for_each(middle), down + self.for_each(middle)] if self.bias else [jnp.maximum(up, down)]

    def slack(self, coef: jax.Array, scores: jax.Array, strain: "Strain") -> jax.Array:
        """How far each score can move without raising the violation."""
        up, down = self.pulls(coef, scores)
        return jnp.minimum(self.for_each(strain.up) - up, self.for_each(strain.down) - down)

    def primal_view(self, scores: jax.Array, errors: jax.Array) -> tuple["Problem", jax.Array, jax.Array]:
        """A program with a variable for each row that has the same primal losses, and its scores and their errors."""
        return self, scores, errors

    def prices(self, shortfall: jax.Array) -> jax.Array:
        """The slope of each row's primal loss, where its score falls short of `linear` by this much."""
        ends = jnp.where(shortfall > 0, self.upper, jnp.where(shortfall < 0, self.lower, 0))
        if self.ridge is None:
            return ends
        return jnp.where(ends != 0, jnp.clip(shortfall / self.ridge, self.lower, self.upper), 0)

    def losses(self, scores: jax.Array) -> jax.Array:
        """The primal loss of each row under a model with these scores, its offset included."""
        return self.losses_at(self.linear - scores)

    def losses_at(self, shortfall: jax.Array) -> jax.Array:
        prices = self.prices(shortfall)
        return prices * (shortfall if self.ridge is None else shortfall - self.ridge * prices / 2)

    def gains(self, coef: jax.Array, multipliers: jax.Array) -> jax.Array:
        """Each variable's part of the objective, K aside. The `multipliers` price what rounding leaves of a Σ coef."""
        return products(coef, self.residual(coef / 2, multipliers))

    def zero_multipliers(self) -> jax.Array:
        return jnp.zeros((), self.linear.dtype)

    def multipliers(self, offset: jax.Array, strain: "Strain") -> jax.Array:
        """For each variable, or for all of them, that of its equality."""
        return offset

    def offset(self, coef: jax.Array, scores: jax.Array, strain: "Strain") -> jax.Array:
        """The multiplier of the equality, which is the bias."""
        if not self.bias:
            return strain.middle
        free = self.free(coef)
        # The terms are within the violation, so a rough sum will do.
        count, total = self.shards.combine(
            fusing.tallies(free, jnp.where(free, self.residual(coef, scores) - strain.middle, 0))
        )
        return strain.middle + total / jnp.maximum(count, 1).astype(coef.dtype)

    def split(self, multipliers: jax.Array) -> tuple[jax.Array, Any]:
        """From what `offset` gives: b, and the spread if there are totals."""
        return multipliers, None

    def price(self, multipliers: jax.Array) -> Any:
        """What the totals add to the primal objective, and to the `gains`."""
        return 0

    def at_spread(self, spread: Any) -> tuple["Problem", Any]:
        """The program with b alone that has the same losses, and the `price` that it leaves out."""
        return self, 0

    def objective_size(self, primal: jax.Array, dual: jax.Array) -> jax.Array:
        return primal if self.least_objective is None else jnp.maximum(primal, self.least_objective)

    def gap(self, primal: jax.Array, dual: jax.Array) -> jax.Array:
        size = jnp.maximum(self.objective_size(primal, dual), tiny(primal))
        return jnp.where(jnp.isinf(primal), 1, jnp.maximum(primal - dual, 0) / size)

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

    def filled(self, init: jax.Array | None, product: Callable[[jax.Array], jax.Array]) -> Any:
        """A `feasible` start, or None for zero, brought up to the totals. `product` is with K."""
        return init

    def at_vertex(self, coef: jax.Array, largest_value: jax.Array) -> tuple[jax.Array, Any]:
        """`coef`, on its bounds if only rounding keeps it off them, and the most that this can move a score.

        One such variable would count as free, and pull the offset from the middle of its interval to an end.
        """
        if not self.bias or self.hard or self.ridge is not None:
            return coef, 0
        nearest = jnp.where(self.upper - coef < coef - self.lower, self.upper, self.lower)
        dust, mass = self._rough_sums(jnp.abs(nearest - coef), jnp.abs(coef))
        vertex = (dust <= 8 * epsilon(coef) * mass) & (dust * largest_value <= self.tol / 100)
        moved = jnp.sum(jnp.where(vertex, dust * largest_value, 0))
        return fusing.once((jnp.where(self.for_each(vertex), nearest, coef), moved))

    def _rough_sums(self, *values: jax.Array) -> Sequence[jax.Array]:
        """Over each group."""
        return self.shards.combine(fusing.tallies(*values))

    def aimed(self, diagonal: jax.Array) -> Self:
        """With the `aim` that suits a kernel with this diagonal."""
        return self

    def tidied(self, coef: jax.Array) -> jax.Array:
        """After many steps, without what their rounding has added to the sum of a small group."""
        return coef

    def confined(self, wish: jax.Array) -> jax.Array:
        """The nearest point at which each row keeps its own constraints."""
        return jnp.clip(wish, self.lower, self.upper)

    def recentred(self, coef: jax.Array, values: jax.Array) -> jax.Array:
        """`values`, less any part that `confined` would ignore at `coef`, and that would only take their digits."""
        return values

    def confined_change(self, coef: jax.Array, change: jax.Array) -> jax.Array:
        """The derivative of `confined`, where it gives `coef`."""
        return jnp.where(self.free(coef), self.recentred(coef, change), 0)

    def project(self, wish: jax.Array, damping: Any) -> tuple[jax.Array, jax.Array]:
        """The feasible `clip(damping * (wish - shift))`, and that shift in the multipliers."""
        shift = self.zero_multipliers()
        if not self.bias:
            return self.confined(damping * wish), shift
        return project_to_sum(wish, self.lower, self.upper, shift, self.shards, self.plan.hardware.unroll, damping)

    def partners(self, coef: jax.Array, scores: jax.Array) -> tuple[Any, jax.Array]:
        """For each row, the variable that makes up for a move of any other, if one must; and the pull on each move."""
        return None, jnp.maximum(*self.pulls(coef, scores))

    def group_sums(self, values: jax.Array) -> jax.Array:
        """For each variable, or for all of them, the sum of `values` over its group."""
        return jnp.sum(values) if self.bias else self.zero_multipliers()

    def pivots(self, free: jax.Array) -> jax.Array:
        """One of the `free` variables of each group, which will make up for the moves of the others."""
        pivots, ridge = jnp.zeros_like(free), 0 if self.ridge is None else self.ridge
        for members in self.groups:
            pivots |= free & members & (jnp.arange(len(free)) == jnp.argmin(jnp.where(free & members, ridge, jnp.inf)))
        return pivots

    def pivoted_block(self, gram: Gram, pivots: jax.Array, columns: Any) -> Callable[[jax.Array, jax.Array], jax.Array]:
        """`gram.block`, for moves that the `pivots` make up for. `columns` are theirs in K, for each of `groups`."""
        if not self.bias:
            return gram.block
        column = columns[:, 0]
        corner = jnp.sum(jnp.where(pivots, column if self.ridge is None else column + self.ridge, 0))

        def block(down: jax.Array, across: jax.Array) -> jax.Array:
            left, right = fusing.once([UNSHARDED.take(column, ids) - corner / 2 for ids in (down, across)])
            return gram.block(down, across) - left[:, None] - right[None, :]

        return block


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
