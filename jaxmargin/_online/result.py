"""What a Perceptron run returns."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import export
from jax.typing import ArrayLike

from .._backend.placement import placed
from .._backend.pytrees import public_pytree
from .._checks import arguments, faults
from .._checks.faults import Fault
from .._checks.status import HasStatus, Status
from .._matrices.kernels import BaseKernel, Linear
from . import orders


class Carries(NamedTuple):
    """What keeps a mean exact on a stream of any length."""

    # The digits that the sums of w and of b have no room for.
    w: jax.Array
    b: jax.Array
    # The number of rounds in those sums, less `rounds`, and the digits that this has no room for.
    rounds: jax.Array
    rounds_carried: jax.Array

    @classmethod
    def none(cls, w: Any, b: Any, lanes: tuple[int, ...] = ()) -> Carries:
        xp = b.__array_namespace__()
        return cls(xp.zeros_like(w), xp.zeros_like(b), *[xp.zeros(lanes, dtype=b.dtype)] * 2)


class History(NamedTuple):
    """What rebuilds the model of each round of a call from the rows."""

    # At its start. With a kernel, w is None.
    w: Any
    b: jax.Array
    # The feature whose weight b is: 1 if it was learned, and otherwise 0.
    constant: jax.Array
    # Whether the rows came in random orders, and what those are drawn from.
    keyed: jax.Array
    seeds: Any
    # For each row: whether it was played, and with many classes its own.
    used: jax.Array
    labels: Any
    # For each place in each epoch's order: the factor that its row was added with, and the class that lost it.
    moves: jax.Array
    rivals: Any


export.register_namedtuple_serialization(Carries, serialized_name="jaxmargin.Carries")
export.register_namedtuple_serialization(History, serialized_name="jaxmargin.History")


@public_pytree
@dataclasses.dataclass(frozen=True)
class PerceptronResult(HasStatus):
    """The state after a run. Counts stop at the largest integer instead of wrapping round.

    With many classes, `w` is (classes, features), `coef` is (rows, classes), and `b` has an entry for each class.

    Attributes:
        w: The weight vector; None for a kernel Perceptron, which has `coef`.
        b: The bias; it stays where it started unless `bias=True`.
        mistakes: The number of rounds whose margin was not positive.
        updates: The number of rounds whose τ was not zero. For the plain Perceptron they are the mistakes.
        rounds: The number of examples looked at. Rows that are left out do not count.
        last_mistake: The round of the last mistake, counted from 1; 0 if there was none.
        status: Compare it with `Status`.
        kernel: The kernel that was used.
        coef: For a kernel Perceptron, the signed sum of each row's updates.
        sums: With `average`, the sums over all rounds of `w` (or `coef`) and of `b`, each taken after its round.
        carries: With `average`, what `sums` and `rounds` have no room for.
        counts: With `record`, the mistakes on each row in this call.
        mistaken: With `record`, online, a flag for each place in each epoch's order in this call.
        history: With `record`, online, what `decision` needs for a vote.
        snapshots: With `snapshots`, a result with a lane for each.
    """

    w: jax.Array | None
    b: jax.Array
    mistakes: jax.Array
    updates: jax.Array
    rounds: jax.Array
    last_mistake: jax.Array
    status: jax.Array
    kernel: BaseKernel = dataclasses.field(default_factory=Linear)
    coef: jax.Array | None = None
    sums: tuple[jax.Array, jax.Array] | None = None
    counts: jax.Array | None = None
    mistaken: jax.Array | None = None
    carries: Carries | None = None
    history: History | None = None
    snapshots: PerceptronResult | None = None

    def with_kernel(self, kernel: BaseKernel) -> PerceptronResult:
        if (snapshots := self.snapshots) is not None:
            count = len(snapshots)
            copies = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *jnp.shape(leaf))), kernel)
            snapshots = dataclasses.replace(snapshots, kernel=copies)
        return dataclasses.replace(self, kernel=kernel, snapshots=snapshots)

    def _mean(self, part: int, start: jax.Array | None) -> jax.Array | None:
        if self.sums is None or start is None:
            return None
        carries = self.carries or Carries.none(*self.sums, lanes=self.lanes)
        rounds = self.rounds.astype(start.dtype) + carries.rounds + carries.rounds_carried
        rounds = rounds.reshape(rounds.shape + (1,) * (start.ndim - rounds.ndim))
        xp = start.__array_namespace__()
        return xp.where(rounds > 0, (self.sums[part] + carries[part]) / xp.maximum(rounds, 1), start)

    def resumed(self, dtype: Any, average: bool) -> PerceptronResult:
        """The state that a run in `dtype` goes on from."""
        w, b, coef = jax.tree.map(lambda part: part.astype(dtype), (self.w, self.b, self.coef))
        counts = self.mistakes, self.updates, self.rounds, self.last_mistake
        start = PerceptronResult(w, b, *counts, self.status, coef=coef)
        if not average or self.sums is None:
            return start

        def recast(total: Any, carried: Any) -> tuple[Any, Any]:
            wide = np.promote_types(total.dtype, dtype)
            rounded = (total.astype(wide) + carried.astype(wide)).astype(dtype)
            return rounded, ((total.astype(wide) - rounded.astype(wide)) + carried.astype(wide)).astype(dtype)

        carries = self.carries or Carries.none(*self.sums, lanes=self.lanes)
        pairs = (self.sums[0], carries.w), (self.sums[1], carries.b), carries[2:]
        w, b, rounds = (pair if pair[0].dtype == dtype else recast(*pair) for pair in pairs)
        return dataclasses.replace(start, sums=(w[0], b[0]), carries=Carries(w[1], b[1], *rounds))

    @property
    def w_mean(self) -> jax.Array | None:
        """With `average`, the mean of `w` over all rounds."""
        return self._mean(0, self.w)

    @property
    def coef_mean(self) -> jax.Array | None:
        """With `average` and a kernel, the mean of `coef` over all rounds."""
        return self._mean(0, self.coef)

    @property
    def b_mean(self) -> jax.Array | None:
        """With `average`, the mean of `b` over all rounds."""
        return self._mean(1, self.b)


@placed
def online_init(
    w: ArrayLike, b: ArrayLike = 0, *, average: bool = False, record: int | None = None, epochs: int = 1
) -> PerceptronResult:
    """A result for `online(..., init=)` to start from, fit to be the carry of a `lax.scan`.

    For many classes, `w` has a line for each, and `b` is one number or one for each.

    A carry must have the structure of the results that replace it. So pass `average` and `epochs` as in those
    calls, and if they record, give the number of rows in each chunk as `record`.

    >>> import jax, jax.numpy as jnp, jaxmargin as jm
    >>> X, y = jnp.eye(4).reshape(2, 2, 4), jnp.ones((2, 2))
    >>> def learn(run, chunk):
    ...     return jm.online_perceptron(*chunk, init=run), None
    >>> int(jax.lax.scan(learn, jm.online_init(jnp.zeros(4)), (X, y))[0].mistakes)
    4
    """
    weights = arguments.array(w, "w")
    if weights.ndim not in (1, 2):
        raise ValueError(f"w must be a vector, or a matrix with a line for each class, not shape {weights.shape}.")
    if isinstance(record, bool):
        raise TypeError("record must be the number of rows in each chunk, since it sets the shape of counts.")
    weights = jnp.asarray(arguments.owned(weights, arguments.float_dtype(weights.dtype)))
    many = weights.ndim == 2
    bias = jnp.broadcast_to(arguments.biases(b, "b", len(weights) if many else None, weights.dtype), weights.shape[:-1])
    zero, invalid = jnp.zeros((), arguments.count_dtype()), faults.not_finite((weights, bias))
    start = PerceptronResult(
        w=weights,
        b=bias,
        mistakes=zero,
        updates=zero,
        rounds=zero,
        last_mistake=zero,
        status=jnp.where(invalid, jnp.int32(Status.INVALID_INPUT), jnp.int32(Status.CONVERGED)),
        sums=(jnp.zeros_like(weights), jnp.zeros_like(bias)) if average else None,
        counts=None if record is None else jnp.zeros(record, zero.dtype),
        mistaken=None if record is None else jnp.zeros(epochs * record, bool),
        carries=Carries.none(weights, bias) if average else None,
    )
    if record is not None:
        labels, rivals = (jnp.zeros(size, jnp.int32) if many else None for size in (record, epochs * record))
        seeds, moves = jnp.asarray(orders.no_seeds(record)), jnp.zeros(epochs * record, weights.dtype)
        history = History(
            weights,
            bias,
            jnp.zeros((), bias.dtype),
            jnp.bool(False),
            seeds,
            jnp.zeros(record, bool),
            labels,
            moves,
            rivals,
        )
        start = dataclasses.replace(start, history=history)
    return faults.conclude(start, faults.first({Fault.INIT: invalid}))
