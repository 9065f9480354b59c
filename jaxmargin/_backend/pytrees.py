"""The pytrees that users hold."""

import json
from typing import Any

import jax
import numpy as np
from jax import export


def _serialise(static: Any) -> bytes:
    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        raise TypeError(f"A result that holds {value!r} cannot be exported. Return the fields that you need instead.")

    return json.dumps(static, default=plain).encode()


def public_pytree[T](kind: type[T]) -> type[T]:
    """Register a dataclass with JAX, and with `jax.export` under its public name."""
    jax.tree_util.register_dataclass(kind)
    export.register_pytree_node_serialization(
        kind,
        serialized_name=f"jaxmargin.{kind.__name__}",
        serialize_auxdata=_serialise,
        deserialize_auxdata=lambda text: tuple(json.loads(text)),
    )
    return kind
