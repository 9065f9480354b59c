"""How many mistakes an online learner can make, beside a comparator u that the caller gives."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .. import _models
from .._backend import hardware, programs
from .._backend.placement import placed
from .._checks import arguments, faults
from .._checks.faults import Fault
from . import _formulas
from ._comparator import Measures, measure, outward


def _measure(X: Any, y: Any, u: Any, bias: bool, classes: Any, where: Any) -> Measures:
    (X, y), bias = arguments.examples(X, y), arguments.flag(bias, "bias")
    if getattr(u, "bias", False) and not bias:
        faults.raise_for(Fault.UNEXPECTED_BIAS)
    classes = arguments.classes_if_any(_models.classes_of(u) if classes is None else classes)
    u = _models.given(u, X, using="last", classes=classes)
    return measure(X, y, u, arguments.mask(where, len(y)), bias, hardware.current())


def _concluded(bound: jax.Array, measures: Measures, found: dict[Fault, Any]) -> tuple[jax.Array, jax.Array]:
    fault = jnp.where(measures.fault > 0, measures.fault, faults.first(found))
    return faults.spoil(outward(bound), fault > 0), fault


@placed
def novikoff(
    X: ArrayLike,
    y: ArrayLike,
    u: Any,
    *,
    margin: ArrayLike = 0.0,
    bias: bool = False,
    classes: int | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """The most updates that either Perceptron makes, in any order and any number of epochs: ‖u‖² (L² + 2 `margin`).

    Here u is scaled so that min y u·x = 1, and the bound is infinite unless u separates. The source is
    Novikoff, "On convergence proofs on perceptrons", 1962.

    >>> import jax.numpy as jnp, jaxmargin as jm
    >>> int(jm.bounds.novikoff(3 * jnp.eye(3), jnp.ones(3), jnp.ones(3)))
    3

    Args:
        X: The rows.
        y: Labels, -1 or +1, or with many classes from 0.
        u: A fit with any kernel, a vector w, or a pair (w, b).
        margin: That of `rules.Perceptron`.
        bias: Whether the Perceptron being bounded has a bias, which is a constant feature 1. If it has none,
            u must have none.
        classes: Their number, if w has a line for each; a fit tells it. Then L² is doubled, in every bound.
        where: A mask of the rows to use.
    """
    measures = _measure(X, y, u, bias, classes, where)
    return faults.conclude(*_novikoff(measures, arguments.scalar(margin, "margin", measures.margins.dtype)))


@programs.jit()
def _novikoff(measures: Measures, margin: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _concluded(_formulas.novikoff(measures, margin), measures, {Fault.RULE: faults.wrong_weights(margin)})


@placed
def hinge(
    X: ArrayLike,
    y: ArrayLike,
    u: Any,
    counts: ArrayLike,
    *,
    bias: bool = False,
    tight: bool = False,
    classes: int | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """A bound on the mistakes of one run that started at w = 0, on any data: a² + a√H + H.

    Here a = ‖u‖ L, and H is the hinge loss of u, unscaled, summed over the run's mistakes. `counts` is the
    run's mistakes per row, from `record=True`. With `tight`, the bound is a²/2 + (a/2)√(a² + 4H) + H, which is
    never larger. The other arguments are those of `novikoff`. The source is Mohri, Rostamizadeh and Talwalkar,
    Foundations of Machine Learning, chapter 8.

    >>> import jaxmargin as jm
    >>> X, y = [[1.0], [2.0], [-1.0]], [1, -1, -1]
    >>> run = jm.online_perceptron(X, y, record=True)
    >>> print(run.mistakes, f"{jm.bounds.hinge(X, y, [0.5], run.counts):.2f}")
    3 5.73
    """
    measures = _measure(X, y, u, bias, classes, where)
    counts = arguments.array(counts, "counts")
    counts = arguments.vector(counts, "counts", measures.margins.shape[0], counts.dtype)
    return faults.conclude(*_hinge(measures, counts, arguments.flag(tight, "tight")))


@programs.jit("tight")
def _hinge(measures: Measures, counts: jax.Array, tight: bool) -> tuple[jax.Array, jax.Array]:
    counts = jnp.where(measures.margins == jnp.inf, 0, counts)
    spoiled = jnp.issubdtype(counts.dtype, jnp.integer) and jnp.any(counts == jnp.iinfo(counts.dtype).max)
    formula = _formulas.Hinge(tight)
    bound = formula(*formula.terms(measures, counts.astype(measures.margins.dtype)))
    return _concluded(bound, measures, {Fault.COUNTS: faults.bad_weights(counts) | spoiled})


@placed
def freund_schapire(
    X: ArrayLike,
    y: ArrayLike,
    u: Any,
    *,
    epochs: ArrayLike = 1,
    bias: bool = False,
    classes: int | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """The most mistakes that the Perceptron makes in `epochs` passes, in any order, on any data: (‖u‖ L + √Σh²)².

    Here h is the hinge loss of u, unscaled, in each round. The other arguments are those of `novikoff`. The source is
    Freund and Schapire, "Large margin classification using the perceptron algorithm", Machine Learning 37, 1999.

    >>> import jaxmargin as jm
    >>> print(f"{jm.bounds.freund_schapire([[2.0], [1.0]], [1, -1], [1.0]):.1f}")
    16.0
    """
    measures = _measure(X, y, u, bias, classes, where)
    return faults.conclude(*_over_all_rounds(measures, arguments.count(epochs, "epochs"), _formulas.FreundSchapire()))


@placed
def passive_aggressive(
    X: ArrayLike,
    y: ArrayLike,
    u: Any,
    *,
    C: ArrayLike = np.inf,
    squared: bool = False,
    epochs: ArrayLike = 1,
    bias: bool = False,
    classes: int | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """The same for `rules.PassiveAggressive(C)`: max(L², 1/C) (‖u‖² + 2C Σh).

    With `squared` it is (L² + 1/2C) (‖u‖² + 2C Σh²). With an infinite C, both are `novikoff`.

    >>> import jaxmargin as jm
    >>> print(f"{jm.bounds.passive_aggressive([[2.0], [1.0]], [1, -1], [1.0], C=0.5):.1f}")
    12.0
    """
    measures, limit = _measure(X, y, u, bias, classes, where), arguments.count(epochs, "epochs")
    formula = _formulas.PassiveAggressive.of(C, squared, measures.margins.dtype)
    return faults.conclude(*_over_all_rounds(measures, limit, formula, np.inf == formula.rule.C))


@programs.jit()
def _over_all_rounds(measures: Measures, epochs: jax.Array, formula: Any, hard: Any = False) -> Any:
    bound = formula(*formula.terms(measures, epochs.astype(measures.margins.dtype)))
    bound = jnp.where(hard, _formulas.novikoff(measures), bound)
    return _concluded(bound, measures, {Fault.LIMIT: epochs < 1, Fault.RULE: formula.invalid()})
