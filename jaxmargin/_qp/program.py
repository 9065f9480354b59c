"""The quadratic program that every method solves.

    maximise    linear · coef - ½ coef (K + diag(ridge)) coef
    subject to  lower ≤ coef ≤ upper  and  Σ coef = its total in each group of variables.

The box holds zero. Each variable belongs to a row, and those of one row are adjacent. For a classifier, `coef` is α·y
and `linear` is y. `scores` always means K coef, and `residual` the gradient.
"""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp

from .._backend import fusing
from .._backend.shards import UNSHARDED, Shards

if TYPE_CHECKING:
    from .method import FitPlan

_STATIC = {"static": True}


@dataclasses.dataclass(frozen=True)
class Program:
    linear: jax.Array
    lower: jax.Array
    upper: jax.Array
    # What each variable's nonzero bound lost when it was rounded to this dtype, and will get back.
    excess: jax.Array
    tol: jax.Array
    max_steps: jax.Array
    # The share of tol at which to ask for a certificate.
    aim: jax.Array
    plan: FitPlan = dataclasses.field(metadata=_STATIC)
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

    def within(self, values: jax.Array) -> list[jax.Array]:
        """For each of `groups`, its part of `values`, which are zero where no variable is in use."""
        return [values] * self.bias

    def for_each(self, of_groups: jax.Array) -> jax.Array:
        """From what a `Strain`, or `offset`, has for each group to what broadcasts against the variables."""
        return of_groups

    def imbalances(self, coef: jax.Array) -> jax.Array:
        """How far the sum of each of `groups` exceeds its total."""
        return self.shards.sum(coef)[None][: len(self.groups)]

    def group_sums(self, values: jax.Array) -> jax.Array:
        """For each variable, or for all of them, the sum of `values` over its group."""
        return jnp.sum(values) if self.bias else self.zero_multipliers()

    def _rough_sums(self, *values: jax.Array) -> Sequence[jax.Array]:
        """Over each group."""
        return self.shards.combine(fusing.tallies(*values))

    def zero_multipliers(self) -> jax.Array:
        return jnp.zeros((), self.linear.dtype)

    def free(self, coef: jax.Array) -> jax.Array:
        return (coef > self.lower) & (coef < self.upper)

    def free_rows(self, coef: jax.Array) -> jax.Array:
        """The rows whose variables can move both ways."""
        return self.free(coef)

    def residual(self, coef: jax.Array, scores: jax.Array) -> jax.Array:
        return self.linear - scores if self.ridge is None else self.linear - scores - self.ridge * coef

    def dot(self, coef: jax.Array, values: jax.Array) -> jax.Array:
        return self.shards.sum(products(coef, values))

    def aimed(self, diagonal: jax.Array) -> Self:
        """With the `aim` that suits a kernel with this diagonal."""
        return self


def products(coef: jax.Array, values: jax.Array) -> jax.Array:
    """`coef * values`, whatever the values are where coef is zero."""
    return jnp.where(coef != 0, coef * values, 0)
