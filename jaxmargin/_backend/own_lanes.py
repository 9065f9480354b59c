"""A call that `vmap` splits among devices, when its lanes are sharded along an Explicit mesh axis.

JAX would batch the call's operations one by one, and its types cannot follow our loops and gathers. Instead each
device maps the whole call over its own lanes, under `shard_map`. `custom_vmap` could say that too, but it cannot be
transposed, so the call is a primitive. Its derivatives are such calls again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import meshes

Flat = Callable[..., Sequence[Any]]

_call = Primitive("on_own_lanes")
_call.multiple_results = True


def call(function: Callable[[Any], Any], tree: Any) -> Any:
    """`function(tree)`, where `function` closes over no traced value."""
    leaves, given = jax.tree.flatten(tree)
    returned = []

    def flat(*leaves: Any) -> list[Any]:
        outputs, structure = jax.tree.flatten(function(jax.tree.unflatten(given, leaves)))
        returned.append(structure)
        return outputs

    outputs = _bind(flat, [jnp.asarray(leaf) for leaf in leaves])
    return jax.tree.unflatten(returned[0], outputs)


def _bind(function: Flat, inputs: Sequence[Any]) -> Any:
    return _call.bind(*inputs, function=function, types=tuple(jax.make_jaxpr(function)(*inputs).out_avals))


_call.def_impl(lambda *inputs, function, types: jax.jit(function)(*inputs))
_call.def_abstract_eval(lambda *_, function, types: types)
mlir.register_lowering(_call, mlir.lower_fun(lambda *inputs, function, types: function(*inputs)))


def _mapped_outputs(function: Flat, inputs: Sequence[Any], mapped: list[bool]) -> list[bool]:
    """Which outputs differ among lanes. The others must stay shared, as a kernel's values are through them."""
    found = []

    @custom_vmap
    def probe(*values: Any) -> None:
        return None

    @probe.def_vmap
    def note(size: int, flags: Any, *values: Any) -> tuple[None, None]:
        found.extend(flags[0])
        return None, None

    def unsplit(value: Any, flag: bool) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(value)
        shape, spec = (
            ((2, *kind.shape[1:]), (None, *tuple(kind.sharding.spec)[1:])) if flag else (kind.shape, kind.sharding.spec)
        )
        return jax.ShapeDtypeStruct(shape, kind.dtype, sharding=kind.sharding.update(spec=jax.P(*spec)))

    probed = jax.vmap(lambda *inputs: probe(list(function(*inputs)), inputs), _axes(mapped))
    jax.eval_shape(probed, *map(unsplit, inputs, mapped, strict=True))
    return found


def _axes(mapped: list[bool]) -> tuple[int | None, ...]:
    return tuple(0 if flag else None for flag in mapped)


def _batch(inputs: Sequence[Any], axes: Sequence[Any], *, function: Flat, types: Any) -> Any:
    mapped = [axis is not None for axis in axes]
    inputs = [
        jnp.asarray(value) if axis is None else jnp.moveaxis(value, axis, 0)
        for value, axis in zip(inputs, axes, strict=True)
    ]
    differing = _mapped_outputs(function, inputs, mapped)

    each = jax.vmap(lambda *one: tuple(function(*one)), _axes(mapped), _axes(differing))

    def on_own_lanes(*inputs: Any) -> Any:
        split = meshes.leading_split([value for value, flag in zip(inputs, mapped, strict=True) if flag])
        return split.run(each, inputs, tuple(mapped), tuple(differing)) if split else each(*inputs)

    return _bind(on_own_lanes, inputs), _axes(differing)


def _with(values: Sequence[Any], places: list[int], new: Sequence[Any]) -> list[Any]:
    replaced = dict(zip(places, new, strict=True))
    return [replaced.get(place, value) for place, value in enumerate(values)]


def _jvp(inputs: Sequence[Any], tangents: Sequence[Any], *, function: Flat, types: Any) -> Any:
    varying = [place for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    floats = [place for place, kind in enumerate(types) if jnp.issubdtype(kind.dtype, jnp.floating)]

    def changes(*given: Any) -> list[Any]:
        fixed = given[: len(inputs)]
        at = [fixed[place] for place in varying]
        found = jax.jvp(lambda *moved: function(*_with(fixed, varying, moved)), at, list(given[len(inputs) :]))[1]
        return [found[place] for place in floats]

    zeros = [ad.Zero(kind.to_tangent_aval()) for kind in types]
    return _bind(function, inputs), _with(zeros, floats, _bind(changes, [*inputs, *(tangents[k] for k in varying)]))


def _transpose(cotangents: Sequence[Any], *inputs: Any, function: Flat, types: Any) -> list[Any]:
    linear = [place for place, value in enumerate(inputs) if ad.is_undefined_primal(value)]
    known = [place for place in range(len(inputs)) if place not in linear]
    used = [place for place, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    like, nothing = [inputs[place].aval for place in linear], [None] * len(inputs)

    def transposed(*given: Any) -> Any:
        def along(*directions: Any) -> list[Any]:
            outputs = function(*_with(_with(nothing, known, given[: len(known)]), linear, directions))
            return [outputs[place] for place in used]

        with meshes.in_force(given):
            zeros = [jnp.zeros(kind.shape, kind.dtype, out_sharding=kind.sharding.spec) for kind in like]
            return jax.linear_transpose(along, *zeros)(list(given[len(known) :]))

    return _with(nothing, linear, _bind(transposed, [*(inputs[k] for k in known), *(cotangents[k] for k in used)]))


batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
