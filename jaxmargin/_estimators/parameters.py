"""The values that each parameter may have. One name means the same in every estimator."""

from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_scalar

from .. import rules
from .._svm.formulations import LOSSES
from .._svm.plan import METHODS


class _Allowed(NamedTuple):
    types: Any = ()
    words: tuple[str, ...] = ()
    # For a number: the range from here to `most`, and which of its ends are included.
    least: float | None = None
    ends: str = "left"
    most: float = np.inf


_NONE = type(None)
_FLAG, _COUNT = _Allowed((bool, np.bool_)), _Allowed(Integral, least=1)
_POSITIVE = _Allowed(Real, least=0, ends="neither")
_ALLOWED = {
    **dict.fromkeys(("average", "break_ties", "fit_intercept", "refit", "shrinking", "shuffle", "warm_start"), _FLAG),
    **dict.fromkeys(("epochs", "max_iter", "max_updates"), _COUNT),
    **dict.fromkeys(("cache_size", "eta0", "intercept_scaling"), _POSITIVE),
    "C": _Allowed(Real, least=0, ends="right"),
    "Cs": _Allowed((Integral, Iterable), least=1),
    "class_weight": _Allowed((dict, _NONE), ("balanced",)),
    "coef0": _Allowed(Real, least=-np.inf, ends="neither"),
    "decision_function_shape": _Allowed(words=("ovr", "ovo")),
    "degree": _Allowed(Integral, least=0),
    "dual": _Allowed((bool, np.bool_), ("auto",)),
    "epsilon": _Allowed(Real, least=0),
    "gamma": _Allowed(Real, ("scale", "auto"), least=0),
    "gammas": _Allowed((Real, Iterable), ("scale", "auto"), least=0),
    "kernel": _Allowed(Callable, ("linear", "poly", "rbf", "sigmoid", "precomputed")),
    "loss": _Allowed(words=tuple(LOSSES)),
    "multi_class": _Allowed(words=("ovr", "crammer_singer")),
    "n_jobs": _Allowed((Integral, _NONE)),
    "nu": _Allowed(Real, least=0, ends="right", most=1),
    "penalty": _Allowed(words=("l2", "l1")),
    "probability": _Allowed((bool, np.bool_), ("deprecated",)),
    "random_state": _Allowed((Integral, np.random.RandomState, _NONE), least=0),
    "rule": _Allowed((rules.Perceptron, rules.PassiveAggressive, rules.Rule, _NONE)),
    "scoring": _Allowed((str, Callable, _NONE)),
    "solver": _Allowed(words=("auto", *METHODS)),
    "tol": _Allowed((Real, _NONE)),
    "verbose": _Allowed((Integral, np.bool_), least=0),
}
OF_SVMS = {"max_iter": _Allowed(Integral, least=-1), "tol": _POSITIVE}
OF_REGRESSORS = OF_SVMS | {"C": _POSITIVE}
OF_LINEAR_SVC = {"C": _POSITIVE, "max_iter": _Allowed(Integral, least=0), "tol": _POSITIVE}


class ParameterError(ValueError, TypeError):
    """Both, as scikit-learn's is."""


def check_parameters(model: Any, special: dict[str, _Allowed]) -> None:
    """Those that are not listed are checked by the scikit-learn function that takes them."""
    for name, value in model.get_params(deep=False).items():
        if (allowed := special.get(name) or _ALLOWED.get(name)) is not None:
            try:
                _check(value, f"The {name!r} parameter of {type(model).__name__}", allowed)
            except (TypeError, ValueError) as error:
                raise ParameterError(error) from None


def _check(value: Any, label: str, allowed: _Allowed) -> None:
    if allowed.words and (isinstance(value, str) or not allowed.types):
        if value not in allowed.words:
            raise ValueError(f"{label} cannot be {value!r}. Its words are: {', '.join(allowed.words)}.")
    elif allowed.least is None or not isinstance(value, Real):
        check_scalar(value, label, allowed.types)
    elif value != value:
        raise ValueError(f"{label} cannot be NaN.")
    else:
        check_scalar(
            value, label, allowed.types, min_val=allowed.least, max_val=allowed.most, include_boundaries=allowed.ends
        )
