"""Saved models: a NumPy .npz archive of plain arrays and one JSON header. Nothing in it is executed.

docs/estimators.md gives the format, and schema.py what each estimator puts in it.
"""

import contextlib
import dataclasses
import inspect
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import sklearn.base
import sklearn.model_selection

import jaxmargin

from .._checks.status import Status
from .schema import FITTED, VERSION, from_version_1, from_version_2

FORMAT = "jaxmargin-model"

_KERNELS = ("Linear", "RBF", "Polynomial", "Sigmoid", "Precomputed")
_RULES = ("Perceptron", "PassiveAggressive")
_SPLITTERS = (
    "KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit", "PredefinedSplit",
    "ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit", "RepeatedKFold", "RepeatedStratifiedKFold",
    "LeaveOneOut", "LeavePOut", "LeaveOneGroupOut", "LeavePGroupsOut",
)  # fmt: skip


def _is(value: Any, module: Any, names: Collection[str]) -> bool:
    return type(value).__name__ in names and type(value) is getattr(module, type(value).__name__)


def _sections(model: Any) -> dict[str, Any]:
    names, state, parameters = FITTED[type(model).__name__], vars(model), model.get_params(deep=False)
    routing = sklearn.base.BaseEstimator.get_metadata_routing(model)
    methods = [method for method in ("fit", "partial_fit", "score") if hasattr(model, f"set_{method}_request")]
    known = {*parameters, *names.values()}
    return {
        "parameters": parameters,
        "fitted": {name: state[attribute] for name, attribute in names.items() if attribute in state},
        "requests": {method: getattr(routing, method).requests for method in methods if "_metadata_request" in state},
        "other": {key: value for key, value in state.items() if key not in known and not key.startswith("_")},
    }


def _estimator(name: str, sections: dict[str, Any], version: int) -> Any:
    kind = getattr(jaxmargin, name)
    if version == 1:
        sections = from_version_1(name, sections, list(kind().get_params(deep=False)))
    if version <= 2:
        sections = from_version_2(name, sections)
    # Parameters that a later release adds keep their defaults.
    model = kind(**sections["parameters"])
    model.__setstate__({FITTED[name][key]: value for key, value in sections["fitted"].items()} | sections["other"])
    with sklearn.config_context(enable_metadata_routing=True):
        for method, requests in sections["requests"].items():
            getattr(model, f"set_{method}_request")(**requests)
    return model


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON for `value`: a plain value as itself, anything else as [kind, contents]."""

    def each(items: Any) -> list[Any]:
        return [_encode(item, arrays) for item in items]

    name = type(value).__name__
    if isinstance(value, Status):
        return ["status", value.name]
    if isinstance(value, np.generic):
        return _encode(value.item(), arrays)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return ["list" if isinstance(value, list) else "tuple", each(value)]
    if isinstance(value, range):
        return ["range", [value.start, value.stop, value.step]]
    if isinstance(value, dict):
        return ["dict", [each(item) for item in value.items()]]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return ["objects", each(value)]
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return ["array", len(arrays) - 1]
    if hasattr(value, "__array__"):
        return _encode(np.asarray(value), arrays)
    if scipy.sparse.issparse(value):
        kind = "csr_array" if isinstance(value, scipy.sparse.sparray) else "csr_matrix"
        return [kind, each([value.data, value.indices, value.indptr, value.shape])]
    if isinstance(value, np.random.RandomState):
        return ["random_state", each(value.get_state())]
    if _is(value, jaxmargin, _KERNELS):
        return ["kernel", each([name, dataclasses.asdict(value)])]
    if _is(value, jaxmargin.rules, _RULES):
        return ["rule", each([name, dataclasses.asdict(value)])]
    if _is(value, sklearn.model_selection, _SPLITTERS):
        given = vars(value) | getattr(value, "cvargs", {})
        return ["splitter", each([name, {key: given[key] for key in inspect.signature(type(value)).parameters}])]
    if _is(value, jaxmargin, FITTED):
        return ["estimator", each([name, _sections(value)])]
    raise ValueError(
        f"This model holds {value!r}, which cannot be saved without pickling code. Use pickle or, if it is the cv or "
        "the scoring of an SVCCV, save its best_estimator_."
    )


def _read(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as entry:
        array = np.lib.format.read_array(entry, allow_pickle=False)
        # The checksum is tested at the end of the entry, which a damaged shape would stop short of.
        if entry.read():
            raise ValueError(f"{name} is longer than its shape")
    return array


def _decode(value: Any, archive: zipfile.ZipFile, version: int) -> Any:
    if not isinstance(value, list):
        return value
    kind, contents = value
    if kind == "status":
        return Status[contents]
    if kind == "array":
        return _read(archive, f"arr_{contents}")
    if kind == "dict":
        return {_decode(key, archive, version): _decode(item, archive, version) for key, item in contents}
    items = [_decode(item, archive, version) for item in contents]
    match kind, items:
        case "list", _:
            return items
        case "tuple", _:
            return tuple(items)
        case "range", _:
            return range(*items)
        case "objects", _:
            return np.array(items, object)
        case "csr_array" | "csr_matrix", [data, indices, starts, shape]:
            matrix = getattr(scipy.sparse, kind)((data, indices, starts), shape)
            matrix.check_format()
            return matrix
        case "random_state", _:
            generator = np.random.RandomState()
            generator.set_state(tuple(items))
            return generator
        case "kernel", [name, parameters] if name in _KERNELS:
            return getattr(jaxmargin, name)(**parameters)
        case "rule", [name, parameters] if name in _RULES:
            return getattr(jaxmargin.rules, name)(**parameters)
        case "splitter", [name, parameters] if name in _SPLITTERS:
            return getattr(sklearn.model_selection, name)(**parameters)
        case "estimator", [name, sections] if name in FITTED:
            return _estimator(name, sections, version)
    raise ValueError(f"unknown entry {kind!r}")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    arrays: list[np.ndarray] = []
    header = json.dumps({"format": FORMAT, "version": VERSION, "model": _encode(model, arrays)[1]})
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            np.savez(file, *arrays, header=np.frombuffer(header.encode(), np.uint8), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `model.save(path)` wrote, in this release or any earlier one, on any device."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(_read(archive, "header").tobytes())
                if header["format"] != FORMAT:
                    raise ValueError("it has another format")
                if header["version"] <= VERSION:
                    return _decode(["estimator", header["model"]], archive, header["version"])
        # Damage can reach any error of zipfile, of its decompressors, or of NumPy's parser.
        except Exception as error:
            raise ValueError(
                f"{os.fspath(path)} is not a jaxmargin model, or is truncated or damaged: {error}"
            ) from error
    raise ValueError(
        f"{os.fspath(path)} has format version {header['version']}, and this release reads up to {VERSION}. "
        "Upgrade jaxmargin."
    )
