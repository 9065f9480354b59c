"""Rules, kernels, classes and votes on data that nothing was tuned on: as estimators, functions and under `jit`.

Every contender makes one pass in the given order, without a bias. The check is the mean size of the first rows' scores.
"""

from functools import partial

import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.metrics.pairwise import rbf_kernel

from .. import data
from ..case import OURS, Case

_SCORED, _BLOCK = 2000, 256


def _as_estimator(options, X, y):
    import jaxmargin as jm

    model = jm.OnlinePerceptron(epochs=1, shuffle=False, fit_intercept=False, **options(jm, X))
    return lambda: model.fit(X, y).decision_function(X[:_SCORED])


def _as_function(options, jitted, using, X, y):
    import jax

    import jaxmargin as jm

    given = {"rule": jm.rules.Perceptron()} | options(jm, X)

    def run(X, y):
        return jm.decision(jm.online(X, y, **given), X, X[:_SCORED], using=using)

    return partial(jax.jit(run) if jitted else run, *jax.device_put((X, y)))


def _by_sgd(options, X, y):
    model = SGDClassifier(penalty=None, max_iter=1, tol=None, shuffle=False, fit_intercept=False, eta0=1.0, **options)
    return lambda: model.fit(X, y).decision_function(X[:_SCORED])


def _gamma(X):
    return 1 / X.shape[1]


def _kernel_loop(X, y):
    def run():
        coef = np.zeros(len(X), X.dtype)
        for start in range(0, len(X), _BLOCK):
            rows, signs, past = X[start : start + _BLOCK], y[start : start + _BLOCK], np.flatnonzero(coef)
            scores = rbf_kernel(rows, X[past], _gamma(X)) @ coef[past] if len(past) else 0 * signs
            gram, place = rbf_kernel(rows, gamma=_gamma(X)), 0
            while len(wrong := np.flatnonzero(signs[place:] * scores[place:] <= 0)):
                place += wrong[0]
                coef[start + place] = signs[place]
                scores, place = scores + signs[place] * gram[place], place + 1
        return rbf_kernel(X[:_SCORED], X[coef != 0], _gamma(X)) @ coef[coef != 0]

    return run


def _vote_loop(X, y):
    def run():
        w, models, rounds = np.zeros(X.shape[1], X.dtype), [], []
        for number, (row, sign) in enumerate(zip(X, y, strict=True)):
            if sign * (row @ w) <= 0:
                models.append(w := w + sign * row)
                rounds.append(number)
        return np.sign(X[:_SCORED] @ np.transpose(models)) @ np.float32(np.diff([*rounds, len(X)]))

    return run


def _class_loop(X, y):
    def run():
        w = np.zeros((y.max() + 1, X.shape[1]), X.dtype)
        for row, label in zip(X, y, strict=True):
            scores = w @ row
            own, scores[label] = scores[label], -np.inf
            if own <= scores[rival := scores.argmax()]:
                w[label] += row
                w[rival] -= row
        return X[:_SCORED] @ w.T

    return run


def _logistic(jm, X):
    from jax.nn import sigmoid

    return {"rule": jm.rules.Rule(lambda _, margin, norm: sigmoid(-margin))}


def _case(name, load, options, peer, *, estimator=True, using=None):
    ours = [partial(_as_estimator, options)] * estimator
    ours += [partial(_as_function, options, jitted, using) for jitted in (False, True)]
    names = [OURS, *[f"{OURS}, function"] * estimator, f"{OURS}, jit"]
    contenders = dict(zip(names, ours, strict=True)) | peer
    return Case(name, load, contenders, lambda X, y, scores: np.abs(scores).mean(), better=0, slack=0.05)


def cases():
    def sgd(**options):
        return {"scikit-learn": partial(_by_sgd, options)}

    for rows, width in (900, 14), (150_000, 70), (9000, 2500):
        size, load = f"{rows:,} x {width:,}", partial(data.clouds, rows, width, 4)
        yield _case(
            f"passive-aggressive, {size}",
            load,
            lambda jm, X: {"rule": jm.rules.PassiveAggressive(1.0)},
            sgd(learning_rate="pa1"),
        )
        yield _case(f"a logistic rule, {size}", load, _logistic, sgd(loss="log_loss", learning_rate="constant"))
    for rows, width in (900, 14), (40_000, 70), (9000, 2500):
        size, load = f"{rows:,} x {width:,}", partial(data.clouds, rows, width, 3)
        yield _case(f"RBF, {size}", load, lambda jm, X: {"kernel": jm.RBF(_gamma(X))}, {"NumPy": _kernel_loop})
        vote = {"NumPy": _vote_loop}
        yield _case(f"a vote, {size}", load, lambda jm, X: {"record": True}, vote, estimator=False, using="vote")
        seven, load = {"NumPy": _class_loop}, partial(data.blobs, rows, width, 7)
        yield _case(f"7 classes, {size}", load, lambda jm, X: {"classes": 7}, seven, estimator=False)
