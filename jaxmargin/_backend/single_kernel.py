"""Loops that XLA's CPU back end compiles as one function, instead of dispatching each operation.

That is 3 to 10 times faster on short vectors. The tag that asks for it is undocumented, and fragile: the compiler
fails on an operation that it would give to a library, several threads or several devices, and aborts the process on an
argument that its optimiser has left unread. `while_loop` takes any loop, and sees to both.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive, jaxprs_in_params
from jax.interpreters import mlir

from . import loops

_LONGEST_VECTOR = 2048
# These cost the same however large their operand is.
_IN_PLACE = {"dynamic_update_slice", "pvary"}
_PLAIN = {
    "abs", "add", "and", "bitcast_convert_type", "broadcast_in_dim", "concatenate", "convert_element_type", "div",
    "dynamic_slice", "eq", "ge", "gt", "iota", "le", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "reduce_max",
    "reduce_min", "reduce_sum", "reshape", "select_n", "shift_right_arithmetic", "slice", "squeeze", "sub", "xor",
    # For the user's own rule.
    "clamp", "exp", "integer_pow", "log", "log1p", "logistic", "rsqrt", "sign", "sqrt", "square", "tanh",
}  # fmt: skip


def while_loop[T](keep_going: Callable[[T], jax.Array], step: Callable[[T], T], start: T) -> T:
    """`loops.while_loop`, as one kernel if it is simple enough and is neither batched nor differentiated."""
    start = loops.varying(start)
    test, body = jax.make_jaxpr(keep_going)(start), jax.make_jaxpr(lambda carry: loops.varying(step(carry)))(start)
    leaves, structure = jax.tree.flatten(start)

    def plain(inputs: Any, never: Any = False) -> list[jax.Array]:
        test_constants, body_constants, carry = inputs
        return lax.while_loop(
            lambda carry: jax.core.eval_jaxpr(test.jaxpr, test_constants, *carry)[0] ^ never,
            lambda carry: jax.core.eval_jaxpr(body.jaxpr, body_constants, *carry),
            carry,
        )

    inputs = jax.tree.map(jnp.asarray, (list(test.consts), list(body.consts), leaves))
    able = _is_simple(test.jaxpr) and _is_simple(body.jaxpr) and all(leaf.size for leaf in jax.tree.leaves(inputs))
    if able and jax.device_count() > 1:
        return jax.tree.unflatten(structure, lax.cond(_partitioned.bind(), plain, _tagged(plain), inputs))
    return jax.tree.unflatten(structure, (_tagged(plain) if able else plain)(inputs))


def _lower_partitioned(context: Any) -> list[Any]:
    axes = context.module_context.axis_context
    if hasattr(axes, "manual_axes"):
        return [mlir.ir_constant(np.bool_(not set(axes.mesh.auto_axes) <= set(axes.manual_axes)))]
    return [mlir.ir_constant(np.bool_(getattr(axes, "num_devices", 1) > 1))]


# Whether XLA may split operations among devices, and so put collectives in the loop. Only lowering can tell.
_partitioned = Primitive("partitioned")
_partitioned.def_impl(lambda: np.bool_(True))
_partitioned.def_abstract_eval(lambda: jax.core.ShapedArray((), np.bool_))
mlir.register_lowering(_partitioned, _lower_partitioned, cacheable=False)


def _is_simple(jaxpr: Any) -> bool:
    def allowed(equation: Any) -> bool:
        name = equation.primitive.name
        if inner := list(jaxprs_in_params(equation.params)):
            return all(map(_is_simple, inner))
        touched = equation.invars if name.startswith("reduce") else equation.outvars
        return name in _IN_PLACE or (name in _PLAIN and all(var.aval.size <= _LONGEST_VECTOR for var in touched))

    return all(map(allowed, jaxpr.eqns))


def _never(inputs: Any) -> jax.Array:
    """False, in a way that XLA can only find out by reading every input: no square is 2 modulo 4."""
    ones = [
        lax.slice(leaf, (0,) * leaf.ndim, (1,) * leaf.ndim).astype(bool).reshape(()) for leaf in jax.tree.leaves(inputs)
    ]
    count = sum((one.astype(jnp.int32) for one in ones), jnp.int32(0))
    return (count * count) & 3 == 2


def _tagged[T](plain: Callable[..., T]) -> Callable[[Any], T]:
    @custom_vmap
    def unless_batched(inputs: Any) -> T:
        # The barrier keeps XLA from moving a constant into the kernel, which would leave its argument unread.
        outputs = jax.jit(lambda inputs: plain(inputs, _never(inputs)))(jax.tree.map(lax.optimization_barrier, inputs))
        return set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")

    @unless_batched.def_vmap
    def batched(size: int, flags: Any, inputs: Any) -> Any:
        outputs = jax.vmap(plain, (jax.tree.map(lambda flag: 0 if flag else None, flags[0]),), axis_size=size)(inputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    run = jax.custom_jvp(lambda inputs: unless_batched(inputs))
    run.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return run
