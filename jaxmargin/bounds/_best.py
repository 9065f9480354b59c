"""The least mistake bounds, with the comparator that an SVM finds. Each holds however well that search went."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .. import _models
from .._backend import hardware, loops, programs
from .._backend.derivatives import without_derivative
from .._backend.hardware import Hardware
from .._backend.numerics import tiny
from .._backend.placement import placed
from .._backend.pytrees import public_pytree
from .._checks import arguments, faults
from .._checks.faults import Fault
from .._checks.status import HasStatus, Status
from .._matrices import kernels
from .._matrices.kernels import LINEAR, BaseKernel
from .._svm import fits, formulations
from .._svm.plan import arrange
from . import _formulas
from ._comparator import Measures, measure, outward

_PATH_POINTS = 20
_REFINEMENTS = 10
_NO_DERIVATIVE = "A best bound cannot be differentiated. Hold its w and b fixed, and differentiate the bound at them."


@public_pytree
@dataclasses.dataclass(frozen=True)
class BestHinge(HasStatus):
    """The least bound that was found, and the u = (w, b) that gives it. With a kernel, u has `coef` in place of `w`."""

    bound: jax.Array
    w: jax.Array | None
    b: jax.Array
    status: jax.Array
    coef: jax.Array | None = None


class _Options(NamedTuple):
    bias: bool
    classes: int | None
    hardware: Hardware


class _Search:
    """The SVMs without a bias on some rows. With the linear kernel, a Perceptron's bias is one more feature."""

    def __init__(self, X: jax.Array, y: jax.Array, used: jax.Array, kernel: BaseKernel, options: _Options) -> None:
        self._widened = options.bias and kernel.explicit
        self._X = jnp.concatenate([X, jnp.ones_like(y)[:, None]], axis=1) if self._widened else X
        self._y, self._used, self._kernel, self._options = y, used, kernel, options
        lines = () if options.classes is None else (options.classes,)
        self.no_alpha = jnp.zeros((len(y), *lines), X.dtype)
        self.zero = jnp.zeros((self._X.shape[kernel.explicit], *lines), X.dtype)
        self.origin = self.measured(_models.Separator(kernel, self.zero, jnp.zeros((), X.dtype)))

    def measured(self, u: _models.Separator) -> Measures:
        return measure(
            self._X, self._y, u, self._used, self._options.bias and not self._widened, self._options.hardware
        )

    def fit(self, C: Any, power: int, init: Any) -> tuple[jax.Array, jax.Array, Measures]:
        """At the hard margin if C is None. Gives its alpha, its u, and what that measures."""
        formulation: Any = formulations.of_loss("hinge" if power == 1 else "squared_hinge")
        if self._options.classes is not None:
            formulation = formulations.CrammerSinger(self._options.classes)
        arranged = arrange(
            self._X, self._y, C=np.inf if C is None else C, kernel=self._kernel, weights=self._used, tol=1e-4,
            solver="auto", init=init, max_steps=None, bias=False, hard=C is None, memory=None, formulation=formulation,
        )  # fmt: skip
        fit = fits.fit(*arranged)[0]
        u = _models.of_fit(fit)._replace(indefinite=fit.indefinite)
        return fit.iterate, u.vector, self.measured(u)

    def result(self, bound: jax.Array, u: jax.Array, found: dict[Fault, Any]) -> tuple[BestHinge, jax.Array]:
        fault = jnp.where(self.origin.fault > 0, self.origin.fault, faults.first(found))
        u, b = (u[:-1], u[-1]) if self._widened else (u, jnp.zeros_like(u[0]))
        bound, u, b = faults.spoil((outward(bound), u, b), fault > 0)
        status = jnp.where(fault > 0, jnp.int32(Status.INVALID_INPUT), jnp.int32(Status.CONVERGED))
        return BestHinge(bound, u.T, b, status) if self._kernel.explicit else BestHinge(
            bound, None, b, status, u
        ), fault


@programs.jit("options")
def _at_hard_margin(
    X: jax.Array, y: jax.Array, used: jax.Array, kernel: BaseKernel, margin: jax.Array, options: _Options
) -> tuple[BestHinge, jax.Array]:
    search = _Search(X, y, used, kernel, options)
    _, u, measures = search.fit(None, 1, None)
    bound = jnp.where(measures.fault > 0, jnp.inf, _formulas.novikoff(measures, margin))
    return search.result(bound, jnp.where(bound < jnp.inf, u, 0), {Fault.RULE: faults.wrong_weights(margin)})


