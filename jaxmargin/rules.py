"""Online update rules, for `jaxmargin.online`.

A round sees the margin m = y (w·x + b) and q = ‖x‖², plus 1 with a bias. The rule gives τ, and τ y x is added to w.
With many classes, m is the true class's score less the best other's, q is doubled, and τ x goes to the one and from the
other. Each rule is a pytree whose numbers are traced, so they can be mapped over.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from ._backend.pytrees import public_pytree
from ._checks import arguments, faults

__all__ = ["PassiveAggressive", "Perceptron", "Rule"]

_STATIC = {"static": True}


class BaseRule:
    # Whether τ depends on q.
    reads_norms: ClassVar[bool] = True
    # Whether τ is 1 on a mistake, and 0 otherwise.
    plain: ClassVar[bool] = False

    def __call__(self, m: Any, q: Any) -> jax.Array:
        """τ, for arrays of one shape."""
        raise NotImplementedError

    def ceiling(self) -> Any:
        """A margin, not negative, above which τ is zero. The user's own rule has none."""
        return None

    def checked(self, dtype: Any) -> BaseRule:
        """This rule with its numbers in `dtype`."""
        return self

    def invalid(self) -> Any:
        return False


@public_pytree
@dataclasses.dataclass(frozen=True)
class Perceptron(BaseRule):
    """τ = 1 if m ≤ `margin`. With a margin of 0 it is the Perceptron itself.

    >>> import jaxmargin as jm
    >>> run = jm.online([[1.0]] * 5, [1] * 5, jm.rules.Perceptron(margin=2.0))
    >>> print(run.w, run.mistakes, run.updates)
    [3.] 1 3
    """

    margin: Any = 0.0
    reads_norms: ClassVar[bool] = False

    def __call__(self, m: Any, q: Any) -> jax.Array:
        return jnp.where(m <= self.margin, jnp.ones_like(m), jnp.zeros_like(m))

    def ceiling(self) -> Any:
        return self.margin

    def checked(self, dtype: Any) -> BaseRule:
        margin = arguments.scalar(self.margin, "margin", dtype)
        return PLAIN if not faults.is_traced(margin) and margin == 0 else Perceptron(margin)

    def invalid(self) -> Any:
        return faults.wrong_weights(self.margin)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Plain(Perceptron):
    """With a margin that is known to be zero, the flags of its mistakes are all that a loop need write."""

    margin: Any = dataclasses.field(default=0, metadata=_STATIC)
    plain: ClassVar[bool] = True


PLAIN = _Plain()


@public_pytree
@dataclasses.dataclass(frozen=True)
class PassiveAggressive(BaseRule):
    """τ = min(C, max(0, 1 - m) / q), or if `squared`, max(0, 1 - m) / (q + 1 / 2C).

    With an infinite C that is the least change that gives the row a margin of 1, and a row of zeros is passed over. The
    source is Crammer, Dekel, Keshet, Shalev-Shwartz and Singer, "Online passive-aggressive algorithms", JMLR 7, 2006.

    >>> import jaxmargin as jm
    >>> print(jm.online([[2.0, 0.0], [0.0, 4.0]], [1, -1], jm.rules.PassiveAggressive()).w)
    [ 0.5  -0.25]
    """

    C: Any = float("inf")
    squared: bool = dataclasses.field(default=False, metadata=_STATIC)

    def __call__(self, m: Any, q: Any) -> jax.Array:
        stiffness = q + 0.5 / self.C if self.squared else q
        tau = jnp.where(stiffness > 0, (1 - m) / stiffness, jnp.inf)
        tau = tau if self.squared else jnp.minimum(tau, self.C)
        return jnp.where((m < 1) & ((stiffness > 0) | (tau < jnp.inf)), tau, 0)

    def ceiling(self) -> int:
        return 1

    def checked(self, dtype: Any) -> PassiveAggressive:
        return PassiveAggressive(arguments.scalar(self.C, "C", dtype), arguments.flag(self.squared, "squared"))

    def invalid(self) -> Any:
        return ~(self.C > 0)


@public_pytree
@dataclasses.dataclass(frozen=True)
class Rule(BaseRule):
    """Your own rule: `fn(params, m, q)` takes two numbers and returns τ. `params` is traced.

    >>> import jax.numpy as jnp, jaxmargin as jm
    >>> def normalised(rate, m, q):
    ...     return jnp.where(m <= 0, rate / jnp.sqrt(q), 0)
    >>> print(jm.online([[3.0, 4.0]], [1], jm.rules.Rule(normalised, 5.0)).w)
    [3. 4.]
    """

    fn: Callable[[Any, jax.Array, jax.Array], Any] = dataclasses.field(metadata=_STATIC)
    params: Any = None

    def __call__(self, m: Any, q: Any) -> jax.Array:
        if jnp.ndim(m):
            return jax.vmap(self)(m, q)
        tau = jnp.asarray(self.fn(self.params, m, q))
        if tau.shape != ():
            raise ValueError(f"A rule's fn must return one number, not shape {tau.shape}.")
        return tau.astype(jnp.result_type(m))


def checked(rule: Any, dtype: Any) -> BaseRule:
    """A public function's `rule` argument, made to suit rows of this `dtype`."""
    if not isinstance(rule, BaseRule):
        raise TypeError(
            "rule must be rules.Perceptron(margin), rules.PassiveAggressive(C, squared) or rules.Rule(fn, params), "
            f"not {rule!r}."
        )
    return rule.checked(dtype)
