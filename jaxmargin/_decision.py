"""Scores of a fitted model on new rows."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from . import _models
from ._backend import hardware, meshes, programs
from ._backend.hardware import Hardware
from ._backend.placement import placed
from ._checks import arguments, faults
from ._matrices.rows import DenseRows
from ._models import Fit, Separator
from ._online import voting


@placed
def decision(fit: Fit, X_train: ArrayLike | None, X_new: ArrayLike, *, using: str | None = None) -> jax.Array:
    """The score w·x + b, or Σ coefᵢ K(xᵢ, x) + b, of each row of `X_new`. Its sign is the predicted label.

    A fit with many classes gives (rows, classes), and the largest score of a row predicts.

    Memory is bounded, and only the support vectors are read. `X_train` may be None for a linear model, and
    with `Precomputed()`, where `X_new` is K(new, train). A fit without a model gives NaN, as does a row that
    holds NaN.

    `using` picks a Perceptron's model: "last", or "mean", which needs `average=True`. The default is the mean for a
    run that keeps one. "vote" needs `record=True` and `X_train`. It is the sum, over the rounds of that call, of the
    sign of the score after each; with many classes, it counts the rounds after which each had the highest score.

    >>> import jaxmargin as jm
    >>> fit = jm.svm([[0.0], [2.0]], [-1, 1], C=10.0)
    >>> print(jm.decision(fit, None, [[0.5], [4.0]]).round(2))
    [-0.5  3. ]
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be the result of an SVM or a Perceptron, not {type(fit).__name__}.")
    model = _models.of_fit(fit, using)
    X_new = arguments.matrix(X_new, "X_new", may_be_empty=True, may_be_split=True)
    history = meshes.whole(getattr(fit, "history", None)) if using == "vote" else None
    if not model.kernel.takes_features or (model.kernel.explicit and history is None):
        X_train, width = None, len(model.vector)
    elif X_train is None:
        raise ValueError("X_train is needed: a kernel model, or a vote, is a sum over its training rows.")
    else:
        X_train = arguments.matrix(X_train, "X_train")
        rows, width = len(model.vector if history is None else history.used), X_train.shape[1]
        if X_train.shape[0] != rows:
            raise ValueError(f"The fit was made on {rows} rows, but X_train has {X_train.shape[0]}.")
        if model.kernel.explicit and width != len(model.vector):
            raise ValueError(f"The fit was made on {len(model.vector)} features, but X_train has {width}.")
    if X_new.shape[1] != width:
        raise ValueError(f"X_new must have {width} columns for this fit, not {X_new.shape[1]}.")
    inputs, device = (*model[:3], X_train, X_new), hardware.current()
    if history is not None:
        return voting.scores(model.kernel, history, X_train, meshes.whole(X_new), device)
    if X_train is not None and programs.host_can_run(inputs):
        # Imported late, since traced calls need none of SciPy.
        from ._host import eager

        if (scores := eager.scores(model, X_train, X_new)) is not None:
            return scores
    return _scores_on_own_rows(inputs, device) if meshes.leading_split(X_new) else _scores(*inputs, hardware=device)


@programs.jit("hardware", only_calls=True)
def _scores_on_own_rows(inputs: Any, hardware: Hardware) -> jax.Array:
    split = meshes.leading_split(inputs[-1])
    assert split is not None
    return split.run(functools.partial(_scores, hardware=hardware), inputs, (False, False, False, False, True), True)


@programs.jit("hardware")
def _scores(kernel: Any, vector: jax.Array, b: jax.Array, X: Any, X_new: jax.Array, hardware: Hardware) -> jax.Array:
    dtype = jnp.promote_types(vector.dtype, X_new.dtype)
    X, vector, b, X_new = jax.tree.map(lambda leaf: leaf.astype(dtype), (X, vector, b, meshes.whole(X_new)))
    if X_new.shape[0] == 0:
        return jnp.zeros((0, *vector.shape[1:]), dtype)
    # A failed lane computes on harmless values, so that it adds exactly zero to a gradient that lanes share.
    failed = faults.not_finite((vector, b))
    model = Separator(kernel.harmless(), jnp.where(failed, 0, vector), b)
    return jnp.where(failed, jnp.nan, model.sums(DenseRows(X), DenseRows(X_new), hardware) + (b[None] if b.ndim else b))
