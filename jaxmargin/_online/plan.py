"""What is settled about a run before any value is seen, and what is traced."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from .._backend.hardware import Hardware
from ..rules import BaseRule
from . import orders
from .result import PerceptronResult

UNLIMITED = np.int32(np.iinfo(np.int32).max)


@dataclasses.dataclass(frozen=True)
class RunPlan:
    # The Perceptron proper: keep one order, and go on until an epoch is clean or the updates are spent.
    until_clean: bool
    bias: bool
    average: bool
    record: bool
    # The length of `mistaken`, in epochs.
    recorded_epochs: int
    hardware: Hardware
    # Their number, unless the labels are ±1.
    classes: int | None = None
    # Whether a kernel run takes the score of each row as the `w` of its `init`, and gives them back in its own.
    keeps_scores: bool = False
    # Whether another call may go on from those. Otherwise they are left out of date.
    goes_on: bool = False


class RunLane(NamedTuple):
    """The inputs that runs on the same rows and kernel may differ in."""

    y: Any
    weights: Any
    where: Any
    rule: BaseRule
    # The key's words, or None for the given order.
    seeds: Any
    epochs: Any
    updates: Any = UNLIMITED
    init: PerceptronResult | None = None
    # For a run that is played in several calls.
    first_epoch: Any = np.int32(0)
    # If X is padded, the slots of the rows before that. No other is visited.
    live: orders.Rectangle | None = None
    snapshots: Any = None


class Wanted(NamedTuple):
    """The rounds of the snapshots in rising order, and the place among them of each that the caller listed."""

    rising: jax.Array
    ranks: jax.Array
