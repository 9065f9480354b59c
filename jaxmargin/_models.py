"""The model that a fit, a run or a bare vector stands for, and its scores."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ._backend import meshes
from ._backend.hardware import Hardware
from ._checks import arguments
from ._checks.status import Status
from ._matrices import kernels
from ._matrices.expansion import Terms
from ._matrices.kernels import LINEAR, BaseKernel
from ._matrices.rows import Rows
from ._online.result import PerceptronResult
from ._svm.result import SVMResult

Fit = SVMResult | PerceptronResult


class Separator(NamedTuple):
    kernel: BaseKernel
    # w for the linear kernel, otherwise coef. A matrix holds a model in each column.
    vector: Any
    b: Any
    # Whether it stands for "there is no separator", and whether its fit found the kernel indefinite.
    absent: Any = False
    indefinite: Any = False

    @property
    def support(self) -> jax.Array:
        return (self.vector != 0).reshape(len(self.vector), -1).any(axis=1)

    def sums(self, X: Rows | None, new: Rows, hardware: Hardware, **options: Any) -> jax.Array:
        """The scores of `new` rows, without b. Only a kernel that takes features needs the training rows `X`.

        The `options` are those of `Terms`.
        """
        if self.kernel.explicit:
            return new.times(self.vector)
        return self.kernel.expand(Terms(self.kernel, self.vector, self.support, **options), X, new, hardware)


def of_fit(fit: Fit, using: str | None = None) -> Separator:
    if using not in (None, "last", "mean", "vote"):
        raise ValueError(f"using must be 'last', 'mean' or 'vote', not {using!r}.")
    if using == "vote" and getattr(fit, "history", None) is None:
        raise ValueError("using='vote' needs a whole run of online or online_perceptron with record=True.")
    if fit.lanes:
        raise ValueError("fit holds many lanes. Pick one, as in fit[0], or map this call over them with jax.vmap.")
    fit = meshes.whole(fit)
    if isinstance(fit, PerceptronResult) and fit.sums is not None and using in (None, "mean"):
        w = fit.w_mean
        return Separator(fit.kernel, fit.coef_mean if w is None else w.T, fit.b_mean)
    if using == "mean":
        raise ValueError("using='mean' needs a run of online or online_perceptron with average=True.")
    return Separator(fit.kernel, fit.coef if fit.w is None else fit.w.T, fit.b)


def classes_of(u: Any) -> int | None:
    """Their number, if `u` is a fit with a score for each."""
    vector = of_fit(u, "last").vector if isinstance(u, Fit) else None
    return None if vector is None or vector.ndim == 1 else vector.shape[1]


def given(u: Any, X: Any, name: str = "u", using: str | None = None, classes: int | None = None) -> Separator:
    """From a fit on the rows `X`, a vector w or a pair (w, b). With `classes`, w has a line for each."""
    if isinstance(u, Fit):
        found = of_fit(u, using)._replace(absent=u.status == int(Status.NOT_SEPARABLE))
        if found.vector.ndim > 1 and classes is None:
            raise ValueError(f"{name} is a fit with a score for each class, and this needs one with a single score.")
        found = found._replace(indefinite=isinstance(u, SVMResult) and u.indefinite)
        if found.kernel.explicit:
            found = found._replace(vector=found.vector.T)
    else:
        axes = 1 if classes is None else 2
        paired = isinstance(u, tuple | list) and len(u) == 2 and arguments.array(u[0], "w").ndim == axes
        found = Separator(LINEAR, *(u if paired else (u, 0)))
    if found.kernel.explicit:
        vector = arguments.lines(found.vector, name, classes, X.shape[1], X.dtype).T
    else:
        vector = arguments.vector(found.vector, name, X.shape[0], X.dtype, each=classes or 1)
    b = arguments.biases(found.b, "b", classes, X.dtype)
    b = b if classes is None else jnp.broadcast_to(b, classes)
    return found._replace(kernel=kernels.checked(found.kernel, X), vector=vector, b=b)
