"""A caller's own function as a compiled program on plain arrays, which is kept for any other that does the same."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from .._backend import programs


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


@dataclasses.dataclass(frozen=True)
class Arrays:
    """A pytree as plain arrays, which NumPy can cut and join without compiling anything."""

    structure: Any
    kinds: list[Any]
    data: list[Any]

    @classmethod
    def of(cls, tree: Any, *, traced: bool = False) -> Arrays:
        leaves, structure = jax.tree.flatten(tree)
        leaves = [leaf if isinstance(leaf, jax.Array) else np.asarray(leaf) for leaf in leaves]
        data = [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in leaves]
        kinds = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        return cls(structure, kinds, data if traced else jax.device_get(data))

    def rebuilt(self, data: Any) -> Any:
        pairs = zip(data, self.kinds, strict=True)
        leaves = [jax.random.wrap_key_data(part, dtype=kind.dtype) if _is_key(kind) else part for part, kind in pairs]
        return jax.tree.unflatten(self.structure, leaves)


@dataclasses.dataclass(frozen=True)
class _Computation:
    """Equal to another that does the same to its inputs, so that a new lambda or new data compiles nothing."""

    steps: Any
    jaxpr: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, jaxpr: Any) -> _Computation:
        made = [*jaxpr.constvars, *jaxpr.invars, *(var for step in jaxpr.eqns for var in step.outvars)]
        numbers = {id(var): number for number, var in enumerate(made)}

        def named(atoms: Any) -> tuple[Any, ...]:
            return tuple(
                (atom.aval, np.asarray(atom.val).tobytes() if isinstance(atom, Literal) else numbers[id(atom)])
                for atom in atoms
            )

        steps = [(step.primitive, tuple(step.params.items()), step.ctx, named(step.invars)) for step in jaxpr.eqns]
        return cls((named(made), len(jaxpr.constvars), *steps, named(jaxpr.outvars)), jaxpr)


@functools.lru_cache(16)
def _compiled(computation: _Computation, device: jax.Device) -> Any:
    jaxpr = computation.jaxpr

    def like(variables: Any) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype, weak_type=var.aval.weak_type) for var in variables]

    with jax.default_device(device):
        return (
            jax.jit(functools.partial(jax.core.eval_jaxpr, jaxpr))
            .lower(like(jaxpr.constvars), *like(jaxpr.invars))
            .compile()
        )


programs.ON_DROPPING.append(_compiled.cache_clear)


def placed(traced: Any, device: jax.Device) -> Callable[..., Any]:
    """What the function closes over becomes an argument. As a constant, XLA would copy it into the program."""
    return functools.partial(
        _compiled(_Computation.of(traced.jaxpr), device), jax.device_put(list(traced.consts), device)
    )
