"""The program in which the variables of each row sum to zero, and only those of one column interact.

In a row, one variable may be positive, up to its bound, and the others negative.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from .._backend import fusing, indexing, loops
from .._backend.numerics import epsilon
from .._matrices.gram import Gram
from .conditions import Strain
from .problem import Problem


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RowSums(Problem):
    def by_row(self, values: jax.Array) -> jax.Array:
        return values.reshape(-1, self.plan.per_row)

    def _for_each(self, of_rows: jax.Array) -> jax.Array:
        return jnp.repeat(of_rows, self.plan.per_row)

    def _row_maxima(self, *values: jax.Array) -> tuple[jax.Array, ...]:
        return fusing.maxima(*(self.by_row(part).T for part in values))

    def _row_sums(self, *values: jax.Array) -> tuple[jax.Array, ...]:
        return fusing.tallies(*(self.by_row(part).T for part in values))

    @property
    def sizes(self) -> Any:
        return 1

    def free_rows(self, coef: jax.Array) -> jax.Array:
        return self._row_sums(self.free(coef))[0] > 1

    def _strain_of(self, *pulls: jax.Array) -> Strain:
        up, down = self._row_maxima(*pulls)
        violation, middle = self.shards.max(up + down), jnp.where(up + down > -jnp.inf, (up - down) / 2, 0)
        middle = self._for_each(middle)
        return Strain(violation / 2 + middle, violation / 2 - middle, violation, middle)

    def urgencies(self, coef: jax.Array, scores: jax.Array, middle: jax.Array) -> list[jax.Array]:
        return [jnp.add(*self._row_maxima(*self.pulls(coef, scores)))]

    def primal_view(self, scores: jax.Array, errors: jax.Array) -> tuple[Problem, jax.Array, jax.Array]:
        """A row's score there is its margin: how far that of its positive variable exceeds all its others."""
        sides = (jnp.where(side, scores, -jnp.inf) for side in (self.upper > 0, self.lower < 0))
        own, rival, cost, error = self._row_maxima(*sides, self.upper, jnp.where(self.used, errors, 0))
        zeros = jnp.zeros_like(cost)
        view = Problem(jnp.sign(cost), zeros, cost, zeros, self.tol, self.max_steps, self.aim, self.plan)
        return view, jnp.where(cost > 0, own - rival, 0), 2 * error

    def zero_multipliers(self) -> jax.Array:
        return jnp.zeros_like(self.linear)

    def multipliers(self, offset: jax.Array, strain: Strain) -> jax.Array:
        return strain.middle

    def offset(self, coef: jax.Array, scores: jax.Array, strain: Strain) -> jax.Array:
        return jnp.zeros_like(strain.violation)

    def feasible(self, coef: jax.Array) -> jax.Array:
        coef = jnp.clip(coef, self.lower, self.upper)
        positive, negative = map(self._for_each, self._row_sums(jnp.maximum(coef, 0), jnp.maximum(-coef, 0)))
        # A variable at its bound stays there.
        total = jnp.where(negative > 0, positive, 0)
        return jnp.where(coef > 0, total, jnp.where(coef < 0, coef / negative * total, 0))

    def aimed(self, diagonal: jax.Array) -> Self:
        # Where all the scores are far below tol, it would let a row's weight fall on any rival at all.
        term = self.shards.max(jnp.where(self.upper > 0, self.upper * jnp.abs(diagonal), 0))
        return dataclasses.replace(self, aim=self.aim * jnp.where(term > 0, jnp.minimum(10 * term, 1), 1))

    def tidied(self, coef: jax.Array) -> jax.Array:
        total, size = self._row_sums(coef, jnp.abs(coef))
        return jnp.where(self._for_each(jnp.abs(total) > 4 * epsilon(coef) * size), self.feasible(coef), coef)

    def confined(self, wish: jax.Array) -> jax.Array:
        return self.project(wish, 1)[0]

    def recentred(self, coef: jax.Array, values: jax.Array) -> jax.Array:
        total, count = self._row_sums(jnp.where(self.free(coef), values, 0), self.free(coef))
        return values - self._for_each(total / jnp.maximum(count, 1).astype(total.dtype))

    def project(self, wish: jax.Array, damping: Any) -> tuple[jax.Array, jax.Array]:
        """A row's sum is concave in its shift, so Newton's method closes in from above, and ends."""
        release = wish - self.upper
        (earliest,) = self._row_maxima(jnp.where(self.used, -release, -jnp.inf))

        def newton(shift: jax.Array) -> jax.Array:
            moving = self.used & (release <= self._for_each(jnp.maximum(shift, -earliest)))
            total, count = self._row_sums(jnp.where(moving, wish, self.upper), moving)
            return total / jnp.maximum(count, 1).astype(wish.dtype)

        def improve(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            shift = jnp.minimum(newton(carry[1]), carry[1])
            return fusing.maxima(shift < carry[1])[0], shift

        start = jnp.bool(True), newton(jnp.zeros_like(earliest))
        shift = self._for_each(loops.while_loop(lambda carry: carry[0], improve, start, self.plan.hardware.unroll)[1])
        return jnp.clip(wish - shift, self.lower, self.upper), shift

    def partners(self, coef: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        room = jnp.minimum(coef - self.lower, self.upper - coef)
        columns = self.by_row(jnp.where(room > 0, room, jnp.where(self.upper > 0, 0, -1))).argmax(axis=1)
        partners = jnp.arange(len(columns), dtype=jnp.int32) * self.plan.per_row + columns.astype(jnp.int32)
        up, down = self.pulls(coef, scores)
        own_up, own_down = (self._for_each(indexing.take(pull, partners)) for pull in (up, down))
        places = jnp.arange(len(coef), dtype=jnp.int32)
        pull = jnp.where(places == self._for_each(partners), -jnp.inf, jnp.maximum(up + own_down, down + own_up))
        # Of a row's zeros only the most urgent moves, since that usually settles the others.
        urgent = self._for_each(self.by_row(jnp.where(coef == 0, pull, -jnp.inf)).argmax(axis=1))
        return partners, jnp.where(
            (coef != 0) | (places % self.plan.per_row == urgent.astype(jnp.int32)), pull, -jnp.inf
        )

    def group_sums(self, values: jax.Array) -> jax.Array:
        return self._for_each(self.by_row(values).sum(axis=1))

    def pivots(self, free: jax.Array) -> jax.Array:
        return free & (jnp.arange(len(free)) % self.plan.per_row == self._for_each(self.by_row(free).argmax(axis=1)))

    def pivoted_block(self, gram: Gram, pivots: jax.Array, _: Any) -> Callable[[jax.Array, jax.Array], jax.Array]:
        columns, per_row = self.by_row(pivots).argmax(axis=1).astype(jnp.int32), self.plan.per_row

        def block(down: jax.Array, across: jax.Array) -> jax.Array:
            left, right = fusing.once(
                [(ids % per_row, indexing.take(columns, ids // per_row)) for ids in (down, across)]
            )
            same = [[(a[:, None] == b[None, :]).astype(self.linear.dtype) for b in right] for a in left]
            overlap = same[0][0] - same[0][1] - same[1][0] + same[1][1]
            return gram.of_rows.block(down // per_row, across // per_row) * overlap

        return block
