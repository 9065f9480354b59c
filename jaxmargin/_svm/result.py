"""What an SVM fit returns."""

import dataclasses

import jax

from .._backend.pytrees import public_pytree
from .._checks.status import HasStatus, Status
from .._matrices.kernels import BaseKernel

_STATIC = {"static": True}
PER_ROW = ("alpha", "coef", "iterate", "support", "free")


@public_pytree
@dataclasses.dataclass(frozen=True)
class SVMResult(HasStatus):
    """A fitted SVM, whose score is Σ coef K(x, ·) + b. It holds neither X nor a Gram matrix.

    With many classes, `alpha`, `coef` and `iterate` are (rows, classes), and `w` is (classes, features).
    In a regression `alpha` is the absolute value of `coef`, and `iterate` keeps its sign.

    Attributes:
        alpha: The dual variables, exactly 0 or exactly C·weight at a bound.
        coef: `alpha * y`.
        iterate: The solver's last `alpha`, which `init` goes on from and `dual` and `violation` describe. A fit
            without a certificate shrinks `alpha` if that gives a better model.
        support: For each row, whether it has a positive `alpha`.
        free: For each row, whether its `alpha` is strictly between its bounds, which puts it on the margin.
        n_rows: The number of rows that were not left out.
        b: The bias; 0 when `bias` is False.
        w: The weight vector with the linear kernel, otherwise None.
        margin: 1 / ‖w‖.
        primal: The least primal objective over rescalings of (w, b).
        dual: The dual objective.
        gap: (primal - dual) / primal. With `margin` and `primal`, it is NaN for an indefinite kernel.
        violation: The KKT violation, as LIBSVM defines it.
        steps: Gradient steps, working-set rounds or Newton steps, depending on `solver`.
        status: Compare it with `Status`.
        kernel: The kernel that was used.
        solver: The method that was used, or "auto" if a dual method began and Newton's was ready to take over.
        bias: Whether the model has a bias.
        epsilon: For a regression, the half-width of its tube.
        problem: The name of the function that posed it, or "svm" for `max_margin`.
    """

    alpha: jax.Array
    coef: jax.Array
    iterate: jax.Array
    support: jax.Array
    free: jax.Array
    n_rows: jax.Array
    b: jax.Array
    w: jax.Array | None
    margin: jax.Array
    primal: jax.Array
    dual: jax.Array
    gap: jax.Array
    violation: jax.Array
    steps: jax.Array
    status: jax.Array
    kernel: BaseKernel
    solver: str = dataclasses.field(metadata=_STATIC)
    bias: bool = dataclasses.field(metadata=_STATIC)
    epsilon: jax.Array | None = None
    problem: str = dataclasses.field(default="svm", metadata=_STATIC)

    @property
    def indefinite(self) -> jax.Array:
        """Whether the kernel was found to be indefinite, so that the fit is only a KKT point."""
        # Of the fits that have a model, only those lack a primal objective.
        return (self.status < int(Status.NOT_SEPARABLE)) & (self.primal != self.primal)
