"""The data sets: the real ones from JAXMARGIN_DATA, or generated ones of the same shapes."""

import lzma
import os
import zlib
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import normalize, scale

# Rows, features, share of nonzero entries, classes, and the mean squared norm of a row.
SHAPES = {
    "heart_scale": (270, 13, 1.0, 2, 8.0),
    "svmguide1": (3089, 4, 1.0, 2, 2e4),
    "mushrooms": (8124, 112, 0.19, 2, 21.0),
    "ijcnn1.val": (14990, 22, 0.6, 2, 1.3),
    "letter": (15000, 16, 1.0, 26, 2.5),
    "a9a": (32561, 123, 0.11, 2, 14.0),
    "w8a": (49749, 300, 0.04, 2, 12.0),
    "mnist": (60000, 784, 0.19, 10, 88.0),
    "sector": (6412, 55197, 0.003, 105, 1.0),
    "california": (20640, 8, 1.0, 20, 8.0),
    "cpusmall": (8192, 12, 1.0, 20, 12.0),
    "skin": (245057, 3, 1.0, 2, 6e4),
}


def path_of(name: str) -> Path | None:
    folder = os.environ.get("JAXMARGIN_DATA")
    paths = [Path(folder, name + suffix) for suffix in (".npz", ".svm.xz")] if folder else []
    return next((path for path in paths if path.exists()), None)


def _generate(name: str) -> tuple:
    rows, width, density, classes, norm = SHAPES[name]
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    X = scipy.sparse.random_array((rows, width), density=density, format="csr", rng=rng)
    X = X * np.sqrt(norm * rows / X.power(2).sum())
    scores = X @ rng.normal(size=(width, classes))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    return X, (scores + 0.2 * rng.normal(size=scores.shape)).argmax(axis=1) + (name != "mnist")


def classes(name: str, rows: int | slice | None = None, dtype: type = np.float32, sparse: bool = False) -> tuple:
    """The first `rows` with their own labels."""
    path = path_of(name)
    if path is None:
        X, y = _generate(name)
    elif path.suffix == ".npz":
        with np.load(path) as archive:
            X, y = archive["X"], archive["y"]
    else:
        with lzma.open(path) as file:
            X, y = load_svmlight_file(file)
    rows = rows if isinstance(rows, slice) else slice(rows)
    X, y = X[rows].astype(dtype), y[rows]
    if name == "mnist" and path is not None:
        X /= 255
    if sparse:
        X = scipy.sparse.csr_matrix(X)
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return X, y
    return X.toarray() if scipy.sparse.issparse(X) else X, y


def binary(name: str, rows: int | slice | None = None, dtype: type = np.float32, sparse: bool = False) -> tuple:
    """With labels ±1: A-M against N-Z, odd against even digits, or the first class against the rest."""
    X, y = classes(name, rows, dtype, sparse)
    positive = (
        y <= 13 if name == "letter" else y % 2 == 1 if name == "mnist" else y == (1 if name == "sector" else y.max())
    )
    return X, np.where(positive, 1, -1).astype(dtype)


def regression(name: str, rows: int | None = None) -> tuple:
    """With the features and the targets standardised."""
    X, y = classes(name, rows, np.float64)
    return scale(X).astype(np.float32), scale(np.float64(y)).astype(np.float32)


def clouds(
    rows: int, width: int, distance: float, positives: float = 0.5, flipped: float = 0.0, seed: int = 0
) -> tuple:
    """Two unit Gaussians whose centres are `distance` apart, with a share of the labels `flipped`."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(rows) < positives, 1, -1).astype(np.float32)
    X = rng.standard_normal((rows, width), np.float32) + y[:, None] * np.float32(distance / 2 / width**0.5)
    return X, np.where(rng.random(rows) < flipped, -y, y)


def blobs(rows: int, width: int, classes: int) -> tuple:
    """Unit Gaussians whose centres are about 6 apart."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    centres = rng.normal(size=(classes, width)) * 6 / (2 * width) ** 0.5
    return (centres[y] + rng.normal(size=(rows, width))).astype(np.float32), y


def documents(rows: int, words: int, length: int) -> tuple:
    """Sparse rows of unit norm whose columns follow Zipf's law, with noisy linear labels."""
    rng = np.random.default_rng(0)
    columns = (words ** rng.random(rows * length)).astype(np.int32) - 1
    places = np.repeat(np.arange(rows, dtype=np.int32), length), columns
    X = normalize(scipy.sparse.csr_matrix((np.ones(rows * length, np.float32), places), (rows, words)))
    scores = X @ rng.normal(size=words) + 0.2 * rng.normal(size=rows)
    return X, np.where(scores > np.median(scores), 1, -1).astype(np.float32)


def texts(rows: int, words: int, length: int) -> tuple:
    """`documents`, written out with a made-up word for each column."""
    X, y = documents(rows, words, length)
    return [" ".join(f"w{column}" for column in columns) for columns in np.split(X.indices, X.indptr[1:-1])], y


def embeddings(rows: int, width: int, classes: int, spread: float = 2.0) -> tuple:
    """Unit rows about unit centres, in classes of equal size. Their spectrum falls off, as learned ones do."""
    rng = np.random.default_rng(0)
    y, scales = rng.permutation(rows) % classes, np.arange(1, width + 1, dtype=np.float32) ** -0.5
    centres, noise = (normalize(rng.standard_normal((n, width), np.float32) * scales) for n in (classes, rows))
    return normalize(centres[y] + spread * noise), y