@programs.jit("options")
def _along_path(
    X: jax.Array, y: jax.Array, used: jax.Array, kernel: BaseKernel, epochs: jax.Array, formula: Any, options: _Options
) -> tuple[BestHinge, jax.Array]:
    search, passes, rows = _Search(X, y, used, kernel, options), epochs.astype(X.dtype), jnp.sum(used).astype(X.dtype)
    unit = 1 / jnp.maximum(search.origin.squared_radius, tiny(X) ** 0.5)
    # A solver leaves margins a little short of 1, and a root of the loss magnifies that: a slight stretch does better.
    stretches = 1 + jnp.asarray([0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3], X.dtype)
    # With many classes there is only the hinge's SVM.
    exact = formula.linear and (formula.power == 1 or options.classes is None)
    points, refinements = (0, 1) if exact else (_PATH_POINTS, _REFINEMENTS)

    def visit(index: jax.Array, carry: Any) -> Any:
        alpha, best = carry
        # The bound may have several local minima: scan the path first. Then the SVM whose C matches the slopes at the
        # best point so far can only lower it.
        (norm, radius, loss), along = best[2], index.astype(X.dtype) / (_PATH_POINTS - 1)
        slopes = jax.grad(formula, argnums=(0, 2))(norm + 1e-6 * unit, radius, loss + 1e-6)
        C = jnp.where(index < points, unit * rows**along / (rows * passes) ** (1 - along), slopes[1] / slopes[0] / 2)
        alpha, u, measures = search.fit(passes * C, formula.power, alpha)
        terms = jax.vmap(functools.partial(formula.terms, measures, passes))(stretches)
        pick = jnp.argmin(bounds := formula(*terms))
        found = bounds[pick], stretches[pick] * u, tuple(term[pick] for term in terms)
        better = (measures.fault == 0) & (found[0] < best[0])
        return jnp.where(jnp.isfinite(alpha), alpha, 0), loops.select(better, found, best)

    terms = jnp.zeros_like(rows), search.origin.squared_radius, passes * rows
    _, (bound, u, _) = loops.fori_loop(
        points + refinements, visit, (search.no_alpha, (formula(*terms), search.zero, terms))
    )
    return search.result(bound, u, {Fault.LIMIT: epochs < 1, Fault.RULE: formula.invalid()})


def _best(program: Any, X: Any, y: Any, numbers: Any, bias: bool, classes: Any, kernel: Any, where: Any) -> Any:
    """`numbers(dtype)` gives the arguments of `program` that follow the kernel."""
    X, y = arguments.examples(X, y)
    options = _Options(arguments.flag(bias, "bias"), arguments.classes_if_any(classes), hardware.current())
    given = X, y, arguments.mask(where, len(y)), kernels.checked(kernel, X), *numbers(X.dtype)
    return faults.conclude(*without_derivative(_NO_DERIVATIVE, functools.partial(program, options=options), *given))


@placed
def best_novikoff(
    X: ArrayLike,
    y: ArrayLike,
    *,
    margin: ArrayLike = 0.0,
    bias: bool = False,
    classes: int | None = None,
    kernel: BaseKernel = LINEAR,
    where: ArrayLike | None = None,
) -> BestHinge:
    """`novikoff` at the hard-margin SVM, where it is least. It is infinite if no separator is found.

    With `bias` and the linear kernel, b is searched as one more weight. With another kernel u has none.

    >>> import jaxmargin as jm
    >>> print(f"{jm.bounds.best_novikoff([[1.0], [-2.0]], [1, -1], margin=0.5).bound:.1f}")
    5.0
    """
    return _best(
        _at_hard_margin, X, y, lambda dtype: [arguments.scalar(margin, "margin", dtype)], bias, classes, kernel, where
    )


@placed
def best_hinge(
    X: ArrayLike,
    y: ArrayLike,
    *,
    epochs: ArrayLike = 1,
    bias: bool = False,
    tight: bool = False,
    classes: int | None = None,
    kernel: BaseKernel = LINEAR,
    where: ArrayLike | None = None,
) -> BestHinge:
    """The least hinge bound that holds for every order of `epochs` passes, before any run.

    It is `hinge` with H summed over all rounds, minimised over u. The best u lies on the regularisation path
    of the SVM without a bias, so this searches that path. The bound holds however well the search went.

    >>> import jaxmargin as jm
    >>> print(f"{jm.bounds.best_hinge([[1.0], [-1.0]] * 50, [1, -1] * 50).bound:.1f}")
    1.0
    """
    numbers = arguments.count(epochs, "epochs"), _formulas.Hinge(arguments.flag(tight, "tight"))
    return _best(_along_path, X, y, lambda _: numbers, bias, classes, kernel, where)


@placed
def best_freund_schapire(
    X: ArrayLike,
    y: ArrayLike,
    *,
    epochs: ArrayLike = 1,
    bias: bool = False,
    classes: int | None = None,
    kernel: BaseKernel = LINEAR,
    where: ArrayLike | None = None,
) -> BestHinge:
    """The least `freund_schapire` along the path of the squared hinge's SVM, or with `classes` of `multiclass_svm`."""
    numbers = arguments.count(epochs, "epochs"), _formulas.FreundSchapire()
    return _best(_along_path, X, y, lambda _: numbers, bias, classes, kernel, where)


@placed
def best_passive_aggressive(
    X: ArrayLike,
    y: ArrayLike,
    *,
    C: ArrayLike = np.inf,
    squared: bool = False,
    epochs: ArrayLike = 1,
    bias: bool = False,
    classes: int | None = None,
    kernel: BaseKernel = LINEAR,
    where: ArrayLike | None = None,
) -> BestHinge:
    """`passive_aggressive` at the SVM whose C is `epochs` times this one, where it is least.

    A concrete infinite C gives `best_novikoff`. With `squared` and `classes`, it searches `multiclass_svm`'s path.
    """
    if arguments.is_infinite(C, "C"):
        return best_novikoff(X, y, bias=bias, classes=classes, kernel=kernel, where=where)

    def numbers(dtype: Any) -> Any:
        return arguments.count(epochs, "epochs"), _formulas.PassiveAggressive.of(C, squared, dtype)

    return _best(_along_path, X, y, numbers, bias, classes, kernel, where)
