"""What every kernel answers. The defaults suit any function of two dense rows."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ..._backend import programs
from ..._backend.hardware import Hardware
from ..._backend.placement import placed
from ..._backend.shards import Shards
from ..._checks import arguments, faults
from ..._checks.faults import Fault
from ..expansion import Terms
from ..gram import Gram, Rounding
from ..recomputed import OfPairs
from ..rows import DenseRows, Rows, centre_of


class Screened(NamedTuple):
    """Rows that are safe to compute with, the centre taken from them, and what is wrong with each."""

    X: Rows
    centre: jax.Array | None
    flaws: dict[Fault, jax.Array]


class BaseKernel:
    # Whether moving every row by the same vector leaves the kernel unchanged.
    shift_invariant: ClassVar[bool] = False
    # Whether a model is a weight vector w, instead of a coefficient for each training row.
    explicit: ClassVar[bool] = False
    # Whether X holds features, instead of kernel values.
    takes_features: ClassVar[bool] = True
    # Whether it is sure to be defined on a row of zeros.
    takes_zero_rows: ClassVar[bool] = False

    @placed
    def __call__(self, A: ArrayLike, B: ArrayLike) -> jax.Array:
        """The matrix of K(a, b) for each row a of `A` and b of `B`."""
        left, right = arguments.matrix(A, "A"), arguments.matrix(B, "B")
        if left.shape[1] != right.shape[1]:
            raise ValueError(f"A and B must have the same features, but have {left.shape[1]} and {right.shape[1]}.")
        dtype = jnp.promote_types(left.dtype, right.dtype)
        left, right = left.astype(dtype, copy=False), right.astype(dtype, copy=False)
        return _matrix(self.checked(right), left, right)

    def between(self, A: jax.Array, B: jax.Array) -> jax.Array:
        raise NotImplementedError

    def about(self, centre: Any, A: jax.Array, B: jax.Array, *, careful: bool) -> jax.Array:
        """`between`, computed about a `centre` if that helps. With `careful`, it is accurate however far they are."""
        return self.between(A, B)

    def resolved[T](self, question: Callable[[Any], T]) -> T:
        """`question(kernel)`, asked of the kernel that this one stands for."""
        return question(self)

    def switch_setting(self) -> tuple[int, Any, Any, int] | None:
        """The kind, gamma, coef0 and degree at which a `Switched` kernel equals this one, if there are any."""
        return None

    def diagonal(self, X: Rows) -> jax.Array:
        raise NotImplementedError

    def gram(self, X: Rows, shards: Shards, hardware: Hardware, original: Any = None) -> Gram:
        """The Gram matrix of screened rows. Given the `original` rows too, it is accurate far from the centre."""
        diagonal = self.diagonal(X)
        return OfPairs(self, diagonal, Rounding.of(self, jnp.abs(diagonal), X), False, shards, hardware, X)

    def expand(self, terms: Terms, X: Any, new: Any, hardware: Hardware) -> jax.Array:
        """`K(new, X) @ terms.coef`."""
        return X.expand(terms, new, hardware)

    def against(self, X: Any, used: jax.Array) -> Callable[[jax.Array, jax.Array], jax.Array]:
        """A function from the ids of some `used` training rows, and new rows, to K(X[ids], new)."""
        centre = centre_of(X, used) if self.shift_invariant else None
        return lambda ids, new: self.about(centre, DenseRows(X).chosen(ids), new, careful=True)

    def checked(self, X: Any, shards: int = 1) -> Self:
        """This kernel with its parameters in the dtype of `X`. Raises if their shapes do not suit it."""
        return self

    def may_centre(self, bias: bool) -> bool:
        """Whether centring the rows leaves a model unchanged. It saves the digits that products far away lose."""
        return self.shift_invariant or (self.explicit and bias)

    def screen(self, X: Rows, used: jax.Array, shards: Shards, *, centre: bool) -> Screened:
        """Blank the rows that are left out or broken, and move the rest to their mean if `centre`."""
        norms = X.squared_norms()
        in_range = jnp.isfinite(norms)
        flaws = {Fault.FEATURES: ~X.finite_given(norms), Fault.OVERFLOW: ~in_range}
        if centre:
            return Screened(*X.centred(used & in_range, shards), flaws)
        return Screened(self.keep_rows(X, used & in_range), None, flaws)

    def finite_rows(self, X: Rows) -> jax.Array:
        """Whether all that `diagonal` reads of each row is finite."""
        return X.finite_given(X.squared_norms())

    def keep_rows(self, X: Rows, used: jax.Array) -> Rows:
        """`X` with something harmless in the rows that are left out."""
        return X.keep(used)

    def pad_rows(self, X: Rows, extra: int) -> Rows:
        """`X` with `extra` harmless rows appended."""
        return X.padded(extra)

    def differentiable(self, X: Rows) -> Rows:
        """Screened rows, in the form that a derivative is taken through."""
        return X

    @property
    def takes_sparse_rows(self) -> bool:
        return False

    def distance_scales(self) -> Any:
        """If the kernel takes distances, which long rows spoil, the factor on each squared feature in them."""
        return None

    def sensitivity(self, values: jax.Array, left_norms: jax.Array, right_norms: jax.Array) -> jax.Array:
        """The typical rounding error in `values`, in units of the dtype's epsilon."""
        return 2 * jnp.abs(values)

    def shared_error(self, scores: jax.Array) -> jax.Array:
        """The error that all of a row's values have in common, through its own norm, per unit of its envelope."""
        return jnp.zeros_like(scores)

    def envelope(self, norms: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Factors a and b for each row, such that no value Kᵢⱼ exceeds bᵢbⱼ, nor its `sensitivity` aᵢbⱼ.

        `norms` are the rows' squared norms for a kernel of inner products, and otherwise the diagonal.
        """
        return (jnp.sqrt(2 * norms),) * 2

    def magnification(self, X: Rows, support: jax.Array) -> Any:
        """How much more than a plain product the values against these rows can be off."""
        return 1

    def invalid(self) -> jax.Array:
        return faults.not_finite(self)

    def harmless(self) -> Self:
        """This kernel, with ones for parameters if they are invalid."""
        invalid = self.invalid()
        return jax.tree.map(lambda leaf: jnp.where(invalid, jnp.ones_like(leaf), leaf), self)

    def definite(self) -> Any:
        """Whether the kernel is known to be positive semi-definite; None if only its values can tell."""
        return None

    def known_indefinite(self) -> Any:
        return self.definite() is not None and ~jnp.asarray(self.definite())


@programs.jit()
def _matrix(kernel: BaseKernel, left: jax.Array, right: jax.Array) -> jax.Array:
    return kernel.about(centre_of(right, DenseRows(right).finite()), left, right, careful=True)


def checked(kernel: Any, X: Any, shards: int = 1) -> BaseKernel:
    """A public function's `kernel` argument, made to suit the training rows `X`."""
    if not isinstance(kernel, BaseKernel):
        raise TypeError(
            "kernel must be one of Linear(), RBF(gamma), Polynomial(degree, gamma, coef0), Sigmoid(gamma, coef0), "
            f"Precomputed() or Kernel(fn, params), not {kernel!r}."
        )
    return kernel.checked(X, shards)
