"""Scores of a fitted model on new rows."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ._core import arguments, faults, features, programs, tuning
from ._core.expansion import expand
from ._core.kernels import BaseKernel, Precomputed
from ._core.tuning import Tuning
from ._perceptron.result import PerceptronResult
from ._svm.result import SVMResult

Fit = SVMResult | PerceptronResult


def model_of(fit: Fit, using: str | None = None) -> tuple[Any, Any]:
    """w, or coef for a kernel model, and b."""
    averaged = isinstance(fit, PerceptronResult) and fit.sums is not None
    if using not in (None, "last", "mean"):
        raise ValueError(f"using must be 'last' or 'mean', not {using!r}.")
    if using == "mean" and not averaged:
        raise ValueError("using='mean' needs a run of online_perceptron with average=True.")
    if isinstance(fit, PerceptronResult) and averaged and using != "last":
        return fit.coef_mean if fit.w is None else fit.w_mean, fit.b_mean
    return fit.coef if fit.w is None else fit.w, fit.b


def decision(fit: Fit, X_train: ArrayLike | None, X_new: ArrayLike, *, using: str | None = None) -> jax.Array:
    """The score w·x + b, or Σ coefᵢ K(xᵢ, x) + b, of each row of `X_new`. Its sign is the predicted label.

    Memory is bounded, and only the support vectors are read. `X_train` may be None for a linear model, and
    with `Precomputed()`, where `X_new` is K(new, train). A fit without a model gives NaN, as does a row that
    holds NaN.

    `using` picks a Perceptron's model: "last", or "mean", which needs `average=True`. The default is the mean for a
    run that keeps one.

    >>> import jaxmargin as jm
    >>> fit = jm.svm([[0.0], [2.0]], [-1, 1], C=10.0)
    >>> print(jm.decision(fit, None, [[0.5], [4.0]]).round(2))
    [-0.5  3. ]
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be the result of an SVM or a Perceptron, not {type(fit).__name__}.")
    if jnp.ndim(fit.b):
        raise ValueError("fit holds many lanes. Use jax.vmap(jm.decision, in_axes=(0, None, None)).")
    X_new = arguments.matrix(X_new, "X_new", may_be_empty=True)
    weights, b = model_of(fit, using)
    if fit.w is not None or isinstance(fit.kernel, Precomputed):
        X_train, width = None, weights.shape[0]
    elif X_train is None:
        raise ValueError("X_train is needed: a kernel model is a sum over its training rows.")
    else:
        X_train = arguments.matrix(X_train, "X_train")
        width = X_train.shape[1]
        if X_train.shape[0] != weights.shape[0]:
            raise ValueError(f"The fit was made on {weights.shape[0]} rows, but X_train has {X_train.shape[0]}.")
    if X_new.shape[1] != width:
        raise ValueError(f"X_new must have {width} columns for this fit, not {X_new.shape[1]}.")
    return scores(fit.kernel if fit.w is None else None, X_train, weights, b, X_new, tuning.current())


@programs.jit("tuning")
def scores(
    kernel: BaseKernel | None, X: Any, weights: jax.Array, b: jax.Array, X_new: Any, tuning: Tuning
) -> jax.Array:
    """Without a kernel, `weights` is w."""
    dtype = jnp.promote_types(weights.dtype, X_new.dtype)
    X, weights, b, X_new = jax.tree.map(lambda leaf: leaf.astype(dtype), (X, weights, b, X_new))
    if X_new.shape[0] == 0:
        return jnp.zeros(0, dtype)
    # A failed lane computes on harmless values, so that it adds exactly zero to a gradient that lanes share.
    failed = faults.not_finite((weights, b))
    weights = jnp.where(failed, 0, weights)
    if kernel is None:
        values = features.times(X_new, weights)
    else:
        values = expand(kernel.harmless(), X, weights, X_new, tuning, weights != 0)
    return jnp.where(failed, jnp.nan, values + b)
