"""What the Perceptron estimators share: a model that goes on from fit to fit, with or without a kernel."""

import dataclasses
from typing import Any

import jax
import numpy as np
import scipy.sparse
from sklearn.utils import check_random_state

from .. import rules
from .._backend.indexing import tiles_in
from .._checks.status import Status
from .._host import runs, survey
from .._host.progress import Progress
from .._host.scoring import scorer
from .._matrices.kernels import BaseKernel
from .._online.result import Carries, PerceptronResult
from .base import LinearClassifier, class_weights, encode, sample_weights, weighted_classes
from .with_kernel import WithKernel

_COUNTS = ("mistakes", "updates", "rounds", "last_mistake")
_OF_KERNELS = ("dual_coef_", "support_vectors_", "_support", "_dtype", "_scorer")


def _models(classes: np.ndarray) -> int:
    return 1 if len(classes) == 2 else len(classes)


def _weights(given: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if given is None:
        return np.zeros(shape)
    # A stream passes through here with every chunk, and check_array would cost as much as playing it.
    weights = np.asarray_chkfinite(given, np.float64)
    if shape not in (weights.shape, (1, *weights.shape)):
        raise ValueError(f"{name} must have shape {shape} for these classes and features, not {weights.shape}.")
    return weights.reshape(shape)


def _means(average: dict[str, Any]) -> tuple[Any, Any]:
    rounds, sums = average["rounds"], (average["w_sum"], average["b_sum"])
    run = PerceptronResult(average["w"], average["b"], rounds, rounds, rounds, rounds, rounds, sums=sums)
    return run.w_mean, run.b_mean


class OnlineClassifier(LinearClassifier, WithKernel):
    """The `w` of its runs is `coef_` or, with a kernel, `dual_coef_`."""

    fit_intercept: bool
    shuffle: bool
    eta0: float
    random_state: Any
    class_weight: Any
    warm_start: bool
    verbose: bool | int
    rounds_: np.ndarray

    def _fit(self, X: Any, y: Any, sample_weight: Any, inits: tuple[Any, Any], **limits: int) -> None:
        with self._kept_on_failure():
            rows, y = self._training_rows(X, y)
            kept, (classes, labels) = self._kept_kernel(rows) if self.warm_start else None, encode(y)
            kernel = kept or self._kernel_for(self._gamma_for(rows))
            if self.warm_start:
                _refuse_without_features(kernel, "warm_start")
            if not kernel.explicit and inits[0] is not None:
                raise ValueError("coef_init needs the linear kernel.")
            weights, class_weight = sample_weights(sample_weight, y), class_weights(self.class_weight, classes, y)
            weighted = weighted_classes(classes, labels, weights * class_weight[labels])
            start = self._start(
                classes, kernel, rows.shape[1], *inits, resume=self.warm_start and (kernel.explicit or kept is not None)
            )
            seed = np.uint32(check_random_state(self.random_state).randint(2**31)) if self.shuffle else None
            self.classes_ = classes
            self._learn(rows, labels, weights, class_weight, kernel, start, seed=seed, **limits)
            self._keep_kernel(kernel, X)
            self._unweighted = ~weighted

    def _start(
        self, classes: np.ndarray, kernel: BaseKernel, width: int, w: Any = None, b: Any = None, *, resume: bool
    ) -> Any:
        """Runs with no rounds yet, from the given weights, or if they `resume` from the present ones, or from zero."""
        models, present = _models(classes), getattr(self, "coef_" if kernel.explicit else "dual_coef_", None)
        resume = resume and present is not None and np.array_equal(classes, getattr(self, "classes_", classes))
        if not kernel.explicit:
            width = self.support_vectors_.shape[0] if resume else 0
        if resume and np.size(present) == models * width:  # type: ignore[arg-type]
            kept = self._kept_average(present) or {"w": present, "b": getattr(self, "intercept_", None)}
            w, b = kept["w"] if w is None else w, kept["b"] if b is None else b
        zero: Any = np.zeros(models, np.int64)
        w, b = _weights(w, "coef", (models, width)), _weights(b, "intercept", (models,))
        sums = (np.zeros_like(w), np.zeros_like(b)) if getattr(self, "average", False) else None
        return PerceptronResult(w, b, zero, zero, zero, zero, zero.astype(np.int32), sums=sums)

    def _kept_average(self, w: Any) -> dict[str, Any] | None:
        """The last weights and their sums, if `w` and `intercept_` are still the means of those."""
        average = getattr(self, "_average", None)
        return (
            average
            if average and all(map(np.array_equal, _means(average), (w, self.intercept_), strict=True))
            else None
        )

    def _begin_stream(self) -> None:
        for name in _COUNTS:
            setattr(self, f"{name}_", np.zeros(_models(self.classes_), np.int64))

    def _kept_kernel(self, X: Any) -> BaseKernel | None:
        """The fitted one, if the parameters still name it. A gamma that came from the rows stays as it was."""
        fitted = getattr(self, "_kernel", None)
        if not isinstance(fitted, BaseKernel) or getattr(self, "support_vectors_", X).shape[1] != X.shape[1]:
            return None
        named = self._kernel_for(getattr(fitted, "gamma", 1) if isinstance(self.gamma, str) else self.gamma)
        same = len({jax.tree.structure(kernel) for kernel in (named, fitted)}) == 1
        return fitted if same and jax.tree.all(jax.tree.map(np.array_equal, named, fitted)) else None

    def _stream_kernel(self, X: Any) -> BaseKernel:
        _refuse_without_features(self._kernel_for(1), "partial_fit")
        if (kept := self._kept_kernel(X)) is None and hasattr(self, "_kernel"):
            raise ValueError("The kernel cannot change within a stream. Call fit, or clone the model, to start anew.")
        return kept or self._kernel_for(self._gamma_for(X))

    def _resumed(self, kernel: BaseKernel, width: int) -> Any:
        """The runs so far."""
        present = getattr(self, "coef_" if kernel.explicit else "dual_coef_", None)
        if kernel.explicit:
            _weights(present, "coef_", (len(self.rounds_), width))
        totals = {name: getattr(self, f"{name}_") for name in _COUNTS}
        run = dataclasses.replace(self._start(self.classes_, kernel, width, resume=True), **totals)
        if run.sums is None:
            return run
        average = self._kept_average(present) or {"w_sum": run.sums[0], "b_sum": run.sums[1], "rounds": 0}
        carries = Carries.none(run.w, run.b, run.lanes)._replace(
            rounds=(average["rounds"] - self.rounds_).astype(float)
        )
        return dataclasses.replace(run, sums=(average["w_sum"], average["b_sum"]), carries=carries)

    def _learn(
        self, X: Any, labels: np.ndarray, weights: np.ndarray, class_weight: np.ndarray, kernel: BaseKernel, start: Any,
        **limits: Any,
    ) -> None:  # fmt: skip
        """Go on from `start`. The `limits` are those of `runs.play`."""

        def steps(model: int) -> np.ndarray:
            # Against the rest, as in scikit-learn, only the class itself is weighted.
            own, rest = (1, class_weight[0]) if len(class_weight) == 2 else (model, 1.0)
            return weights * np.where(labels == own, self.eta0 * class_weight[own], -self.eta0 * rest)

        rule, begun = (
            getattr(self, "rule", None) or rules.PLAIN,
            start if kernel.explicit else self._on(X, kernel, start),
        )
        with Progress(type(self).__name__, len(start.b), self.verbose) as progress:
            run: Any = runs.play(
                X, steps, begun, progress, kernel=kernel, rule=rule, bias=bool(self.fit_intercept), **limits
            )
        for name in _COUNTS:
            setattr(self, f"{name}_", getattr(run, name))
        longest = int(np.argmax(played := run.rounds - start.rounds))
        self.n_iter_ = int(tiles_in(played[longest], int(np.count_nonzero(steps(longest))) or 1))
        self.status_ = Status(int(run.status.max()))
        run = run if kernel.explicit else self._joined(X, kernel, start, run)
        w, self.intercept_, self._average = run.w, run.b, None
        if run.sums is not None:
            rounds = run.rounds + run.carries.rounds.astype(np.int64)
            self._average = {"w": run.w, "b": run.b, "w_sum": run.sums[0], "b_sum": run.sums[1], "rounds": rounds}
            w, self.intercept_ = _means(self._average)
        for name in _OF_KERNELS if kernel.explicit else ("coef_",):
            self.__dict__.pop(name, None)
        if kernel.explicit:
            self.coef_ = w
        else:
            self.dual_coef_, self._kernel = w, kernel
            self._scorer = self._new_scorer()

    def _on(self, X: Any, kernel: BaseKernel, start: Any) -> PerceptronResult:
        """A kernel run that goes on with new rows. The earlier ones only give them their first scores."""
        scores = zeros = np.zeros((len(start), X.shape[0]))
        if start.w.size:
            earlier = np.arange(start.w.shape[1]), self.support_vectors_, start.w.T
            scores = scorer(kernel, *earlier, [slice(None)], None, X.dtype)(X)[0].T
        sums, carries = start.sums and (zeros, start.sums[1]), start.carries and start.carries._replace(w=zeros)
        return dataclasses.replace(start, w=scores, coef=zeros, sums=sums, carries=carries)

    def _joined(self, X: Any, kernel: BaseKernel, start: Any, run: Any) -> PerceptronResult:
        """The run on the earlier support vectors and its own, which are then kept."""
        support = np.flatnonzero(run.coef.any(axis=0) | (run.sums is not None and run.sums[0].any(axis=0)))
        vectors = survey.in_float64(X, support) if kernel.takes_features else np.empty((0, 0))
        if start.w.size:
            sparse = any(map(scipy.sparse.issparse, parts := [self.support_vectors_, vectors]))
            vectors = (
                scipy.sparse.vstack(list(map(scipy.sparse.csr_array, parts)), "csr") if sparse else np.vstack(parts)
            )
        self.support_vectors_: Any = vectors
        self._support, self._dtype = None if kernel.takes_features else support, X.dtype.name
        lasting = (run.rounds - start.rounds)[:, None] * start.w
        sums = run.sums and (np.c_[start.sums[0] + lasting, run.sums[0][:, support]], run.sums[1])
        return dataclasses.replace(run, w=np.c_[start.w, run.coef[:, support]], sums=sums)

    def _new_scorer(self) -> Any:
        coef = np.array(self.dual_coef_, np.float64)
        support = np.arange(coef.shape[1]) if self._support is None else self._support
        return coef, scorer(
            self._scoring_kernel, support, self.support_vectors_, coef.T, [slice(None)], None, self._dtype
        )

    def _sums(self, X: Any) -> np.ndarray:
        if not hasattr(self, "_scorer"):
            return super()._sums(X)
        if not np.array_equal(self._scorer[0], self.dual_coef_):
            self._scorer = self._new_scorer()
        return self._scorer[1](X)[0]

    def decision_function(self, X: Any) -> np.ndarray:
        """The score of each row: one for two classes, otherwise one per class. A class without weight comes last."""
        scores, unweighted = super().decision_function(X), getattr(self, "_unweighted", None)
        if scores.ndim > 1 and unweighted is not None and 0 < unweighted.sum() < len(unweighted):
            lowest = scores[:, ~unweighted].min(axis=1, keepdims=True)
            scores[:, unweighted] = lowest - np.maximum(1, np.abs(lowest))
        return scores


def _refuse_without_features(kernel: BaseKernel, what: str) -> None:
    if not kernel.takes_features:
        raise ValueError(
            f"{what} must compare new rows with earlier ones, so the kernel cannot be precomputed or a callable."
        )
