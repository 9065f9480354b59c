"""Shapes and dtypes of the public functions' arguments, checked while tracing."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._backend import meshes
from . import faults

_ALIGNMENT = 64


def array(value: Any, name: str, *, may_be_split: bool = False) -> Any:
    """`value` as something that `jit` accepts. NumPy arrays stay on the host, which saves a dispatch.

    Unless it `may_be_split`, every device gets all of a sharded array.
    """
    if hasattr(value, "todense"):
        raise TypeError(
            f"{name} is sparse ({type(value).__name__}), and the functions take dense arrays. Pass {name}.todense(), "
            "or give a SciPy sparse matrix to an estimator."
        )
    if dataclasses.is_dataclass(value):
        raise TypeError(f"{name} must be an array, not a whole {type(value).__name__}. Pass the field that you mean.")
    if not isinstance(value, jax.Array | np.ndarray):
        value = jnp.asarray(value) if _holds_jax_arrays(value) else np.asarray(value)
    if not (value.dtype.kind in "biu" or jnp.issubdtype(value.dtype, jnp.floating)):
        raise TypeError(f"{name} must hold real numbers, not {value.dtype}.")
    return value if may_be_split or isinstance(value, np.ndarray) else meshes.whole(value)


def _holds_jax_arrays(value: Any) -> bool:
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))


def aligned(shape: tuple[int, ...], dtype: Any, allocate: Any = np.empty) -> np.ndarray:
    """JAX on a CPU uses an aligned array in place, and copies any other."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def owned(value: Any, dtype: Any) -> Any:
    """`value` in `dtype`, safe from the caller: JAX may read a NumPy array after the call, or keep it."""
    if not isinstance(value, np.ndarray):
        return value.astype(dtype)
    copy = aligned(value.shape, dtype) if value.size > 4096 else np.empty(value.shape, dtype)
    with np.errstate(over="ignore"):
        copy[...] = value
    return copy


def float_dtype(dtype: Any) -> np.dtype:
    """The dtype in which input of `dtype` is computed."""
    wide = np.dtype(dtype).itemsize >= (8 if jnp.issubdtype(dtype, jnp.floating) else 4)
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32))


def count_dtype() -> np.dtype:
    return np.dtype(jax.dtypes.canonicalize_dtype(np.int64))


def matrix(value: Any, name: str = "X", *, may_be_empty: bool = False, may_be_split: bool = False) -> Any:
    value = array(value, name, may_be_split=may_be_split)
    if value.ndim != 2:
        raise ValueError(f"{name} must have shape (rows, features), not {value.shape}.")
    if value.shape[1] == 0 or (value.shape[0] == 0 and not may_be_empty):
        raise ValueError(f"{name} needs at least one row and one feature, but has shape {value.shape}.")
    return owned(value, float_dtype(value.dtype))


def vector(value: Any, name: str, length: int, dtype: Any, per: str = "row", each: int = 1) -> Any:
    value, shape = array(value, name), (length,) if each == 1 else (length, each)
    if value.shape != shape:
        raise ValueError(f"{name} must have one entry per {per}, shape {shape}, not {value.shape}.")
    return owned(value, dtype)


def scalar(value: Any, name: str, dtype: Any) -> Any:
    value = array(value, name)
    if value.shape != ():
        raise ValueError(f"{name} must be one number, not shape {value.shape}. Use jax.vmap for many.")
    return owned(value, dtype)


def lines(value: Any, name: str, classes: int | None, features: int, dtype: Any) -> Any:
    """A weight vector or, with `classes`, one for each."""
    if classes is None:
        return vector(value, name, features, dtype, per="feature")
    if (value := array(value, name)).shape != (classes, features):
        raise ValueError(f"{name} must have shape (classes, features), {(classes, features)}, not {value.shape}.")
    return owned(value, dtype)


def biases(value: Any, name: str, classes: int | None, dtype: Any) -> Any:
    """One number or, with `classes`, perhaps one for each."""
    if classes is None or array(value, name).ndim == 0:
        return scalar(value, name, dtype)
    return vector(value, name, classes, dtype, per="class")


def counts(value: Any, name: str) -> Any:
    value = array(value, name)
    if value.ndim != 1 or value.size == 0:
        raise ValueError(f"{name} must be a list of at least one whole number, not shape {value.shape}.")
    if value.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {value.dtype}.")
    largest = min(np.iinfo(count_dtype()).max, np.iinfo(value.dtype).max)
    return owned(value.clip(max=largest), count_dtype())


def count(value: Any, name: str) -> Any:
    """A step limit as an int32. Anything larger can never be reached, and is capped."""
    if isinstance(value, int | np.integer):
        value = min(int(value), np.iinfo(np.int32).max)
    if array(value, name).dtype.kind not in "iu":
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    return scalar(value, name, np.int32)


def key(value: Any) -> Any:
    if np.ndim(value) == 0 and not jax.dtypes.issubdtype(jnp.asarray(value).dtype, jax.dtypes.prng_key):
        raise TypeError("key must be a JAX key, such as jax.random.key(0), not a number.")
    return value


def mask(where: Any, length: int) -> Any:
    if where is None:
        return np.ones(length, bool)
    if (dtype := array(where, "where").dtype) != np.dtype(bool):
        raise TypeError(f"where must be a boolean mask, not {dtype}.")
    return vector(where, "where", length, bool)


def row_weights(weights: Any, X: Any) -> Any:
    return np.ones(X.shape[0], X.dtype) if weights is None else vector(weights, "weights", X.shape[0], X.dtype)


def examples(X: Any, y: Any, *, may_be_split: bool = False) -> tuple[Any, Any]:
    X = matrix(X, may_be_split=may_be_split)
    return X, vector(y, "y", X.shape[0], X.dtype)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, and cannot be traced. Got {value!r}.")
    return bool(value)


def classes(value: Any) -> int:
    if isinstance(value, jax.core.Tracer) or np.ndim(value) or np.asarray(value).dtype.kind not in "iu":
        raise TypeError(f"classes must be the number of classes, an integer that is not traced. Got {value!r}.")
    if value < 2:
        raise ValueError(f"classes must be at least 2, not {value}.")
    return int(value)


def classes_if_any(value: Any) -> int | None:
    return None if value is None else classes(value)


def is_infinite(value: Any, name: str) -> bool:
    """Whether it is known to be, which a traced number is not."""
    return not faults.is_traced(value) and bool(np.all(np.asarray(array(value, name)) == np.inf))
