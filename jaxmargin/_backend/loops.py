"""Control flow that also works under `shard_map`, and that each kind of device runs well."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def varying[T](tree: T) -> T:
    """Inside `shard_map`, mark every leaf as differing among devices, as a loop's carry must be."""
    axes = jax.sharding.get_abstract_mesh().manual_axes
    if not axes:
        return tree

    def mark(leaf: Any) -> jax.Array:
        leaf = jnp.asarray(leaf)
        missing = tuple(axis for axis in axes if axis not in jax.typeof(leaf).manual_axis_type.varying)
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(mark, tree)


def select[T](condition: jax.Array, if_true: T, if_false: T) -> T:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


def select_rows[T](conditions: jax.Array, if_true: T, if_false: T) -> T:
    """`select`, with a condition for each entry of the leading axis."""
    return jax.tree.map(lambda a, b: jnp.where(lax.expand_dims(conditions, range(1, a.ndim)), a, b), if_true, if_false)


def select_from[T](index: jax.Array, options: Sequence[T]) -> T:
    return functools.reduce(
        lambda chosen, k: select(index == k, options[k], chosen), range(1, len(options)), options[0]
    )


def while_loop[T](keep_going: Callable[[T], jax.Array], step: Callable[[T], T], start: T, unroll: int = 1) -> T:
    """`lax.while_loop`. With `unroll`, a GPU waits for the host only once per that many steps."""

    def block(carry: T) -> T:
        if unroll == 1:
            return varying(step(carry))
        return fori_loop(unroll, lambda _, carry: select(keep_going(carry), step(carry), carry), carry)

    return lax.while_loop(keep_going, block, varying(start))


def fori_loop[T](
    count: Any, step: Callable[[jax.Array, T], T], start: T, loop: Callable[..., Any] = lax.while_loop
) -> T:
    def counted(carry: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
        index, value = carry
        return index + 1, varying(step(index, value))

    first = jnp.int32(0) if isinstance(count, int) else varying(jnp.int32(0))
    return loop(lambda carry: carry[0] < count, counted, (first, varying(start)))[1]


def scan[T](step: Callable[[T, Any], tuple[T, Any]], start: T, inputs: Any) -> tuple[T, Any]:
    return lax.scan(lambda carry, item: varying(step(carry, item)), varying(start), inputs)


def cond[T](condition: jax.Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    return lax.cond(condition, lambda: varying(if_true()), lambda: varying(if_false()))
