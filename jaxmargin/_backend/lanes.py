"""Control over how `jax.vmap` runs its lanes.

A list of lanes is a pytree whose leaves have a leading axis: one entry per lane, or a single entry for all.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from . import indexing


@custom_vmap
def in_any_lane(mask: jax.Array) -> jax.Array:
    """`mask`, or under `vmap` its union over the lanes. Work that depends on that alone is shared."""
    return mask


@in_any_lane.def_vmap
def _union(size: int, batched: Any, mask: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_lane(jnp.any(mask, axis=0)), False


def single(tree: Any) -> Any:
    """A list of lanes that all hold `tree`."""
    return jax.tree.map(lambda leaf: leaf[None], tree)


def count(lanes: Any) -> int:
    return next((leaf.shape[0] for leaf in jax.tree.leaves(lanes) if leaf.shape[0] != 1), 1)


def map_lanes(function: Callable[[Any], Any], lanes: Any, at_once: int) -> Any:
    """Apply `function` to each of a list of lanes, `at_once` at a time."""
    leaves, structure = jax.tree.flatten(lanes)
    common = [leaf[0] if leaf.shape[0] == 1 else None for leaf in leaves]
    mapped = [None if leaf.shape[0] == 1 else leaf for leaf in leaves]

    def lane(own: list[Any]) -> Any:
        return function(
            jax.tree.unflatten(structure, [a if b is None else b for a, b in zip(common, own, strict=True)])
        )

    size = count(lanes)
    if size == 1:
        return single(lane(mapped))
    if at_once <= 1 or size == 0:
        return lax.map(lane, mapped)
    if at_once >= size:
        return jax.vmap(lane)(mapped)
    # Equal groups, filled up by repeating lanes, so that the lane is compiled once.
    groups = indexing.tiles_in(size, at_once)
    members = (jnp.arange(groups * indexing.tiles_in(size, groups)) % size).reshape(groups, -1)
    results = lax.map(lambda group: jax.vmap(lane)(jax.tree.map(lambda leaf: leaf[group], mapped)), members)
    return jax.tree.map(lambda leaf: leaf.reshape(members.size, *leaf.shape[2:])[:size], results)


def each(function: Callable[..., Any], *lists: Any, at_once: int) -> Any:
    """`map_lanes`, with a list for each argument."""
    return map_lanes(lambda lane: function(*lane), lists, at_once)


def run_sharing(run: Callable[[Any, Any], Any], at_once: Callable[[int], int], shared: Any, lane: Any) -> Any:
    """`run(shared, lanes)` on one lane, such that `vmap` adds lanes to the list instead of batching `run`.

    However deep the `vmap`s are nested, lanes with the same `shared` reach `run` together. Where `shared`
    differs, `at_once(lanes in each list)` lists run side by side.
    """
    batchable = custom_vmap(run)

    @batchable.def_vmap
    def rule(size: int, batched: Any, shared: Any, lanes: Any) -> Any:
        lists = jax.tree.map(lambda leaf, flag: leaf if flag else leaf[None], (shared, lanes), tuple(batched))
        inner = next((leaf.shape[1] for leaf in jax.tree.leaves(lists[1]) if leaf.shape[1] != 1), 1)
        if any(jax.tree.leaves(batched[0])):
            together = at_once(inner)
            results = map_lanes(lambda both: (run if together > 1 else batchable)(*both), lists, together)
        else:
            results = batchable(shared, jax.tree.map(functools.partial(_merge, size, inner), lists[1]))
            results = jax.tree.map(lambda leaf: leaf.reshape(size, inner, *leaf.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return jax.tree.map(lambda leaf: leaf[0], batchable(shared, single(lane)))


def _merge(outer: int, inner: int, leaf: jax.Array) -> jax.Array:
    if leaf.shape[:2] == (1, 1):
        return leaf[0]
    return jnp.broadcast_to(leaf, (outer, inner, *leaf.shape[2:])).reshape(outer * inner, *leaf.shape[2:])
