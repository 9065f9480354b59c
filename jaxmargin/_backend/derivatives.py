"""Derivatives that cost nothing unless they are used: of inputs that do not vary, and of what has none."""

from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def _refuse(*_: Any, message: str) -> NoReturn:
    raise NotImplementedError(message)


def _transpose(cotangent: Any, tangent: Any, *, message: str) -> list[None]:
    return [None] if isinstance(cotangent, ad.Zero) else _refuse(message=message)


# A tangent that can be traced and dropped, but not computed.
_missing = Primitive("no_derivative")
_missing.def_abstract_eval(lambda tangent, *, message: tangent)
_missing.def_impl(_refuse)
mlir.register_lowering(_missing, _refuse)
ad.deflinear2(_missing, _transpose)
batching.defvectorized(_missing)


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)


def without_derivative[T](message: str, function: Callable[..., T], *inputs: Any) -> T:
    """`function(*inputs)`. Differentiating any float in the result raises `message`."""

    @jax.custom_jvp
    def depending(outputs: T, inputs: Any) -> T:
        return outputs

    @depending.defjvp
    def rule(primals: Any, tangents: Any) -> Any:
        total = sum(jnp.sum(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(tangents[1]) if _is_float(leaf))
        missing = _missing.bind(total, message=message)

        def tangent(leaf: jax.Array) -> Any:
            return missing.astype(leaf.dtype) * jnp.ones_like(leaf) if _is_float(leaf) else zero_from_primal(leaf)

        return depending(*primals), jax.tree.map(tangent, primals[0])

    return depending(function(*lax.stop_gradient(inputs)), inputs)


def jvp_of_varying(function: Any, inputs: Any, tangents: Any, *, has_aux: bool = False) -> Any:
    """`jax.jvp` along only the inputs that vary: a zero tangent of X would cost as much as any."""
    leaves, structure = jax.tree.flatten(inputs)
    varying = {k: leaf for k, leaf in enumerate(jax.tree.leaves(tangents)) if not isinstance(leaf, SymbolicZero)}

    def of_varying(values: dict[int, jax.Array]) -> Any:
        return function(jax.tree.unflatten(structure, [values.get(k, leaf) for k, leaf in enumerate(leaves)]))

    return jax.jvp(of_varying, ({k: leaves[k] for k in varying},), (varying,), has_aux=has_aux)
