"""`SVC` where the pairs of classes are very many. Watch the peak memory too."""

from functools import partial

import numpy as np

from .. import data
from ..case import OURS, Case
from ._svc import fitting, make

_LIBRARIES = OURS, "scikit-learn"


def _predicting(library, rows, X, y):
    return partial(make(library).fit(X, y).predict, np.resize(X, (rows, X.shape[1])))


def _accuracy(X, y, answer):
    predicted = answer.predict(X[:200]) if hasattr(answer, "predict") else answer[:200]
    return (predicted == y[: len(predicted)]).mean()


def cases():
    tiny, sector = partial(data.embeddings, 3000, 128, 1000), partial(data.classes, "sector", None, np.float64, True)
    for name, load, contender in (
        ("fit, 1,000 classes of 3 rows", tiny, fitting),
        ("the same, linear", tiny, partial(fitting, kernel="linear")),
        ("predict 1 row, 1,000 classes", tiny, lambda library, X, y: _predicting(library, 1, X, y)),
        ("predict 300 rows, 1,000 classes", tiny, lambda library, X, y: _predicting(library, 300, X, y)),
        (
            "predict 30,000 rows, 100 classes",
            partial(data.embeddings, 3000, 32, 100),
            lambda library, X, y: _predicting(library, 30000, X, y),
        ),
        ("fit, sector, linear", sector, partial(fitting, kernel="linear")),
    ):
        contenders = {library: partial(contender, library) for library in _LIBRARIES}
        yield Case(name, load, contenders, _accuracy, slack=0.01, source="sector" if load is sector else None)
