"""Whole scripts, each in a fresh process: with an empty cache of compiled programs, run again, and with each peer.

python -m bench.scripts [NAME ...]. Imports, in workers too, the loading of data and the other steps of a pipeline are
not timed.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings

import joblib
import numpy as np
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, cross_val_score, learning_curve
from sklearn.pipeline import Pipeline

from . import data
from .case import OURS
from .suites._svc import LIBRARIES

_GRID = {"C": [1, 10], "kernel": ["linear", "rbf", "poly"]}
_TUBES = {"C": [1, 10], "epsilon": [0.1, 0.2]}


def _batches(SVC, X, y):
    model = SVC().fit(X[:3000], y[:3000])
    sizes = np.geomspace(1, 1000, 40).astype(int)
    return np.mean([model.score(X[-size:], y[-size:]) for size in sizes])


def _stream(SVC, X, y):
    ours = SVC.__module__.startswith(OURS)
    model = (
        sys.modules[OURS].OnlinePerceptron() if ours else sys.modules["sklearn.linear_model"].Perceptron(shuffle=False)
    )
    for rows in np.split(np.arange(len(y)), np.unique(np.random.default_rng(0).integers(1, len(y), 40))):
        model.partial_fit(X[rows], y[rows], classes=[-1, 1])
    return model.score(X, y)


class _UntimedTfidf(TfidfVectorizer):
    seconds = 0.0

    def _untimed(self, method, *arguments):
        started = time.perf_counter()
        found = method(*arguments)
        _UntimedTfidf.seconds += time.perf_counter() - started
        return found

    def fit_transform(self, raw_documents, y=None):
        return self._untimed(super().fit_transform, raw_documents)

    def transform(self, raw_documents):
        return self._untimed(super().transform, raw_documents)


def _text(SVC, X, y):
    grid = {"svc__kernel": ["linear", "rbf"]}
    return GridSearchCV(Pipeline([("tfidf", _UntimedTfidf()), ("svc", SVC())]), grid, cv=3).fit(X, y).best_score_


def _beside(SVC, name):
    """Another estimator of the same library."""
    package = SVC.__module__.partition(".")[0]
    return getattr(importlib.import_module(package if package == OURS else f"{package}.svm"), name)()


def _import_in_worker(library):
    importlib.import_module("sklearn.model_selection")
    importlib.import_module(LIBRARIES[library]).SVC()
    # Long enough for each worker to get one of these calls.
    time.sleep(1)


# The data, and what is done with it. Each gives a score.
SCRIPTS = {
    "fit and score": (lambda: data.binary("a9a", 16000), lambda SVC, X, y: SVC().fit(X, y).score(X[:5000], y[:5000])),
    "cross_val_score": (lambda: data.binary("letter", 8000), lambda SVC, X, y: cross_val_score(SVC(), X, y).mean()),
    "learning_curve": (
        lambda: data.clouds(4500, 57, 3),
        lambda SVC, X, y: learning_curve(SVC(), X, y, cv=3, train_sizes=np.linspace(0.1, 1, 8))[2].mean(),
    ),
    "RFE": (
        lambda: data.clouds(1500, 36, 3),
        lambda SVC, X, y: RFE(SVC(kernel="linear"), n_features_to_select=20).fit(X, y).score(X, y),
    ),
    "GridSearchCV": (
        lambda: data.blobs(3000, 36, 6),
        lambda SVC, X, y: GridSearchCV(SVC(), _GRID, cv=3).fit(X, y).best_score_,
    ),
    "n_jobs=2": (
        lambda: data.blobs(3000, 36, 6),
        lambda SVC, X, y: GridSearchCV(SVC(), _GRID, cv=3, n_jobs=2).fit(X, y).best_score_,
    ),
    "bagging": (
        lambda: data.binary("letter", 4000),
        lambda SVC, X, y: BaggingClassifier(SVC(), random_state=0).fit(X, y).score(X, y),
    ),
    "tf-idf": (lambda: data.texts(4000, 30000, 100), _text),
    "partial_fit": (lambda: data.binary("a9a"), _stream),
    "batches": (lambda: data.binary("letter"), _batches),
    "SVR grid": (
        lambda: data.regression("cpusmall", 6000),
        lambda SVC, X, y: GridSearchCV(_beside(SVC, "SVR"), _TUBES, cv=3).fit(X, y).best_score_,
    ),
    "NuSVR": (
        lambda: data.regression("california", 8000), lambda SVC, X, y: _beside(SVC, "NuSVR").fit(X, y).score(X, y),
    ),
    "NuSVC folds": (
        lambda: data.binary("letter", 8000), lambda SVC, X, y: cross_val_score(_beside(SVC, "NuSVC"), X, y).mean(),
    ),
    "OneClassSVM": (
        lambda: data.binary("ijcnn1.val", 8000), lambda SVC, X, y: _beside(SVC, "OneClassSVM").fit_predict(X).mean(),
    ),
}  # fmt: skip


def _time(name: str, library: str) -> list[float]:
    warnings.simplefilter("ignore")
    SVC, (load, script) = importlib.import_module(LIBRARIES[library]).SVC, SCRIPTS[name]
    X, y = load()
    if "n_jobs" in name:
        joblib.Parallel(2, batch_size=1)(joblib.delayed(_import_in_worker)(library) for _ in range(4))
    started = time.perf_counter()
    accuracy = script(SVC, X, y)
    return [time.perf_counter() - started - _UntimedTfidf.seconds, float(accuracy)]


def _child(name: str, library: str, cache: str) -> list[float]:
    command = [sys.executable, "-m", "bench.scripts", "--child", name, library]
    done = subprocess.run(command, env=os.environ | {"JAXMARGIN_CACHE_DIR": cache}, capture_output=True, text=True)
    if done.returncode and library == OURS:
        sys.exit(done.stderr)
    return [np.inf, np.nan] if done.returncode else json.loads(done.stdout.splitlines()[-1])


def main(names: list[str]) -> None:
    print(f"{'seconds':<17}{'empty cache':>12}{'run again':>11}{'scikit-learn':>14}{'intelex':>9}   accuracies")
    for name in names or SCRIPTS:
        with tempfile.TemporaryDirectory() as cache:
            cold, again, plain, intelex = (_child(name, library, cache) for library in (OURS, *LIBRARIES))
        times = f"{cold[0]:>12.2f}{again[0]:>11.2f}{plain[0]:>14.2f}{intelex[0]:>9.2f}"
        print(f"{name:<17}{times}   {cold[1]:.4f}, {plain[1]:.4f}", flush=True)
        if again[1] != cold[1]:
            sys.exit("The cache changed an answer.")


if __name__ == "__main__":
    print(json.dumps(_time(*sys.argv[2:]))) if sys.argv[1:2] == ["--child"] else main(sys.argv[1:])
