"""The terms of the program's primal and dual objectives."""

from typing import Any

import jax
import jax.numpy as jnp

from .._backend.numerics import tiny
from .program import Program, products


class Objectives(Program):
    def primal_view(self, scores: jax.Array, errors: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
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

    def price(self, multipliers: jax.Array) -> Any:
        """What the totals add to the primal objective, and to the `gains`."""
        return 0

    def at_spread(self, spread: Any) -> tuple[Any, Any]:
        """The program with b alone that has the same losses, and the `price` that it leaves out."""
        return self, 0

    def objective_size(self, primal: jax.Array, dual: jax.Array) -> jax.Array:
        return primal if self.least_objective is None else jnp.maximum(primal, self.least_objective)

    def gap(self, primal: jax.Array, dual: jax.Array) -> jax.Array:
        size = jnp.maximum(self.objective_size(primal, dual), tiny(primal))
        return jnp.where(jnp.isinf(primal), 1, jnp.maximum(primal - dual, 0) / size)
