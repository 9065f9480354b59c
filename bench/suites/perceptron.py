"""One pass of the Online Perceptron: in 256 random orders, and once in the given order."""

from functools import partial

import joblib
import numpy as np

from .. import checks, data
from ..case import OURS, Case

SEEDS = 256


def _sklearn_run(X, y, seed=None, **rule):
    import sklearn
    from sklearn.linear_model import Perceptron, SGDClassifier

    options = {"max_iter": 1, "tol": None, "shuffle": seed is not None, "random_state": seed, "fit_intercept": False}
    with sklearn.config_context(assume_finite=seed is not None):
        return (SGDClassifier if rule else Perceptron)(**options, **rule).fit(X, y).coef_[0]


def _sklearn_runs(X, y, seeds, **rule):
    return [_sklearn_run(X, y, seed, **rule) for seed in seeds]


def sklearn_seeds(X, y, **rule):
    parallel, shares = joblib.Parallel(n_jobs=-1), np.array_split(np.arange(SEEDS), joblib.cpu_count())
    parallel(joblib.delayed(_sklearn_runs)(X[:100], np.resize([1, -1], 100), [0]) for _ in shares)
    return lambda: np.concatenate(parallel(joblib.delayed(_sklearn_runs)(X, y, share, **rule) for share in shares))


def our_seeds(seeds, X, y):
    import jax

    import jaxmargin as jm

    X, y, keys = *jax.device_put((X, y)), jax.random.split(jax.random.key(0), seeds)
    return lambda: jax.vmap(lambda key: jm.online_perceptron(X, y, key=key))(keys).w


def our_run(X, y):
    import jax

    import jaxmargin as jm

    rows, labels = jax.device_put((X, y))
    mistakes, expected = int(jm.online_perceptron(rows, labels).mistakes), checks.perceptron_mistakes(X, y)
    assert abs(mistakes - expected) <= 0.02 * expected, (mistakes, expected)
    jax.clear_caches()
    return lambda: jm.online_perceptron(rows, labels).w


def _our_estimator(X, y):
    import jaxmargin as jm

    model = jm.OnlinePerceptron(epochs=1, shuffle=False, fit_intercept=False)
    return lambda: model.fit(X, y).coef_[0]


def accuracy(X, y, w):
    return np.mean(y[:5000, None] * (X[:5000].astype(np.float64) @ np.atleast_2d(w)[:SEEDS].T) > 0)


def cases():
    for name in ("ijcnn1.val", "a9a", "mnist"):
        load = partial(data.binary, name)
        many = {OURS: partial(our_seeds, SEEDS), "scikit-learn": sklearn_seeds}
        yield Case(f"{name}, {SEEDS} seeds", load, many, accuracy, better=0, slack=0.02, source=name)
        one = {
            OURS: our_run,
            f"{OURS} estimator": _our_estimator,
            "scikit-learn": lambda X, y: partial(_sklearn_run, X, y),
        }
        yield Case(f"{name}, one run", load, one, accuracy, better=0, slack=0.02, source=name)
