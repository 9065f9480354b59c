"""Regression, ν and one class, with the RBF kernel. intelex has no `OneClassSVM`."""

import importlib
from functools import partial

import numpy as np

from .. import checks, data
from ..case import OURS, Case
from ._svc import LIBRARIES


def _fitting(library, name, parameters, X, y):
    cache = {} if library == OURS else {"cache_size": 4000}
    model = getattr(importlib.import_module(LIBRARIES[library]), name)(**parameters, **cache)
    return lambda: model.fit(X, y)


def _objective(X, y, model):
    """The dual's, to be maximised. `NuSVC` has rescaled its coefficients, which is undone."""
    if not checks.converged(model):
        return np.nan
    coef, vectors = checks.dense(model.dual_coef_).ravel(), X[model.support_]
    gain = coef @ y[model.support_]
    if type(model).__name__ == "SVR":
        gain -= model.epsilon * np.abs(coef).sum()
    elif type(model).__name__ != "NuSVR":
        coef, gain = coef * model.nu * len(X) / np.abs(coef).sum(), 0
    return gain - checks.squared_norm(vectors, coef, gamma=checks.gamma_of(model, X)) / 2


def estimators(name, parameters):
    libraries = [library for library in LIBRARIES if library != "intelex" or name != "OneClassSVM"]
    return {library: partial(_fitting, library, name, parameters) for library in libraries}


def label(name, source, parameters):
    return ", ".join([name, source, *(f"{key}={value}" for key, value in parameters.items())])


def _case(name, source, load, **parameters):
    contenders = estimators(name, parameters)
    return Case(label(name, source, parameters), partial(load, source), contenders, _objective, source=source)


def cases():
    for source in ("california", "cpusmall"):
        for C in (1, 10):
            yield _case("SVR", source, data.regression, C=C)
    yield _case("NuSVC", "letter", data.binary)
    for source in ("ijcnn1.val", "a9a"):
        yield _case("OneClassSVM", source, data.binary)
    yield _case("NuSVR", "cpusmall", data.regression)
