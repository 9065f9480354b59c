"""Fewer kernels.

For a CPU, XLA compiles a kernel for every array that it stores, at several milliseconds each, and up to four for a
reduction. Only a reduction of several arrays gets one kernel for many results, so these functions are built on it.
"""

import collections
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import loops

_SHORT = 1024


def _reduce(values: Sequence[Any], identities: Sequence[Any], combine: Any) -> tuple[jax.Array, ...]:
    def step(left: Any, right: Any) -> Any:
        return tuple((lax.bitwise_or if a.dtype == bool else combine)(a, b) for a, b in zip(left, right, strict=True))

    if len(values) > 1:
        return lax.reduce(tuple(values), tuple(identities), step, (0,))
    # A reduction of one array would be taken apart again, as would one whose other result is unused.
    nothing = lax.broadcast(identities[0], values[0].shape)
    one, other = lax.reduce((values[0], nothing), tuple(identities) * 2, step, (0,))
    return step((one,), (other,))


def maxima(*values: jax.Array) -> tuple[jax.Array, ...]:
    """Of arrays of one shape along their first axis, in one pass. For a mask, that is whether any entry holds."""

    def lowest(dtype: Any) -> Any:
        return dtype.type(-np.inf if dtype.kind == "f" else 0 if dtype.kind == "b" else np.iinfo(dtype).min)

    # XLA vectorises the maximum of integers alone.
    as_integers = [value.dtype.kind == "f" and len(value) > _SHORT for value in values]
    keys = [_ordered(value) if flag else value for value, flag in zip(values, as_integers, strict=True)]
    found = _reduce(loops.varying(keys), loops.varying([lowest(key.dtype) for key in keys]), lax.max)
    return tuple(
        lax.bitcast_convert_type(_flipped(key), value.dtype) if flag else key
        for key, value, flag in zip(found, values, as_integers, strict=True)
    )


def _ordered(values: jax.Array) -> jax.Array:
    """Integers in the order of these floats, with NaN highest."""
    bits = lax.bitcast_convert_type(values, f"int{8 * values.dtype.itemsize}")
    return lax.select(lax.ne(values, values), lax.full_like(bits, np.iinfo(bits.dtype).max), _flipped(bits))


def _flipped(bits: jax.Array) -> jax.Array:
    zero, highest = bits.dtype.type(0), bits.dtype.type(np.iinfo(bits.dtype).max)
    return lax.select(lax.lt(bits, zero), lax.bitwise_xor(bits, highest), bits)


def tallies(*values: jax.Array) -> tuple[jax.Array, ...]:
    """The same for sums, which counts a mask. Floats are added one by one, so their sum is only rough."""
    terms = [value.astype(jnp.int32) if value.dtype == bool else value for value in values]
    return _reduce(loops.varying(terms), loops.varying([term.dtype.type(0) for term in terms]), lax.add)


def once[T](tree: T) -> T:
    """`tree`, with all its leaves of one shape computed by one kernel, and stored.

    Otherwise XLA would recompute a leaf for each entry that reads it, and then fail to vectorise the reader.
    """
    leaves, structure = jax.tree.flatten(tree)
    traced = {id(leaf): leaf for leaf in leaves if isinstance(leaf, jax.core.Tracer)}
    stored = dict(zip(traced, _once.bind(*traced.values()), strict=True)) if traced else {}
    return jax.tree.unflatten(structure, [stored.get(id(leaf), leaf) for leaf in leaves])


def _plus_nothing(*leaves: jax.Array) -> list[jax.Array]:
    by_shape, found = collections.defaultdict(list), list(leaves)
    # One operation cannot mix floats of two widths.
    widest = max((leaf.dtype.itemsize for leaf in leaves if leaf.dtype.kind == "f"), default=0)
    for place, leaf in enumerate(leaves):
        by_shape[leaf.shape, leaf.dtype.kind == "f" and leaf.dtype.itemsize < widest].append(place)
    for (shape, _), places in by_shape.items():
        # Minus zero is what changes no float.
        zeros = [np.asarray(-0.0).astype(leaves[place].dtype) for place in places]
        widths = [(0, 1, 0)] + [(0, 0, 0)] * len(shape)
        pairs = [lax.pad(leaves[place][None], zero, widths) for place, zero in zip(places, zeros, strict=True)]
        for place, total in zip(places, _reduce(pairs, zeros, lax.add), strict=True):
            found[place] = total
    return found


def _lower(context: Any, *leaves: Any, most_axes: float) -> Any:
    if any(kind.ndim > most_axes or any(map(export.is_symbolic_dim, kind.shape)) for kind in context.avals_in):
        return leaves
    plain = [jax.core.ShapedArray(kind.shape, kind.dtype) for kind in context.avals_in]
    return mlir.lower_fun(_plus_nothing)(context.replace(avals_in=plain, avals_out=plain), *leaves)


_once = Primitive("once")
_once.multiple_results = True
_once.def_impl(lambda *leaves: leaves)
_once.def_abstract_eval(lambda *kinds: kinds)
mlir.register_lowering(_once, lambda _, *leaves: leaves)
mlir.register_lowering(_once, functools.partial(_lower, most_axes=np.inf), platform="cpu")
# A GPU is better off recomputing a matrix than storing it.
mlir.register_lowering(_once, functools.partial(_lower, most_axes=1), platform="cuda")
batching.primitive_batchers[_once] = lambda leaves, axes: (_once.bind(*leaves), axes)
ad.primitive_jvps[_once] = lambda leaves, tangents: (_once.bind(*leaves), list(tangents))
