"""Bad values: found by traced code, raised as errors when the call turns out to be concrete."""

import decimal
import enum
import warnings
from typing import Any

import jax
import jax.numpy as jnp

from .status import ConvergenceWarning, HasStatus, Status


class Fault(enum.IntEnum):
    NONE = 0
    WEIGHTS = enum.auto()
    NO_ROWS = enum.auto()
    LABELS = enum.auto()
    CLASS_LABELS = enum.auto()
    TARGETS = enum.auto()
    FEATURES = enum.auto()
    ASYMMETRIC = enum.auto()
    ONE_CLASS = enum.auto()
    COST = enum.auto()
    EPSILON = enum.auto()
    NU = enum.auto()
    NU_TOO_LARGE = enum.auto()
    TOLERANCE = enum.auto()
    LIMIT = enum.auto()
    KERNEL = enum.auto()
    RULE = enum.auto()
    SNAPSHOTS = enum.auto()
    PLANTED = enum.auto()
    INIT = enum.auto()
    NO_SEPARATOR = enum.auto()
    SEPARATOR = enum.auto()
    NO_SEPARATION = enum.auto()
    UNEXPECTED_BIAS = enum.auto()
    INDEFINITE = enum.auto()
    COUNTS = enum.auto()
    CONFIDENCE = enum.auto()
    RADIUS = enum.auto()
    RHO = enum.auto()
    OVERFLOW = enum.auto()
    STEP = enum.auto()


_CAUSES = {
    Fault.WEIGHTS: "weights must be finite and not negative.",
    Fault.NO_ROWS: "No rows are left: every row is masked out or has weight zero.",
    Fault.LABELS: "y must hold only the labels -1 and +1. For 0/1 labels, pass 2 * y - 1.",
    Fault.CLASS_LABELS: "labels must be whole numbers from 0 to classes - 1.",
    Fault.TARGETS: "y holds NaN or infinity in a row that is in use.",
    Fault.FEATURES: "X holds NaN or infinity in a row that is in use.",
    Fault.ASYMMETRIC: "With Precomputed(), X must be a Gram matrix, but it is not symmetric.",
    Fault.ONE_CLASS: "An SVM with a bias needs both classes, but the rows in use hold only one class.",
    Fault.COST: "C must be positive, and C times each weight must be finite in the dtype of X.",
    Fault.EPSILON: "epsilon must be finite and not negative.",
    Fault.NU: "nu must be above 0 and at most 1.",
    Fault.NU_TOO_LARGE: "The specified nu is infeasible: it cannot exceed twice the smaller class's share.",
    Fault.TOLERANCE: "tol must be positive and finite.",
    Fault.LIMIT: "epochs must be at least 1, and max_steps and max_updates at least 0.",
    Fault.KERNEL: "The kernel's parameters must be finite, and gamma must not be negative.",
    Fault.RULE: "A rule's margin must be finite and not negative, and its C must be positive.",
    Fault.SNAPSHOTS: "snapshots must be numbers of rounds, which cannot be negative.",
    Fault.PLANTED: "margin must be at least 0 and below 1, and noise must be from 0 to 1.",
    Fault.STEP: "The rule's fn gave NaN or infinity, or steps so large that the scores overflow the dtype of X.",
    Fault.INIT: "init holds NaN or infinity, or comes from a call with invalid input.",
    Fault.NO_SEPARATOR: "This fit has no separator: its status is NOT_SEPARABLE.",
    Fault.SEPARATOR: "The separator holds NaN or infinity, or comes from a call with invalid input.",
    Fault.NO_SEPARATION: "(w, b) does not separate the rows, so it has no canonical form.",
    Fault.UNEXPECTED_BIAS: "u has a bias but the Perceptron has none. Pass bias=True, or fit u with bias=False.",
    Fault.INDEFINITE: (
        "The hard margin, the squared hinge, the geometry and the bounds need a positive semi-definite kernel."
    ),
    Fault.COUNTS: "counts must be finite and not negative, and come from a valid run.",
    Fault.CONFIDENCE: "delta must lie strictly between 0 and 1.",
    Fault.RADIUS: "radius must be finite and at least the radius of the rows in use.",
    Fault.RHO: "rho must be positive and at most the radius.",
    Fault.OVERFLOW: (
        "The kernel or the scores overflow the dtype of X, or are NaN. Scale the features, lower gamma or the "
        "degree, or use float64."
    ),
}


def first(found: dict[Fault, Any]) -> jax.Array:
    """The lowest-numbered fault whose condition holds: the enum lists causes before their effects."""
    code = jnp.int32(Fault.NONE)
    for fault in sorted(found, reverse=True):
        code = jnp.where(found[fault], jnp.int32(fault), code)
    return code


def wrong_labels(y: jax.Array) -> jax.Array:
    return jnp.abs(y) != 1


def wrong_classes(y: jax.Array, classes: int) -> jax.Array:
    return ~((y >= 0) & (y < classes) & (y == jnp.round(y)))


def wrong_weights(weights: jax.Array) -> jax.Array:
    return ~(jnp.isfinite(weights) & (weights >= 0))


def bad_labels(y: jax.Array, used: jax.Array) -> jax.Array:
    return jnp.any(used & wrong_labels(y))


def bad_weights(weights: jax.Array) -> jax.Array:
    return jnp.any(wrong_weights(weights))


def not_finite(tree: Any) -> jax.Array:
    finite = jnp.bool(True)
    for leaf in jax.tree.leaves(tree):
        finite &= jnp.all(jnp.isfinite(leaf))
    return ~finite


def spoil[T](tree: T, invalid: jax.Array) -> T:
    """Where `invalid`, replace every value by one that cannot pass for an answer."""

    def replace(leaf: jax.Array) -> jax.Array:
        if leaf.dtype == bool:
            return leaf & ~invalid
        filler = jnp.nan if jnp.issubdtype(leaf.dtype, jnp.floating) else jnp.iinfo(leaf.dtype).max
        return jnp.where(invalid, jnp.asarray(filler, leaf.dtype), leaf)

    return jax.tree.map(replace, tree)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def raise_for(fault: Any) -> None:
    if code := int(fault):
        raise ValueError(_CAUSES[Fault(code)])


def refuse_nu(largest: float) -> None:
    # Rounded down, so that the number in the message works.
    shown = decimal.Context(6, rounding=decimal.ROUND_DOWN).create_decimal(repr(float(largest)))
    raise ValueError(f"{_CAUSES[Fault.NU_TOO_LARGE]} Here the largest is {shown}.")


def conclude[T](result: T, fault: jax.Array) -> T:
    """Hand `result` to the caller of a public function, raising or warning if it is concrete."""
    if is_traced((result, fault)):
        return result
    raise_for(fault)
    if isinstance(result, HasStatus):
        for code in sorted(set(jax.device_get(result.status).ravel().tolist())):
            if code in (Status.MAX_STEPS, Status.STALLED):
                status = Status(code)
                warnings.warn(f"{status.name}: {status.message}", ConvergenceWarning, stacklevel=4)
    return result
