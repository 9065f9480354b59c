"""The program with all that a method asks of it. This file has the moves that keep a point feasible.

`Problem` has no group or, with `bias`, one of all the variables, whose total is zero. Subclasses answer for others.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .._backend import fusing, loops
from .._backend.numerics import epsilon
from .._backend.shards import UNSHARDED
from .._matrices.gram import Gram
from .conditions import Conditions
from .objectives import Objectives
from .projections import project_to_sum


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem(Conditions, Objectives):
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
