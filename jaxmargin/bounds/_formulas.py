"""Each mistake bound, from ‖u‖², L², and u's hinge losses summed to some `power`."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from .. import rules
from ._comparator import Measures, summing_error

_STATIC = {"static": True}


class Formula:
    # Whether it is linear in ‖u‖² and the loss, so that the SVM at one known C minimises it.
    linear: ClassVar[bool] = False

    @property
    def power(self) -> int:
        return 1

    def __call__(self, norm: Any, radius: Any, loss: Any) -> jax.Array:
        raise NotImplementedError

    def invalid(self) -> Any:
        return False

    def terms(self, measures: Measures, counts: Any, scale: Any = 1) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Its arguments, for u times `scale`, when each row's loss `counts` so many times."""
        loss = jnp.sum(counts * jnp.maximum(1 - scale * measures.margins, 0) ** self.power)
        slack = self.power * summing_error(measures.margins.size, loss)
        return scale**2 * measures.squared_norm, measures.squared_radius, loss * (1 + slack)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hinge(Formula):
    tight: bool = dataclasses.field(metadata=_STATIC)

    def __call__(self, norm: Any, radius: Any, loss: Any) -> jax.Array:
        squared_a = norm * radius
        if self.tight:
            return squared_a / 2 + jnp.sqrt(squared_a) / 2 * jnp.sqrt(squared_a + 4 * loss) + loss
        return squared_a + jnp.sqrt(squared_a) * jnp.sqrt(loss) + loss


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FreundSchapire(Formula):
    @property
    def power(self) -> int:
        return 2

    def __call__(self, norm: Any, radius: Any, loss: Any) -> jax.Array:
        return (jnp.sqrt(norm * radius) + jnp.sqrt(loss)) ** 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PassiveAggressive(Formula):
    rule: rules.PassiveAggressive
    linear: ClassVar[bool] = True

    @classmethod
    def of(cls, C: Any, squared: bool, dtype: Any) -> PassiveAggressive:
        return cls(rules.PassiveAggressive(C, squared).checked(dtype))

    @property
    def power(self) -> int:
        return 2 if self.rule.squared else 1

    def __call__(self, norm: Any, radius: Any, loss: Any) -> jax.Array:
        C = self.rule.C
        factor = radius + 0.5 / C if self.rule.squared else jnp.maximum(radius, 1 / C)
        return factor * (norm + 2 * jnp.where(loss > 0, C, 0) * loss)

    def invalid(self) -> Any:
        return self.rule.invalid()


def novikoff(measures: Measures, margin: Any = 0) -> jax.Array:
    """With u scaled to have no loss."""
    least = jnp.min(measures.margins)
    return jnp.where(least > 0, measures.squared_norm / least * (measures.squared_radius + 2 * margin) / least, jnp.inf)
