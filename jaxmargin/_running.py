"""The public functions of online learning."""

import dataclasses
import operator
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from . import rules
from ._backend import hardware, programs
from ._backend.placement import placed
from ._checks import arguments, faults
from ._checks.faults import Fault
from ._host import sizes
from ._matrices import kernels
from ._matrices.kernels import LINEAR, BaseKernel
from ._matrices.rows import DenseRows
from ._online import runs
from ._online.orders import Rectangle
from ._online.plan import UNLIMITED, RunLane, RunPlan
from ._online.result import PerceptronResult

# Up to here, padding a copy of X costs far less than compiling for its shape.
_COPIED_ENTRIES = 2**18


def _in_size_class(X: np.ndarray, lane: RunLane) -> tuple[np.ndarray, RunLane]:
    """The same run on more rows, none of which is played. Its order is still that of the rows that it had."""
    rows = sizes.run_class(len(X), X.shape[1], shuffled=lane.seeds is not None)
    longer = arguments.aligned((rows, X.shape[1]), X.dtype, np.zeros)
    longer[: len(X)] = X
    y, weights, where = (sizes.padded([part], rows, part.dtype)[0] for part in (lane.y, lane.weights, lane.where))
    return longer, lane._replace(y=y, weights=weights, where=where, live=Rectangle.of(len(X)).traced())


def _run(X: Any, kernel: BaseKernel, lane: RunLane, plan: RunPlan) -> tuple[PerceptronResult, Any]:
    kernel = kernels.checked(kernel, X)
    if kernel.explicit and not plan.record and X.size <= _COPIED_ENTRIES and programs.host_can_run((X, lane)):
        X, lane = _in_size_class(np.asarray(X), lane)
    result, fault = runs.run(DenseRows(X), kernel, lane, plan)
    # The run sees a bad row only as a bad score. Telling that from an overflow takes a pass over X.
    if not faults.is_traced((result, fault)) and int(fault) == Fault.OVERFLOW:
        broken = ~DenseRows(X).finite() & lane.where & (lane.weights > 0)
        return result, Fault.FEATURES if broken.any() else Fault.STEP if lane.rule.ceiling() is None else fault
    return result, fault


@placed
def perceptron(
    X: ArrayLike,
    y: ArrayLike,
    *,
    bias: bool = False,
    key: jax.Array | None = None,
    max_updates: ArrayLike = 100_000,
    record: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    kernel: BaseKernel = LINEAR,
    classes: int | None = None,
) -> PerceptronResult:
    """Run the Perceptron: from w = 0, while some example has y w·x ≤ 0, add y x to w.

    It takes the next such example in cyclic order: the given order, or with a `key`, `order(key, n)`. It ends
    in `CONVERGED` once every row is on its own side, and in `MAX_STEPS` if that takes more than `max_updates`,
    as it always does on data that is not separable. The source is Rosenblatt, Psychological Review 65, 1958.

    >>> import jaxmargin as jm
    >>> run = jm.perceptron([[2.0, 1.0], [1.0, 3.0]], [1, -1])
    >>> print(run.w, run.mistakes)
    [ 4. -3.] 5

    The other arguments are those of `online`.
    """
    X, y = arguments.examples(X, y)
    limit = arguments.count(max_updates, "max_updates")
    lane = RunLane(
        y, arguments.row_weights(weights, X), arguments.mask(where, len(y)), rules.PLAIN, key, UNLIMITED, limit
    )
    bias, record = arguments.flag(bias, "bias"), arguments.flag(record, "record")
    return faults.conclude(
        *_run(
            X,
            kernel,
            lane,
            RunPlan(True, bias, False, record, 0, hardware.current(), arguments.classes_if_any(classes)),
        )
    )


def online_perceptron(
    X: ArrayLike,
    y: ArrayLike,
    *,
    bias: bool = False,
    key: jax.Array | None = None,
    epochs: ArrayLike = 1,
    init: PerceptronResult | None = None,
    average: bool = False,
    record: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    kernel: BaseKernel = LINEAR,
    classes: int | None = None,
    snapshots: ArrayLike | None = None,
) -> PerceptronResult:
    """Run the Online Perceptron: one round per example, adding y x to w whenever y w·x ≤ 0.

    >>> import jax, jax.numpy as jnp, jaxmargin as jm
    >>> keys = jax.random.split(jax.random.key(0), 4)
    >>> runs = jax.vmap(lambda key: jm.online_perceptron(jnp.eye(3), jnp.ones(3), key=key, epochs=2))(keys)
    >>> print(runs.mistakes, runs.rounds)
    [3 3 3 3] [6 6 6 6]

    It is `online` with `rules.Perceptron()`, and takes the same arguments.
    """
    return online(
        X, y, rules.PLAIN, bias=bias, key=key, epochs=epochs, init=init, average=average, record=record, where=where,
        weights=weights, kernel=kernel, classes=classes, snapshots=snapshots,
    )  # fmt: skip


