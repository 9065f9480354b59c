"""Arrays that are sharded along Explicit mesh axes, which are part of an array's type.

The solvers index and loop in ways that such types cannot follow, so each device runs them on its own part, under
`shard_map`. Auto axes cannot be seen while tracing, and are left to the compiler.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.sharding import NamedSharding, PartitionSpec


class Split(NamedTuple):
    """The mesh axis, or tuple of them, over which a leading axis is sharded."""

    mesh: Any
    axis: Any

    def run[T](self, function: Callable[..., T], inputs: Any, split_inputs: Any, split_outputs: Any) -> T:
        """`function(*inputs)` on each device's part. The last two are pytree prefixes that say what is split."""

        def specs(flags: Any) -> Any:
            return jax.tree.map(lambda split: PartitionSpec(self.axis) if split else PartitionSpec(), flags)

        def place(split: bool, part: Any) -> Any:
            return jax.tree.map(lambda leaf: _resharded(leaf, self, split), part)

        options: dict[str, Any] = {"mesh": self.mesh, "axis_names": _names(self.axis), "check_vma": False}
        mapped = jax.shard_map(function, in_specs=specs(split_inputs), out_specs=specs(split_outputs), **options)
        with jax.sharding.use_abstract_mesh(self.mesh):
            return mapped(*jax.tree.map(place, split_inputs, inputs))


def _spec(leaf: Any) -> tuple[Any, ...]:
    return tuple(jax.typeof(leaf).sharding.spec) if isinstance(leaf, jax.Array) else ()


def _resharded(leaf: Any, split: Split, leading: bool) -> Any:
    """Other mesh axes are left as they are, for an inner `vmap` to use."""
    spec = [None if _names(entry) & _names(split.axis) else entry for entry in _spec(leaf)]
    return jax.sharding.reshard(leaf, PartitionSpec(*([split.axis, *spec[1:]] if leading else spec)))


def _names(entry: Any) -> frozenset[Any]:
    return frozenset(entry if isinstance(entry, tuple) else (entry,)) - {None}


def explicit_mesh(tree: Any) -> Any:
    """The mesh with Explicit axes that a traced leaf is on, or None."""
    found = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer))
    return next((mesh for mesh in found if mesh.explicit_axes), None)


def in_force(tree: Any) -> contextlib.AbstractContextManager[Any]:
    """Put new arrays on the mesh of `tree`, as if the caller had set it. Some operations cannot mix the two kinds."""
    mesh = explicit_mesh(tree) if jax.sharding.get_abstract_mesh().empty else None
    return contextlib.nullcontext() if mesh is None else jax.sharding.use_abstract_mesh(mesh)


def leading_split(tree: Any) -> Split | None:
    """How the first leaf whose leading axis is sharded is split."""
    for leaf in jax.tree.leaves(tree):
        if any(_spec(leaf)[:1]):
            return Split(jax.typeof(leaf).sharding.mesh, _spec(leaf)[0])
    return None


def whole[T](tree: T) -> T:
    """`tree` with every device holding all of each leaf."""

    def gathered(leaf: Any) -> Any:
        if not any(_spec(leaf)):
            return leaf
        mesh = (jax.typeof(leaf) if isinstance(leaf, jax.core.Tracer) else leaf).sharding.mesh
        # Many collectives in flight at once can deadlock CPU devices that share few cores.
        found = jax.sharding.reshard(leaf, NamedSharding(mesh, PartitionSpec()))
        return found if isinstance(found, jax.core.Tracer) else found.block_until_ready()

    return jax.tree.map(gathered, tree)
