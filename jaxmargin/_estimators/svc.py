"""The support vector classifiers."""

from typing import Any

import numpy as np

from .._checks import faults
from .._host.survey import dense
from .._svm.formulations import NuHinge
from .machine import DEFAULT_CACHE_SIZE
from .pairwise import OneAgainstOne


class SVC(OneAgainstOne):
    """The support vector classifier, with the parameters and attributes of `sklearn.svm.SVC`.

    It fits in float32 where that can be certified, and goes on in float64 by itself where it cannot.

    >>> import jaxmargin as jm
    >>> jm.SVC(C=10).fit([[0.0], [1.0], [4.0]], ["low", "low", "high"]).predict([[3.5]]).tolist()
    ['high']

    These parameters are new, or differ:

    Args:
        C: Infinity gives the hard margin, and an error if the classes are not separable.
        kernel: Also any of this library's kernel objects, which unlike a callable work in bounded memory.
        cache_size: Megabytes of kernel values. The default, 200, lets the library choose, up to 2 GiB on a CPU.
        max_iter: Counts the steps of `solver`. -1 is a generous limit, not none.
        solver: As in `jaxmargin.svm`.
        warm_start: Whether a fit on the same rows starts from the last one.
        shrinking: Accepted and unused, as is `random_state`.
        probability: True is refused. Use `CalibratedClassifierCV(SVC(), ensemble=False)`.

    Attributes:
        status_: The worst `Status` of any pair of classes. A fit warns unless it is `CONVERGED`.
        gamma_: The gamma that was used, as a number, if the kernel has one.
        gap_: The largest relative duality gap of any pair; NaN for an indefinite kernel.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = DEFAULT_CACHE_SIZE,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        solver: str = "auto",
        warm_start: bool = False,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.solver = solver
        self.warm_start = warm_start

    def _problem(self) -> dict[str, Any]:
        return {"hard": bool(np.isinf(self.C))}

    def _costs(self, labels: np.ndarray, weights: np.ndarray, class_weight: np.ndarray) -> np.ndarray:
        return (1 if np.isinf(self.C) else self.C) * (weights * class_weight[labels])

    def _start(self, classes: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
        if not self.warm_start:
            return None
        # A start from zero compiles what the next fit will need.
        start = np.zeros((len(classes) - 1, len(labels)))
        if hasattr(self, "support_") and self.shape_fit_[0] == len(labels) and np.array_equal(classes, self.classes_):
            start[:, self.support_] = np.abs(dense(self.dual_coef_))
        return start


class NuSVC(OneAgainstOne):
    """`SVC` with `nu` in place of C, as in `sklearn.svm.NuSVC`. As there, `class_weight` changes nothing.

    If `nu` is too small for two classes that overlap, their best w is zero. The fit then warns, and the heavier of the
    two wins their vote.

    >>> import jaxmargin as jm
    >>> jm.NuSVC().fit([[0.0], [1.0], [4.0]], ["low", "low", "high"]).predict([[3.5]]).tolist()
    ['high']
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = DEFAULT_CACHE_SIZE,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        solver: str = "auto",
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.solver = solver

    def _problem(self) -> dict[str, Any]:
        return {"formulation": NuHinge(), "setting": self.nu}

    def _costs(self, labels: np.ndarray, weights: np.ndarray, class_weight: np.ndarray) -> np.ndarray:
        totals = np.bincount(labels, weights)
        totals = totals[totals > 0]
        if len(totals) > 1 and self.nu > (largest := NuHinge.largest_nu(totals.min(), totals.max())) * (1 + 4e-16):
            faults.refuse_nu(largest)
        return weights
