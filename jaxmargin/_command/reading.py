"""From a file to rows and their labels."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Sequence
from compression import zstd
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.datasets import load_digits, load_svmlight_file
from sklearn.utils import check_array, check_X_y

from .._backend.memory import host_memory

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}


class Data(NamedTuple):
    # Without the columns that are all zero, which change no result.
    X: np.ndarray
    y: np.ndarray
    features: int
    classes: list[str]


def _parse(text: str) -> tuple[Any, np.ndarray]:
    # LIBSVM reads a value that follows its colon after spaces.
    return load_svmlight_file(io.BytesIO(re.sub(r":[ \t]+", ":", text).encode()), zero_based=True)


def _read_svmlight(path: Path) -> tuple[Any, np.ndarray]:
    with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
        text = file.read()
    try:
        return _parse(text)
    except (ValueError, OverflowError) as error:
        # The parser does not say where, so halve the lines until one is left.
        lines, first = text.split("\n"), 1
        while len(lines) > 1:
            half = len(lines) // 2
            try:
                _parse("\n".join(lines[:half]))
                lines, first = lines[half:], first + half
            except ValueError, OverflowError:
                lines = lines[:half]
        if isinstance(error, OverflowError):
            raise ValueError(f"line {first} has an index above the limit of {2**31 - 1:,}") from error
        raise ValueError(
            f"line {first}, {lines[0][:40]!r}, is not svmlight, which is one label and then index:value pairs in "
            f"rising order, separated by spaces ({str(error)[:80]})"
        ) from error


def _read_npz(path: Path, labelled: bool) -> tuple[Any, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        if not ({"X", "y"} if labelled else {"X"}) <= set(archive):
            wanted = "arrays X and y" if labelled else "an array X"
            raise ValueError(f"it must hold {wanted}, but holds {', '.join(archive) or 'nothing'}")
        return archive["X"], archive.get("y")


def read(path: Path, first_index: int | None = None, *, labelled: bool = True) -> tuple[Any, Any, int | None]:
    """X, y and, for svmlight, the index of the first column. Unless that is given, it is 0 only if the file uses 0."""
    try:
        X, y = _read_npz(path, labelled) if (archive := path.suffix.lower() == ".npz") else _read_svmlight(path)
        if X.shape[:1] == (0,):
            raise ValueError("it holds no rows")
        if not archive:
            lowest = 0 if (X.indices == 0).any() or not X.nnz else 1
            if (first_index := lowest if first_index is None else first_index) > lowest:
                raise ValueError("it uses index 0, so its first index cannot be 1")
            X = X[:, 1:] if first_index else X
        if y is None:
            return check_array(X, input_name="X"), None, None
        y = y.astype(str) if y.dtype.kind == "S" else y
        X, y = check_X_y(X, y[:, 0] if y.shape[1:] == (1,) else y, accept_sparse="csr")
        return X, y, None if archive else first_index
    except UnicodeDecodeError as error:
        raise ValueError(
            f"cannot read {path}: it is not UTF-8 text, or is compressed but not named .gz, .bz2, .xz or .zst"
        ) from error
    except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error, zstd.ZstdError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or str(error).splitlines()[0]}"
        ) from error


def name_of(label: Any) -> str:
    return f"{label:.15g}" if isinstance(label, np.floating) else str(label)


def _find(labels: np.ndarray, wanted: str) -> Any:
    try:
        whole = labels.dtype.kind in "iu" and wanted.lstrip("-").isdecimal()
        wanted = str(int(wanted)) if whole else name_of(np.float64(wanted)) if labels.dtype.kind in "iuf" else wanted
        return labels[[name_of(label) for label in labels].index(wanted)]
    except ValueError:
        raise ValueError(f"there is no label {wanted}. The labels are {_listing(labels)}.") from None


def _listing(labels: np.ndarray) -> str:
    return ", ".join(map(name_of, labels[:12])) + ", ..." * (len(labels) > 12)


def two_classes(path: Path | None, classes: Sequence[str] | None) -> Data:
    X, y = load_digits(return_X_y=True) if path is None else read(path)[:2]
    labels = np.unique(y)
    classes = classes or (("8", "3") if path is None else None)
    if classes is None and len(labels) != 2:
        advice = "Pick two with --classes A B." if len(labels) > 2 else "The study needs two."
        raise ValueError(f"{path} has {len(labels)} label{'s' * (len(labels) > 1)}: {_listing(labels)}. {advice}")
    positive, negative = labels[::-1] if classes is None else (_find(labels, wanted) for wanted in classes)
    if positive == negative:
        raise ValueError("--classes needs two different labels.")

    chosen = (y == positive) | (y == negative)
    rows = scipy.sparse.csr_array(X[chosen], dtype=np.float64)
    columns, renumbered = np.unique(rows.indices, return_inverse=True)
    shape = rows.shape[0], max(len(columns), 1)
    needed, available = 8 * shape[0] * shape[1], host_memory() // 8
    if needed > available:
        raise MemoryError(
            f"the study needs the rows dense, {needed / 1e9:.1f} GB, and the limit here is {available / 1e9:.1f} GB."
        )
    dense = scipy.sparse.csr_array((rows.data, renumbered, rows.indptr), shape).toarray()
    return Data(dense, np.where(y[chosen] == positive, 1.0, -1.0), X.shape[1], [name_of(positive), name_of(negative)])