@placed
def online(
    X: ArrayLike,
    y: ArrayLike,
    rule: rules.BaseRule,
    *,
    bias: bool = False,
    key: jax.Array | None = None,
    epochs: ArrayLike = 1,
    init: PerceptronResult | None = None,
    average: bool = False,
    record: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    kernel: BaseKernel = LINEAR,
    classes: int | None = None,
    snapshots: ArrayLike | None = None,
) -> PerceptronResult:
    """Play one round per example, adding τ y x to w, where the `rule` gives τ.

    >>> import jaxmargin as jm
    >>> run = jm.online([[1.0], [2.0], [-4.0]], [1, 1, 1], jm.rules.PassiveAggressive(C=0.25), snapshots=[1, 2])
    >>> print(run.snapshots.w[:, 0], run.mistakes, run.updates)
    [0.25 0.5 ] 2 3

    Args:
        X: The rows, or their Gram matrix with `Precomputed()`.
        y: Labels, -1 or +1, or with `classes` from 0 to `classes` - 1.
        rule: One of `jaxmargin.rules`.
        bias: Whether to learn b too, as the weight of a constant feature 1.
        key: Without one, each epoch takes the given order. With one, epoch e of each call takes
            `order(key, n, e)`.
        epochs: Passes over the rows. It may be traced unless `record` is set.
        init: An earlier result, or `online_init(...)`, to go on from. Totals and averages carry on.
        average: Whether to keep `w_mean` and `b_mean`.
        record: Whether to keep `counts`, `mistaken` and what a vote needs. Only these take memory per round.
        where: A mask of the rows to use. The others are not validated and count nowhere.
        weights: A factor on each row's update; 0 leaves the row out. The mistake bounds assume none.
        kernel: Any but `Linear()` gives the kernel Perceptron, whose result has `coef` in place of `w`.
        classes: Their number, for a model with a score for each. It cannot be traced.
        snapshots: Numbers of rounds, counted from the start of this call. `run.snapshots` has the result after each:
            the start at 0, and the last one for a number beyond the end.
    """
    X, y = arguments.examples(X, y)
    average, record = arguments.flag(average, "average"), arguments.flag(record, "record")
    if record and faults.is_traced(epochs):
        raise TypeError("With record=True, epochs sets the length of mistaken and cannot be traced.")
    limit = arguments.count(epochs, "epochs")
    recorded = max(operator.index(epochs), 1) if record else 0  # type: ignore[arg-type]
    plan = RunPlan(
        False,
        arguments.flag(bias, "bias"),
        average,
        record,
        recorded,
        hardware.current(),
        arguments.classes_if_any(classes),
    )
    lane = RunLane(
        y, arguments.row_weights(weights, X), arguments.mask(where, len(y)), rules.checked(rule, X.dtype), key, limit,
        init=None if init is None else _starting_point(init, X, kernel, plan),
        snapshots=None if snapshots is None else arguments.counts(snapshots, "snapshots"),
    )  # fmt: skip
    return faults.conclude(*_run(X, kernel, lane, plan))


def _starting_point(init: PerceptronResult, X: Any, kernel: BaseKernel, plan: RunPlan) -> PerceptronResult:
    if not isinstance(init, PerceptronResult):
        raise TypeError("init must be an earlier result, or online_init(w, b).")
    if init.w is None or not kernels.checked(kernel, X).explicit:
        raise ValueError("init needs the linear kernel: a kernel Perceptron's state belongs to its own rows.")
    if plan.average and init.sums is None:
        raise ValueError("average=True needs an init that has averages: pass average=True there too.")
    w = arguments.lines(init.w, "init.w", plan.classes, X.shape[1], X.dtype)
    return dataclasses.replace(init, w=w).resumed(X.dtype, plan.average)
