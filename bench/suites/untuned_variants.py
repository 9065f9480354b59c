"""Regression, ν and one class on data and kernels that nothing was tuned on: as estimators, functions and under `jit`.

The check is the mean size of the first rows' scores.
"""

from functools import partial

import numpy as np

from .. import checks, data
from ..case import OURS, Case
from .variants import estimators, label

_FUNCTIONS = {"SVR": "svr", "NuSVR": "nu_svr", "NuSVC": "nu_svm", "OneClassSVM": "one_class_svm"}


def _function(name, parameters, jitted, X, y):
    import jax

    import jaxmargin as jm

    options, gamma = dict(parameters), 1 / (X.shape[1] * X.var(dtype=np.float64))
    kernel = {"rbf": jm.RBF(gamma), "poly": jm.Polynomial(3, gamma), "linear": jm.Linear()}[
        options.pop("kernel", "rbf")
    ]
    call = partial(getattr(jm, _FUNCTIONS[name]), kernel=kernel, **options)
    return partial(jax.jit(call) if jitted else call, *jax.device_put((X,) if name == "OneClassSVM" else (X, y)))


def _mean_size(X, y, model):
    if hasattr(model, "fit"):
        scores = getattr(model, "decision_function", model.predict)(X[:500])
    else:
        from jaxmargin import decision

        scores = decision(model, X, X[:500])
    return np.abs(scores).mean() if checks.converged(model) else np.nan


def _waves(rows, width):
    X, _ = data.clouds(rows, width, 0)
    rng = np.random.default_rng(1)
    along = X @ rng.normal(size=(width, 2)) / width**0.5
    return X, np.float32(np.sin(2 * along[:, 0]) + along[:, 1] + 0.1 * rng.normal(size=rows))


def _case(name, shape, **parameters):
    load = partial(_waves, *shape) if name.endswith("SVR") else partial(data.clouds, *shape, 3)
    contenders = estimators(name, parameters) | {
        f"{OURS}, {way}": partial(_function, name, parameters, way == "jit") for way in ("function", "jit")
    }
    title = label(name, "{:,} x {:,}".format(*shape), parameters)
    return Case(title, load, contenders, _mean_size, better=0, slack=1e-2)


def cases():
    yield _case("SVR", (400, 6))
    yield _case("SVR", (3500, 55), C=20)
    yield _case("SVR", (8000, 600))
    yield _case("SVR", (6000, 30), kernel="linear")
    yield _case("SVR", (5000, 12), kernel="poly")
    yield _case("NuSVR", (10000, 20), nu=0.2)
    yield _case("NuSVR", (3000, 200), kernel="linear", C=0.1)
    yield _case("NuSVC", (1200, 25))
    yield _case("NuSVC", (10000, 500), nu=0.3)
    yield _case("NuSVC", (12000, 40), kernel="linear", nu=0.3)
    yield _case("OneClassSVM", (700, 8), nu=0.1)
    yield _case("OneClassSVM", (20000, 60), nu=0.05)
