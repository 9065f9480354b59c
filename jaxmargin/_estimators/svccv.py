"""The support vector classifier with C and gamma chosen by cross-validation."""

import copy
import functools
import inspect
import math
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import scipy.stats
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import check_is_fitted

from .._checks.status import Status
from .._host.progress import Progress
from .._host.splits import Split, held_out_scores
from .base import Classifier, class_weights, encode, sample_weights, warn_unless_converged, weighted_classes
from .parameters import OF_SVMS
from .schema import FITTED
from .svc import SVC

_OWN_PARAMETERS = ("Cs", "gammas", "cv", "scoring", "refit")


class _Judged(SVC):
    """Shows a scorer one setting on one split. It knows its held-out scores, and is fitted if asked for more."""

    held_out: Any
    known: np.ndarray
    fitted: Callable[[], SVC]

    def _from_pair_scores(self, X: Any, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return reduce(self.known) if X is self.held_out else self.fitted()._from_pair_scores(X, reduce)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if "fitted" not in vars(self):
            return super().__reduce_ex__(protocol)
        return SVC, (), self.fitted().__getstate__()

    def __getattr__(self, name: str) -> Any:
        if "fitted" in vars(self) and (name in FITTED["SVC"].values() or name in ("_scorer", "_training_input")):
            return getattr(self.fitted(), name)
        raise AttributeError(f"'SVC' object has no attribute {name!r}")


def _weight_argument(scorer: Any, weights: Any) -> dict[str, Any]:
    """As in `GridSearchCV`, a scorer that takes no weights is warned about and called without them."""
    if weights is None:
        return {}
    if "sample_weight" in inspect.signature(getattr(scorer, "_score_func", scorer)).parameters:
        return {"sample_weight": weights}
    warnings.warn(f"The scoring {scorer} does not support sample_weight, so its scores are unweighted.", stacklevel=2)
    return {}


class SVCCV(Classifier):
    """`SVC` with the best C and gamma of a grid. The fits share a Gram matrix and start from one another.

    >>> import jaxmargin as jm
    >>> from sklearn.datasets import load_iris
    >>> jm.SVCCV(Cs=[0.01, 1.0], gammas=[0.1]).fit(*load_iris(return_X_y=True)).C_
    1.0

    Args:
        Cs: The values of C, or how many to spread evenly on a log scale from 0.01 to 1000.
        gammas: The values of gamma. "scale" and "auto" are worked out once, on all rows.
        cv: Any scikit-learn splitter, a list of splits, or a number of stratified folds.
        scoring: Any scikit-learn scorer or its name; by default accuracy.
        refit: Whether to fit the best setting on all rows, which predicting needs.

    The other parameters are those of `SVC`.

    Attributes:
        C_: The best C; among equals, the first in `cv_results_`.
        gamma_: The best gamma, as a number.
        cv_results_: As in `GridSearchCV`, without the times, and with each setting's worst `status`.
        best_estimator_: The refitted `SVC`, whose attributes this estimator also shows.
    """

    _own_ranges: ClassVar[dict[str, Any]] = OF_SVMS

    def __init__(
        self,
        *,
        Cs: Any = 11,
        gammas: Any = "scale",
        cv: Any = None,
        scoring: Any = None,
        refit: bool = True,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        solver: str = "auto",
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.solver = solver

    def _svc(self, kind: type[SVC] = SVC, **chosen: Any) -> Any:
        shared = {name: value for name, value in self.get_params(deep=False).items() if name not in _OWN_PARAMETERS}
        return kind(**shared, **chosen)

    def __sklearn_tags__(self) -> Tags:
        return self._svc().__sklearn_tags__()

    # Only the splitter can ask for groups.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"groups": False}

    def get_metadata_routing(self) -> MetadataRouter:
        """What this estimator asks for, and the `groups` that its splitter does."""
        splitting = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(splitter=self.cv if hasattr(self.cv, "split") else None, method_mapping=splitting)

    def _grid(self, rows: Any) -> tuple[np.ndarray, list[Any], list[float]]:
        Cs = np.logspace(-2, 3, int(self.Cs)) if isinstance(self.Cs, Integral) else np.asarray(self.Cs, np.float64)
        if Cs.ndim != 1 or not Cs.size or not (np.isfinite(Cs) & (Cs > 0)).all():
            raise ValueError(f"Cs must be a list of positive, finite numbers, not {self.Cs!r}.")
        named = [self.gammas] if np.isscalar(self.gammas) else list(self.gammas)
        if not named:
            raise ValueError("gammas must hold at least one value.")
        if callable(self.kernel) and len(named) > 1:
            raise ValueError("gammas has no effect on a kernel object or a callable. Name the kernel instead.")
        candidates = [self._svc(gamma=gamma) for gamma in named]
        for candidate in candidates:
            candidate._check_parameters()
        return Cs, named, [candidate._gamma_for(rows) for candidate in candidates]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every setting on every split, and refit the best. `groups` goes to the splitter."""
        with self._kept_on_failure():
            self._check_parameters()
            template = self._svc(_Judged)
            rows, y = template._training_rows(X, y)
            template.classes_, labels = classes, _ = encode(y)
            weights = sample_weights(sample_weight, y)
            Cs, named_gammas, gammas = self._grid(rows)
            splits = [
                self._split(y, labels, classes, weights, *split)
                for split in check_cv(self.cv, y, classifier=True).split(rows, y, groups)
            ]
            splits = [split for split in splits if weights[split.test].any()]
            if not splits:
                raise ValueError("cv gave no split whose test rows have any weight.")
            scorer = check_scoring(template, self.scoring)

            given = X if template._host_kernel or hasattr(X, "columns") else rows

            def judge(scores: np.ndarray, split: Split, **setting: Any) -> float:
                judged, test = copy.copy(template), split.test
                if self.scoring is None:
                    # The same as the scorer, whose checks would take longer than a warm fit.
                    judged.held_out = judged.known = scores
                    return float(np.average(judged.predict(scores) == y[test], weights=weights[test]))

                def part(chosen: np.ndarray) -> Any:
                    square = template.__sklearn_tags__().input_tags.pairwise
                    return rows[np.ix_(chosen, split.train)] if square else _safe_indexing(given, chosen)

                def fitted() -> SVC:
                    return self._svc(**setting).fit(part(split.train), y[split.train], weights[split.train])

                vars(judged).update(setting, held_out=part(test), known=scores, fitted=functools.cache(fitted))
                extra = _weight_argument(scorer, None if sample_weight is None else weights[test])
                return scorer(judged, judged.held_out, y[test], **extra)

            grades = np.empty((len(Cs), len(gammas), len(splits)))
            statuses = np.empty((len(Cs), len(gammas)), np.int32)
            fits = grades.size * math.comb(len(classes), 2)
            with Progress(type(self).__name__, fits, self.verbose) as progress:
                for g, gamma in enumerate(gammas):
                    request = template._request_for(rows, gamma, weights > 0)
                    scores, statuses[:, g] = held_out_scores(rows, labels, splits, Cs, request, progress)
                    for s, split in enumerate(splits):
                        grades[:, g, s] = [
                            judge(one, split, C=C, gamma=gamma) for C, one in zip(Cs, scores[s], strict=True)
                        ]

            self._report(Cs, named_gammas, grades.reshape(-1, len(splits)), statuses.ravel())
            self.C_, self.gamma_ = self.best_params_["C"], gammas[self.best_index_ % len(gammas)]
            self.classes_, self.n_splits_ = classes, len(splits)
            for name in ("n_features_in_", "feature_names_in_", "best_estimator_"):
                self.__dict__.pop(name, None)
                if name in vars(template):
                    setattr(self, name, getattr(template, name))
            if self.refit:
                self.best_estimator_ = self._svc(C=self.C_, gamma=self.gamma_).fit(X, y, sample_weight)
        warn_unless_converged(Status(int(statuses.max())))
        return self

    def _split(
        self, y: np.ndarray, labels: np.ndarray, classes: np.ndarray, weights: np.ndarray, train: Any, test: Any
    ) -> Split:
        train, test = np.arange(len(y))[train], np.arange(len(y))[test]
        weights = weights * np.bincount(train, minlength=len(y))
        present = np.unique(labels[train])
        class_weight = np.zeros(len(classes))
        class_weight[present] = class_weights(self.class_weight, classes[present], y[train])
        weights = weights * class_weight[labels]
        if len(present) < 2:
            raise ValueError("A training split holds only one class. Use a stratified splitter, or fewer folds.")
        weighted_classes(classes[present], np.searchsorted(present, labels[train]), weights[train])
        return Split(weights, train, test)

    def _report(self, Cs: np.ndarray, gammas: list[Any], grades: np.ndarray, statuses: np.ndarray) -> None:
        params = [{"C": float(C), "gamma": gamma} for C in Cs for gamma in gammas]
        means = grades.mean(axis=1)
        if np.isnan(means).all():
            raise ValueError("The scorer gave NaN for every setting.")
        ranks = scipy.stats.rankdata(-np.nan_to_num(means, nan=-np.inf), method="min").astype(np.int32)
        self.cv_results_ = {
            "params": params,
            "param_C": np.repeat(Cs, len(gammas)),
            "param_gamma": np.array(
                gammas * len(Cs), object if any(isinstance(gamma, str) for gamma in gammas) else float
            ),
            **{f"split{s}_test_score": column for s, column in enumerate(grades.T)},
            "mean_test_score": means,
            "std_test_score": grades.std(axis=1),
            "rank_test_score": ranks,
            "status": statuses,
        }
        self.best_index_ = int(ranks.argmin())
        self.best_params_, self.best_score_ = params[self.best_index_], float(means[self.best_index_])

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _refitted(self) -> SVC:
        check_is_fitted(self, "best_estimator_", msg="This %(name)s has no model yet. Call fit, with refit=True.")
        return self.best_estimator_

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores of `best_estimator_`."""
        return self._refitted().decision_function(X)

    def predict(self, X: Any) -> np.ndarray:
        """The predictions of `best_estimator_`."""
        return self._refitted().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_` by `scoring`."""
        model = self._refitted()
        if self.scoring is None:
            return model.score(X, y, sample_weight)
        scorer = check_scoring(model, self.scoring)
        return scorer(model, X, y, **_weight_argument(scorer, sample_weight))
