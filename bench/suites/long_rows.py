"""RBF fits on long rows, as images and embeddings are, most of them with many free support vectors."""

from functools import partial

import numpy as np

from .. import data
from ..case import OURS
from ._svc import fit_case, real_fit_case

_LIBRARIES = OURS, "intelex"


def _flipped(load, every):
    X, y = load()
    return X, np.where(np.arange(len(y)) % every == 0, -y, y)


def _embeddings(rows, width):
    X, classes = data.embeddings(rows, width, 20)
    return X, np.where(classes % 2, 1, -1).astype(np.float32)


def cases():
    mnist = partial(_flipped, partial(data.binary, "mnist", 16000), 20)
    yield fit_case("mnist (16,000 rows), every 20th label flipped, C=10", mnist, _LIBRARIES, "mnist", C=10)
    yield real_fit_case("mnist", 20000, _LIBRARIES, C=10, gamma=0.02)
    yield fit_case("1,000 x 20,000", partial(data.clouds, 1000, 20000, 3), _LIBRARIES)
    for rows, width in (20000, 384), (12000, 1024):
        noisy = partial(_flipped, partial(_embeddings, rows, width), 10)
        yield fit_case(f"{rows:,} x {width:,} embeddings, every 10th label flipped, C=10", noisy, _LIBRARIES, C=10)
