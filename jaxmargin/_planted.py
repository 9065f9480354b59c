"""Data with a known margin."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ._backend import hardware, lanes, programs
from ._backend.hardware import Hardware
from ._backend.numerics import epsilon, matmul, tiny
from ._checks import arguments, faults
from ._checks.faults import Fault
from ._online import orders


def planted(
    key: jax.Array, rows: int, features: int, *, margin: ArrayLike, noise: ArrayLike = 0.0
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """X in the unit ball, labels y, and a unit vector u with y u·x ≥ `margin` until a share `noise` of y is flipped.

    The rows are uniform in the ball, which is then opened along u to leave a gap of twice the margin. So the least
    margin comes close to `margin`. Both numbers may be traced, and neither changes what the key draws.

    >>> import jax, jaxmargin as jm
    >>> X, y, u = jm.planted(jax.random.key(0), 1000, 5, margin=0.25)
    >>> print(f"{jm.margin(X, y, u):.2f}", jm.radius(X) <= 1)
    0.25 True
    """
    if operator.index(rows) < 1 or operator.index(features) < 1:
        raise ValueError(f"There must be at least one row and one feature, not {rows} and {features}.")
    dtype = arguments.float_dtype(float)
    numbers = arguments.scalar(margin, "margin", dtype), arguments.scalar(noise, "noise", dtype)
    return faults.conclude(*_planted(arguments.key(key), *numbers, int(rows), int(features), hardware.current()))


@programs.jit("rows", "features", "hardware")
def _planted(key: jax.Array, margin: jax.Array, noise: jax.Array, rows: int, features: int, hardware: Hardware) -> Any:
    def draw_all(_: None, many: Any) -> Any:
        at_once = hardware.side_by_side(lanes.count(many))
        return lanes.each(
            functools.partial(_draw, rows=rows, features=features, hardware=hardware), *many, at_once=at_once
        )

    return lanes.run_sharing(draw_all, lambda _: 1, None, (key, margin, noise))


def _draw(key: jax.Array, margin: jax.Array, noise: jax.Array, rows: int, features: int, hardware: Hardware) -> Any:
    def lengths(vectors: jax.Array) -> jax.Array:
        return jnp.maximum(jnp.linalg.norm(vectors, axis=-1), tiny(vectors) ** 0.5)

    for_u, for_rows, for_flips = jax.random.split(key, 3)
    u = jax.random.normal(for_u, (features,), margin.dtype)
    u /= lengths(u)
    # A point on a sphere of two more dimensions has a shadow that is uniform in the ball.
    drawn = jax.random.normal(for_rows, (rows, features + 2), margin.dtype)
    ball = drawn[:, :features] / lengths(drawn)[:, None]
    height = matmul(ball, u)
    y, across = jnp.where(height < 0, -1, 1).astype(margin.dtype), ball - height[:, None] * u[None, :]
    # Room for the rounding of these rows, and of whoever measures them.
    slack = (8 + 2 * features**0.5) * epsilon(margin)
    least, top = jnp.minimum(margin + slack, 1 - slack), 1 - slack
    lifted = least + (top - least) * jnp.abs(height)
    narrowing = jnp.sqrt(jnp.maximum(top**2 - lifted**2, 0) / jnp.maximum(1 - height**2, slack))
    X = (y * lifted)[:, None] * u[None, :] + narrowing[:, None] * across
    flipped = orders.whole_order(orders.seeds(for_flips, rows), rows, 0, hardware) < jnp.round(noise * rows).astype(
        jnp.int32
    )
    fault = faults.first({Fault.PLANTED: ~((margin >= 0) & (margin < 1) & (noise >= 0) & (noise <= 1))})
    return faults.spoil((X, jnp.where(flipped, -y, y), u), fault > 0), fault
