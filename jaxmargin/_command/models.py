"""`jaxmargin fit` and `jaxmargin predict`."""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import mean_squared_error, r2_score

import jaxmargin as jm

from .._backend.memory import host_memory
from .._host.survey import dense
from . import reading


def fit(file: Path, path: Path, name: str, parameters: dict[str, Any], first_index: int | None) -> None:
    model = getattr(jm, name)()
    if unknown := sorted(set(parameters) - set(model.get_params())):
        raise ValueError(f"{name} has no parameter {unknown[0]}. It has: {', '.join(model.get_params())}.")
    if not path.parent.is_dir() or path.is_dir():
        raise ValueError(
            f"cannot save to {path}: " + ("it is a folder." if path.is_dir() else "there is no such folder.")
        )
    if path.exists() and path.samefile(file):
        raise ValueError(f"the model would overwrite its own data, {path}.")
    X, y, first = reading.read(file, first_index, labelled=is_classifier(model) or is_regressor(model))
    if 8 * X.shape[1] > (available := host_memory() // 16):
        raise MemoryError(f"{file} has {X.shape[1]:,} features, and the limit here is {available // 8:,}.")
    model.set_params(**parameters)
    X = dense(X) if parameters.get("kernel") == "precomputed" else X
    if is_classifier(model) and y.dtype.kind == "f" and (y != y.round()).any():
        raise ValueError(f"{name} needs classes, but {file} has labels that are not whole. For a regression, use SVR.")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", jm.ConvergenceWarning)
        try:
            score = _score(model, y, model.fit(X, y).predict(X))
        # What scikit-learn raises for some values that it takes on trust.
        except (TypeError, AttributeError) as error:
            raise ValueError(f"{name} cannot fit and predict with these parameters: {error}") from error
    if first is not None:
        model.first_index_ = first
    model.save(path)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print("jaxmargin: warning:", message, file=sys.stderr)
    vectors = getattr(model, "dual_coef_", None)
    print(
        f"{name}: {X.shape[0]:,} rows, {X.shape[1]:,} features"
        + ("" if vectors is None else f", {vectors.shape[1]:,} support vectors")
    )
    print("training", score)


def predict(path: Path, file: Path, output: Path | None, first_index: int | None) -> None:
    model = jm.load(path)
    first_index = getattr(model, "first_index_", None) if first_index is None else first_index
    model = getattr(model, "best_estimator_", model)
    if output is not None and output.exists() and any(map(output.samefile, (path, file))):
        raise ValueError(f"the predictions would overwrite {output}.")
    X, y, first = reading.read(file, 0, labelled=False)
    if first is not None:
        X = _as_wide_as(model, _from_first_index(X, first_index, model))
    elif X.shape[1] != model.n_features_in_:
        raise ValueError(f"X in {file} has {X.shape[1]:,} columns, but the model takes {model.n_features_in_:,}.")
    with warnings.catch_warnings():
        # A file has no feature names to match.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        predicted = model.predict(X)
    lines = "".join(f"{reading.name_of(label)}\n" for label in predicted)
    if output is None:
        sys.stdout.write(lines)
    else:
        output.write_text(lines, encoding="utf-8")
    if y is not None:
        print(_score(model, y, predicted), file=sys.stderr)


def _from_first_index(X: Any, first: int | None, model: Any) -> Any:
    """X has a column for each index from 0. One below the model's first goes last, as a feature that it never saw."""
    if first is None and not (X.indices == 0).any() and X.shape[1] != model.n_features_in_ + 1:
        raise ValueError(
            "this model was not fitted on svmlight text, so say where its indices begin: --first-index 0 or 1."
        )
    if first == 0 or (first is None and (X.indices == 0).any()):
        return X
    X.resize(X.shape[0], max(X.shape[1], model.n_features_in_ + 1))
    return scipy.sparse.hstack([X[:, 1:], X[:, :1]], "csr")


def _as_wide_as(model: Any, X: Any) -> Any:
    """The training rows were zero in any other feature. So those count only in a distance, where one stands for all."""
    width, kernel = model.n_features_in_, getattr(model, "_kernel", jm.Linear())
    X = scipy.sparse.csr_array(X)
    X.resize(X.shape[0], max(X.shape[1], width))
    known, unseen = X[:, :width], np.sqrt(X[:, width:].power(2).sum(axis=1))[:, None]
    if not kernel.takes_features:
        return known.toarray()
    if not (kernel.shift_invariant and unseen.any()):
        return known
    model._add_feature()
    return scipy.sparse.hstack([known, scipy.sparse.csr_array(unseen)], "csr")


def _score(model: Any, y: Any, predicted: np.ndarray) -> str:
    if is_regressor(model):
        fitted = f", R^2 {r2_score(y, predicted):.6g}" if len(y) > 1 else ""
        return f"mean squared error {mean_squared_error(y, predicted):.6g}{fitted}"
    if is_classifier(model) or (y is not None and set(y) == {-1, 1}):
        given = list(map(reading.name_of, y))
        right = sum(name == reading.name_of(label) for name, label in zip(given, predicted, strict=True))
        known = set(map(reading.name_of, getattr(model, "classes_", [-1, 1])))
        unknown = sum(name not in known for name in given)
        hint = f"; {unknown:,} have a label that the model does not know" * (unknown > 0)
        return f"accuracy {right / len(y):.4%} ({right:,} of {len(y):,}){hint}"
    return f"inliers {np.mean(predicted > 0):.4%} ({np.sum(predicted > 0):,} of {len(predicted):,})"
