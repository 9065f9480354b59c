"""Fits along rising values of C, each starting from the one before."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._backend.numerics import tiny


class Start(NamedTuple):
    """The dual variables of an earlier fit, those of them that were free, and how much C has grown since."""

    alpha: Any
    free: Any = None
    growth: Any = None

    def guess(self) -> jax.Array:
        """Variables at their bound stay there, and the greater their share, the more the free ones follow."""
        if self.growth is None:
            return self.alpha
        filled = jnp.where(self.free, 0, self.alpha)
        share = abs(filled).sum() / (abs(self.alpha).sum() + tiny(filled))
        guess = filled * self.growth + (self.alpha - filled) * self.growth**share
        # A fit that failed leaves nothing to go on from.
        return jnp.where(jnp.isfinite(guess), guess, 0)


def follow(fit_at: Callable[[Any, Start], tuple[Any, Any]], Cs: Any, zeros: Any, scan: Callable[..., Any]) -> Any:
    """The reports of `fit_at(C, start)`, which gives a fit and a report. `scan` may be JAX's, or a loop on the host."""

    def step(last: tuple[Any, Any, Any], C: Any) -> Any:
        fit, report = fit_at(C, Start(*last[:2], C / last[2]))
        return (fit.iterate, fit.free, C), report

    return scan(step, (zeros, zeros > 0, Cs[0]), Cs)[1]
