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


class Carries(NamedTuple):
    """What keeps a mean exact on a stream of any length."""

    # The digits that the sums of w and of b have no room for.
    w: jax.Array
    b: jax.Array
    # The number of rounds in those sums, less `rounds`, and the digits that this has no room for.
    rounds: jax.Array
    rounds_carried: jax.Array

    @classmethod
    def none(cls, w: Any, b: Any) -> "Carries":
        return cls(*(part.__array_namespace__().zeros_like(part) for part in (w, b, b, b)))


export.register_namedtuple_serialization(Carries, serialized_name="jaxmargin.Carries")


@public_pytree
@dataclasses.dataclass(frozen=True)
class PerceptronResult(HasStatus):
    """The state after a run. Counts stop at the largest integer instead of wrapping round.

    Attributes:
        w: The weight vector; None for a kernel Perceptron, which has `coef`.
        b: The bias; it stays where it started unless `bias=True`.
        mistakes: The number of updates.
        rounds: The number of examples looked at. Rows that are left out do not count.
        last_mistake: The round of the last update, counted from 1; 0 if there was none.
        status: Compare it with `Status`.
        kernel: The kernel that was used.
        coef: For a kernel Perceptron, the signed sum of each row's updates.
        sums: With `average`, the sums over all rounds of `w` (or `coef`) and of `b`, each taken after its round.
        carries: With `average`, what `sums` and `rounds` have no room for.
        counts: With `record`, the mistakes on each row in this call.
        mistaken: With `record`, online, a flag for each place in each epoch's order in this call.
    """

    w: jax.Array | None
    b: jax.Array
    mistakes: jax.Array
    rounds: jax.Array
    last_mistake: jax.Array
    status: jax.Array
    kernel: BaseKernel = dataclasses.field(default_factory=Linear)
    coef: jax.Array | None = None
    sums: tuple[jax.Array, jax.Array] | None = None
    counts: jax.Array | None = None
    mistaken: jax.Array | None = None
    carries: Carries | None = None

    def _mean(self, part: int, start: jax.Array | None) -> jax.Array | None:
        if self.sums is None or start is None:
            return None
        carries = self.carries or Carries.none(*self.sums)
        rounds = self.rounds.astype(start.dtype) + carries.rounds + carries.rounds_carried
        rounds = rounds.reshape(rounds.shape + (1,) * (start.ndim - rounds.ndim))
        xp = start.__array_namespace__()
        return xp.where(rounds > 0, (self.sums[part] + carries[part]) / xp.maximum(rounds, 1), start)

    def resumed(self, dtype: Any, average: bool) -> "PerceptronResult":
        """The state that a run in `dtype` goes on from."""
        assert self.w is not None
        start = dataclasses.replace(
            self, w=self.w.astype(dtype), b=self.b.astype(dtype), sums=None, counts=None, mistaken=None, carries=None
        )
        if not average or self.sums is None:
            return start

        def recast(total: Any, carried: Any) -> tuple[Any, Any]:
            wide = np.promote_types(total.dtype, dtype)
            rounded = (total.astype(wide) + carried.astype(wide)).astype(dtype)
            return rounded, ((total.astype(wide) - rounded.astype(wide)) + carried.astype(wide)).astype(dtype)

        carries = self.carries or Carries.none(*self.sums)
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
    """A result for `online_perceptron(..., init=)` to start from, fit to be the carry of a `lax.scan`.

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
    if weights.ndim != 1:
        raise ValueError(f"w must be a vector, not shape {weights.shape}.")
    if isinstance(record, bool):
        raise TypeError("record must be the number of rows in each chunk, since it sets the shape of counts.")
    weights = jnp.asarray(arguments.owned(weights, arguments.float_dtype(weights.dtype)))
    bias = jnp.asarray(arguments.scalar(b, "b", weights.dtype))
    zero, invalid = jnp.zeros((), arguments.count_dtype()), faults.not_finite((weights, bias))
    start = PerceptronResult(
        w=weights,
        b=bias,
        mistakes=zero,
        rounds=zero,
        last_mistake=zero,
        status=jnp.where(invalid, jnp.int32(Status.INVALID_INPUT), jnp.int32(Status.CONVERGED)),
        sums=(jnp.zeros_like(weights), jnp.zeros_like(bias)) if average else None,
        counts=None if record is None else jnp.zeros(record, zero.dtype),
        mistaken=None if record is None else jnp.zeros(epochs * record, bool),
        carries=Carries.none(weights, bias) if average else None,
    )
    return faults.conclude(start, faults.first({Fault.INIT: invalid}))
