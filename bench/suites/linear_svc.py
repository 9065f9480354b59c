"""`LinearSVC` on many classes, to the same primal objective. A peer that stops short counts with the time it took."""

import importlib
from functools import partial

import numpy as np

from .. import checks, data
from ..case import OURS, Case

_LIBRARIES = {OURS: OURS, "scikit-learn": "sklearn.svm"}
SETS = {
    "mnist": partial(data.classes, "mnist", dtype=np.float64),
    "letter": partial(data.classes, "letter", dtype=np.float64),
    "20,000 x 384, 100 classes": partial(data.embeddings, 20000, 384, 100),
    "sector": partial(data.classes, "sector", dtype=np.float64, sparse=True),
}
SETTINGS = {"default": {}, "hinge": {"loss": "hinge"}, "crammer_singer": {"multi_class": "crammer_singer"}}


def _fitting(module, parameters, X, y):
    model = importlib.import_module(module).LinearSVC(random_state=0, **parameters)
    return lambda: model.fit(X, y)


def objective(X, y, model):
    scores, norm = X @ model.coef_.T + model.intercept_, np.sum(model.coef_**2) + np.sum(model.intercept_**2)
    own = y[:, None] == model.classes_
    if model.multi_class == "ovr":
        losses = np.maximum(0, 1 - np.where(own, scores, -scores)) ** (1 if model.loss == "hinge" else 2)
    else:
        losses = np.maximum(0, 1 - scores[own] + np.where(own, -np.inf, scores).max(axis=1))
    return norm / 2 + model.C * losses.sum() if checks.converged(model) else np.nan


def cases():
    for setting, parameters in SETTINGS.items():
        for name, load in SETS.items():
            contenders = {library: partial(_fitting, module, parameters) for library, module in _LIBRARIES.items()}
            source = name if name in data.SHAPES else None
            yield Case(f"{name}, {setting}", load, contenders, objective, better=-1, source=source)
