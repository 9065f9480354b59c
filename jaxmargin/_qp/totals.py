"""The program in which the positive variables have a given total, as do the negative ones if there are any.

Zero is not feasible, and the optimum may be negative. The offset is the mean of the multipliers, and with two groups
the *spread* is half of the first less the second.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .._backend import fusing
from .._backend.numerics import inner, matmul, tiny
from .._backend.shards import UNSHARDED
from .._matrices.gram import Gram
from .conditions import Strain
from .problem import Problem
from .projections import project_to_sum

# A start is ranked by its residuals under about so many variables, and this share of it may end between its bounds.
_PROBES, _UNDECIDED = 256, 1 / 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class WithTotals(Problem):
    @property
    def groups(self) -> list[jax.Array]:
        return [self.upper > 0, self.lower < 0][: len(self.totals)]

    def for_each(self, of_groups: jax.Array) -> jax.Array:
        return jnp.where(self.upper > 0, of_groups[0], of_groups[-1])

    def within(self, values: jax.Array, outside: Any = 0) -> list[jax.Array]:
        return [jnp.where(members, values, outside) for members in self.groups]

    def _sums(self, values: jax.Array) -> jax.Array:
        return jnp.stack(self.shards.sums(*self.within(values)))

    def _rough_sums(self, *values: jax.Array) -> list[jax.Array]:
        return list(map(self._sums, values))

    def _maxima(self, *values: jax.Array) -> jax.Array:
        found = self.shards.maxima(*(part for whole in values for part in self.within(whole, -jnp.inf)))
        return jnp.stack(found).reshape(len(values), -1)

    def imbalances(self, coef: jax.Array) -> jax.Array:
        return self._sums(coef) - jnp.stack(self.totals)

    def _strain_of(self, *pulls: jax.Array) -> Strain:
        up, down = self._maxima(*pulls)
        # A group that is full has half a line of multipliers, whose end is taken. A working set may lack a group.
        up, down = (
            jnp.where(own > -jnp.inf, own, jnp.where(other > -jnp.inf, -other, 0))
            for own, other in ((up, down), (down, up))
        )
        violation, middle = jnp.max(up + down), (up - down) / 2
        return Strain(violation / 2 + middle, violation / 2 - middle, violation, middle)

    def unit(self, multipliers: jax.Array, violation: jax.Array) -> Any:
        if not self.rescaled:
            return 1
        # Until the violation is the smaller, the spread says nothing.
        return jnp.maximum(jnp.maximum(-self.split(multipliers)[1], violation), tiny(violation) ** 0.5)

    def tolerance(self, coef: jax.Array, scores: jax.Array) -> jax.Array:
        strain = self.strain(coef, scores)
        return self.tol * self.unit(strain.middle, strain.violation)

    def is_void(self, violation: jax.Array, error: jax.Array) -> Any:
        # A violation of 1 has hidden the spread, and will not fall much further if it is near its own rounding.
        return self.rescaled & (error > jnp.where(violation >= 1, 1 / 64, 1 / 4))

    def zero_multipliers(self) -> jax.Array:
        return jnp.zeros(len(self.totals), self.linear.dtype)

    def multipliers(self, offset: jax.Array, strain: Strain) -> jax.Array:
        return self.for_each(offset)

    def offset(self, coef: jax.Array, scores: jax.Array, strain: Strain) -> jax.Array:
        free = self.free(coef)
        total = self._sums(jnp.where(free, self.residual(coef, scores) - self.for_each(strain.middle), 0))
        return strain.middle + total / jnp.maximum(self._sums(free.astype(coef.dtype)), 1)

    def split(self, multipliers: jax.Array) -> tuple[jax.Array, Any]:
        return multipliers[0] / 2 + multipliers[-1] / 2, multipliers[0] / 2 - multipliers[-1] / 2

    def price(self, multipliers: jax.Array) -> Any:
        return jnp.sum(multipliers * jnp.stack(self.totals))

    def at_spread(self, spread: Any) -> tuple[Problem, Any]:
        # Far from the optimum it may have the wrong sign, where zero is no worse.
        spread = jnp.minimum(spread, 0) if self.rescaled else jnp.maximum(spread, 0)
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(Problem)}
        fields |= {"linear": self.linear - self.signs * spread, "totals": ()}
        return Problem(**fields), self.price(jnp.stack([spread, -spread]))

    def objective_size(self, primal: jax.Array, dual: jax.Array) -> jax.Array:
        return super().objective_size(jnp.maximum(jnp.abs(primal), jnp.abs(dual)), dual)

    def feasible(self, coef: jax.Array) -> jax.Array:
        """Only within the box: `filled` meets the totals, where a method needs that."""
        return jnp.clip(coef, self.lower, self.upper)

    def filled(self, init: jax.Array | None, product: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """The free variables make up what is lacking. Then others leave their bounds, the likeliest first."""
        ends, coef = self.upper + self.lower, jnp.zeros_like(self.linear) if init is None else init
        probes = jnp.where(
            self.shards.scattered(len(ends)) * self.shards.sum(self.used).astype(jnp.float32) < _PROBES, ends, 0
        )
        sums = self._sums(probes)
        probes *= self.for_each(jnp.where(sums != 0, jnp.stack(self.totals) / sums, 0))
        pull = jnp.where(self.used, self.signs * (self.linear - product(probes)), 0)
        most, least, widest = map(self.for_each, self._maxima(pull, -pull, jnp.abs(ends)))
        rank = (pull + least) / jnp.maximum(most + least, tiny(pull)) / _UNDECIDED
        push = jnp.where(coef == 0, rank - 1 / _UNDECIDED - 1, jnp.where(coef == ends, rank + 1, 0))
        return self.project(jnp.where(self.used, coef + self.signs * widest * push, 0), 1)[0]

    def project(self, wish: jax.Array, damping: Any) -> tuple[jax.Array, jax.Array]:
        zero, unroll = jnp.zeros((), wish.dtype), self.plan.hardware.unroll
        boxes = zip(self.within(self.lower), self.within(self.upper), self.totals, strict=True)
        found = [
            project_to_sum(wish, lower, upper, zero, self.shards, unroll, total=total) for lower, upper, total in boxes
        ]
        return sum(part for part, _ in found), jnp.stack([shift for _, shift in found])  # type: ignore[return-value]

    def group_sums(self, values: jax.Array) -> jax.Array:
        return self.for_each(self._sums(values))

    def pivoted_block(self, gram: Gram, pivots: jax.Array, columns: Any) -> Callable[[jax.Array, jax.Array], jax.Array]:
        members = jnp.stack(self.groups, axis=1).astype(columns.dtype)
        corners = matmul(jnp.where(pivots[:, None], members, 0).T, columns)
        halves = columns - matmul(members, corners) / 2

        def block(down: jax.Array, across: jax.Array) -> jax.Array:
            left, right = fusing.once(
                [[UNSHARDED.take(part, ids) for part in (halves, members)] for ids in (down, across)]
            )
            return gram.block(down, across) - inner(left[0], right[1]) - inner(left[1], right[0])

        return block
