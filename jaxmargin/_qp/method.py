"""What a method of solving the program answers, and what it is told beforehand."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
from jax.custom_batching import sequential_vmap

from .._backend.hardware import Hardware
from .._backend.indexing import round_up
from .._backend.shards import Shards
from .._matrices.columns import InColumns
from .._matrices.gram import Gram
from .._matrices.kernels import BaseKernel
from .._matrices.repeated import Repeated, folded
from .._matrices.rows import Rows
from .problem import Problem


@dataclasses.dataclass(frozen=True)
class FitPlan:
    """What is settled about a fit before any value is seen."""

    method: Method
    # What poses the program. A row has `per_row` variables that do not interact, or `copies` that count as one.
    formulation: Any
    # Whether there is an equality, whose multiplier is b.
    bias: bool
    # Whether the box is a cone, so that the program may be unbounded.
    hard: bool
    # Whether the host runs the stages one by one. It pads the rows to a size class, and allocates what is `Unwritten`.
    staged: bool
    memory: int
    shards: Shards
    hardware: Hardware
    # Whether Newton's method takes over from this one, unless it finishes early.
    hands_over: bool = False
    # Whether lanes advance together, to share their products, on a device that would run them in turn.
    together: bool = False
    # Whether the caller knows that most values of the Gram matrix will be needed.
    needs_most_values: bool = False

    @property
    def solver(self) -> str:
        return "auto" if self.hands_over else self.method.NAME

    @property
    def per_row(self) -> int:
        return self.formulation.per_row

    @property
    def copies(self) -> int:
        return self.formulation.copies

    @property
    def sums_to_zero(self) -> bool:
        """Whether coef does, so that a shift of the rows changes no linear model."""
        return self.bias and self.formulation.balanced

    def of_rows(self, values: jax.Array) -> jax.Array:
        """From what each variable adds to a model, to what each row does."""
        return folded(values, self.copies).reshape(self.variables(-1))

    def of_variables(self, gram: Gram) -> Gram:
        return Repeated.of(InColumns.of(gram, self.per_row), self.copies)

    def variables(self, rows: int) -> tuple[int, ...]:
        """The shape of the variables of so many rows, as results hold them."""
        return (rows,) if self.per_row == 1 else (rows, self.per_row)

    def padded_rows(self, rows: int) -> int:
        """XLA vectorises a loop that it shares among threads only if the shares are even."""
        small = rows <= self.hardware.whole_problem
        return rows if small or rows % 8 == 0 or self.shards.axis_name is not None else round_up(rows, 64)

    def gram_bytes(self, X: Rows) -> int:
        return X.shape[0] ** 2 * self.shards.count * X.dtype.itemsize

    def for_shared_rows(self, X: Rows, lanes: int) -> FitPlan:
        gains = min(self.lanes_at_once(X, lanes, own_rows=False), lanes) > self.hardware.side_by_side(lanes)
        return dataclasses.replace(self, together=gains)

    def in_turn[T](self, function: Callable[..., T]) -> Callable[..., T]:
        """For what each lane does alone, even if they advance together. It must close over no traced value."""
        return sequential_vmap(function) if self.together else function

    def lanes_at_once(self, X: Rows, lanes: int, *, own_rows: bool) -> int:
        """How many lanes to run side by side. With `own_rows`, each has its own X or kernel."""
        if self.shards.axis_name is not None:
            return 1
        (rows, width), entries = (
            X.shape,
            self.method.lane_entries(X, self) + 16 * X.shape[0] * self.per_row * self.copies,
        )
        if own_rows:
            entries += 2 * rows * width + (rows * rows if self.method.stores_gram(X, self, lanes) else 0)
        room = self.memory // (entries * X.dtype.itemsize)
        lockstep = 1 if self.hardware.sweeping else self.method.lockstep(X, self, own_rows)
        return max(self.hardware.side_by_side(room), min(room, lockstep))


class Point(NamedTuple):
    """An iterate, with whatever else its method keeps."""

    coef: jax.Array
    scores: jax.Array
    work: Any
    # If the scores are a running sum, the sum of the squared sizes of its terms.
    travel: Any = None


# The next point, its violation, and whether it has reached the target violation or can get no further.
Step = tuple[Point, jax.Array, jax.Array]


def is_behind(violation: jax.Array, target: jax.Array, spent: jax.Array) -> jax.Array:
    """Whether a violation that falls geometrically will miss its target, once this share of the steps is `spent`."""
    return violation > 8 * target**spent


class Audit(NamedTuple):
    """What a method vouches for about a point whose scores it has just checked."""

    # ‖w‖² of the model behind the scores, and coef K coef. They differ if the method keeps its own w.
    primal_norm: jax.Array
    dual_norm: jax.Array
    # A bound on the rounding error of each score, and whether it is close or only generous.
    errors: jax.Array
    checked: jax.Array
    # Whether coef is feasible and matches the scores.
    consistent: jax.Array
    # Whether the objective is concave, as far as can be told.
    definite: jax.Array
    # For a hard or a rescaled problem: whether coef shows that the classes cannot be separated.
    unbounded: jax.Array


class Method(Protocol):
    """A module that solves the program. `space` is its access to K."""

    NAME: str
    # Steps between audits of a hard problem.
    AUDIT_PERIOD: int
    # Whether it works on the Gram matrix. Then w must be rebuilt from the rows, and bad scales make it crawl.
    ON_GRAM: bool

    def needs(self, kernel: BaseKernel, plan: FitPlan) -> str | None:
        """What it needs and this fit lacks, if anything."""

    def aim(self, kernel: BaseKernel, plan: FitPlan, tol: jax.Array) -> Any:
        """The share of tol to solve to. A linear model is judged by its primal objective, which needs more digits
        than the dual does."""

    def least_memory(self, X: Rows, kernel: BaseKernel, plan: FitPlan) -> tuple[int, str]:
        """The bytes that it cannot do without, and what they hold."""

    def lane_entries(self, X: Rows, plan: FitPlan) -> int:
        """The numbers that each lane needs for itself."""

    def lockstep(self, X: Rows, plan: FitPlan, own_rows: bool) -> int:
        """How many lanes gain from advancing together, even on a device that would run them in turn."""

    def stores_gram(self, X: Rows, plan: FitPlan, lanes: int) -> bool: ...

    def skips_padding(self, X: Rows, kernel: BaseKernel, plan: FitPlan, lanes: int) -> bool:
        """Whether rows after the last that is used cost next to nothing."""

    def space(self, X: Rows, kernel: BaseKernel, used: jax.Array, plan: FitPlan, lanes: int, original: Any) -> Any:
        """From screened rows, of which the `lanes` fit on those that are `used`. Its `diagonal` is that of K."""

    def weight_vector(self, X: Rows, problem: Problem, point: Point) -> jax.Array:
        """w, for the linear kernel."""

    def default_max_steps(self, rows: int) -> int: ...

    def start(self, space: Any, problem: Problem, init: jax.Array | None) -> Point:
        """The point at a feasible `init`, or at zero."""

    def step(self, space: Any, problem: Problem, point: Point, target: jax.Array) -> Step: ...

    def audit(self, space: Any, problem: Problem, point: Point) -> tuple[Point, Audit]: ...
