"""How far a point is from the program's optimality conditions, and its multipliers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend import fusing
from .program import Program


class Strain(NamedTuple):
    """The largest gains from raising and from lowering a variable. Without an equality, both are the larger."""

    up: jax.Array
    down: jax.Array
    # The KKT violation, as LIBSVM defines it. It is negative when the conditions hold with slack.
    violation: jax.Array
    # The residual half way between the two that set the violation.
    middle: jax.Array


class Conditions(Program):
    def pulls(self, coef: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The gain per unit from raising and from lowering each variable; -inf where a bound forbids it."""
        residual = self.residual(coef, scores)
        return jnp.where(coef < self.upper, residual, -jnp.inf), jnp.where(coef > self.lower, -residual, -jnp.inf)

    def strain(self, coef: jax.Array, scores: jax.Array, errors: Any = None) -> Strain:
        """The largest pulls, or the most that they can be if the scores have these `errors`."""
        pulls = self.pulls(coef, scores)
        if errors is not None:
            pulls = jax.tree.map(lambda pull: jnp.where(pull == -jnp.inf, pull, pull + errors), pulls)
        return self._strain_of(*pulls)

    def strain_among(self, members: jax.Array, coef: jax.Array, scores: jax.Array) -> Strain:
        return self._strain_of(*(jnp.where(members, pull, -jnp.inf) for pull in self.pulls(coef, scores)))

    def _strain_of(self, *pulls: jax.Array) -> Strain:
        up, down = self.shards.maxima(*pulls)
        if self.bias:
            return Strain(up, down, up + down, (up - down) / 2)
        worst = jnp.maximum(up, down)
        return Strain(worst, worst, worst, jnp.zeros_like(worst))

    def unit(self, multipliers: jax.Array, violation: jax.Array) -> Any:
        """The size of score that `tol` is a share of."""
        return 1

    def violation(self, strain: Strain) -> jax.Array:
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

    def slack(self, coef: jax.Array, scores: jax.Array, strain: Strain) -> jax.Array:
        """How far each score can move without raising the violation."""
        up, down = self.pulls(coef, scores)
        return jnp.minimum(self.for_each(strain.up) - up, self.for_each(strain.down) - down)

    def multipliers(self, offset: jax.Array, strain: Strain) -> jax.Array:
        """For each variable, or for all of them, that of its equality."""
        return offset

    def offset(self, coef: jax.Array, scores: jax.Array, strain: Strain) -> jax.Array:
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
