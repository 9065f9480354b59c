import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from reference import scores
from sklearn.base import is_classifier
from sklearn.datasets import load_iris
from sklearn.model_selection import RepeatedStratifiedKFold

import jaxmargin as jm
from jaxmargin._estimators.schema import VERSION

X, Y = load_iris(return_X_y=True)
FRAME, NAMES = pd.DataFrame(X, columns=list("abcd")), pd.Series(np.array(["x", "y", "ż"])[Y])
# Each has a file in released/ from every format version since its first.
MODELS = {
    "svc": (jm.SVC(C=3, class_weight={"x": 2.0}), FRAME, NAMES),
    "linear": (jm.SVC(kernel="linear", C=np.inf), scipy.sparse.csr_matrix(X), Y > 0),
    "svccv": (
        jm.SVCCV(
            Cs=np.array([0.1, 1]),
            gammas=["scale", 0.1],
            cv=RepeatedStratifiedKFold(n_splits=2, n_repeats=1, random_state=0),
        ),
        X,
        Y,
    ),
    "linearsvc": (jm.LinearSVC(intercept_scaling=2), FRAME, NAMES),
    "perceptron": (jm.Perceptron(random_state=np.random.RandomState(0)), X, Y > 0),
    "online": (jm.OnlinePerceptron(average=True), FRAME, NAMES),
    "aggressive": (jm.OnlinePerceptron(kernel="rbf", rule=jm.rules.PassiveAggressive(), average=True), FRAME, NAMES),
    "nusvc": (jm.NuSVC(nu=0.3), FRAME, NAMES),
    "svr": (jm.SVR(kernel="linear"), scipy.sparse.csr_matrix(X), Y),
    "nusvr": (jm.NuSVR(C=2), FRAME, Y),
    "oneclass": (jm.OneClassSVM(nu=0.2), X, None),
}
FIRST = {"linearsvc": 2} | dict.fromkeys(["aggressive", "nusvc", "svr", "nusvr", "oneclass"], 3)
RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("name", MODELS)
def test_round_trip(tmp_path, name):
    model, rows, labels = MODELS[name]
    model.fit(rows, labels).save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    for copy in (jm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert repr(copy).split(" at ")[0] == repr(model).split(" at ")[0] and vars(copy).keys() == vars(model).keys()
        assert_array_equal(scores(copy, rows), scores(model, rows))
        assert_array_equal(copy.predict(rows), model.predict(rows), strict=True)


@pytest.mark.parametrize(
    ("name", "version"), [(name, version) for name in MODELS for version in range(FIRST.get(name, 1), VERSION + 1)]
)
def test_released_files_still_open(name, version):
    fresh, rows, labels = MODELS[name]
    model = jm.load(RELEASED / f"v{version}-{name}.npz")
    expected = json.loads((RELEASED / f"v{version}-scores.json").read_text())[name]
    assert_allclose(scores(model, rows)[::50], expected, atol=1e-9)
    assert set(getattr(model, "classes_", [])) == set(labels if is_classifier(model) else [])
    assert model.status_ is jm.Status.CONVERGED
    assert vars(model).keys() == vars(fresh.fit(rows, labels)).keys() and repr(model)[:30] == repr(fresh)[:30]
    if hasattr(model, "partial_fit"):
        assert (model.partial_fit(rows, labels).rounds_ == 6 * 150).all()
        assert_allclose(model.decision_function(rows), fresh.partial_fit(rows, labels).decision_function(rows))
        assert_array_equal(model.updates_, fresh.updates_)


def test_bad_files_get_a_clear_error(tmp_path):
    path, saved = tmp_path / "model.npz", (RELEASED / "v1-svc.npz").read_bytes()
    middle = saved.index(b"support_vectors_")
    for contents in (saved[:-40], saved[:middle] + b"\1\1" + saved[middle + 2 :], b"", pickle.dumps(jm.SVC())):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="not a jaxmargin model, or is truncated or damaged"):
            jm.load(path)
    np.savez(path, X=X)
    with pytest.raises(ValueError, match="not a jaxmargin model"):
        jm.load(path)
    np.savez(path, header=np.frombuffer(json.dumps({"format": "jaxmargin-model", "version": 99}).encode(), np.uint8))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        jm.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model"
    path.write_text("old")
    with pytest.raises(ValueError, match="without pickling code"):
        jm.SVC(kernel=lambda A, B: A @ B.T).fit(X, Y).save(path)

    def full_disk(file, *_, **__):
        file.write(b"half")
        raise OSError("no space")

    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        jm.SVC().fit(X, Y).save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_model_is_saved_as_fitted_whatever_its_parameters_are_now(tmp_path):
    model = jm.SVC(kernel="poly", degree=2).fit(X, Y).set_params(kernel="rbf")
    model.save(tmp_path / "model")
    assert_array_equal(jm.load(tmp_path / "model").decision_function(X), model.decision_function(X))


def test_no_flipped_bit_gives_another_error_or_another_model(tmp_path):
    path = tmp_path / "model"
    model = jm.OnlinePerceptron().fit(np.tile(X, 50), Y)
    model.save(path)
    saved = path.read_bytes()
    rng, refused = np.random.default_rng(0), 0
    for place in [*range(400), *rng.integers(len(saved), size=600), *range(len(saved) - 600, len(saved))]:
        path.write_bytes(saved[:place] + bytes([saved[place] ^ 1 << rng.integers(8)]) + saved[place + 1 :])
        try:
            loaded = jm.load(path)
        except ValueError:
            refused += 1
        else:
            assert_array_equal(loaded.coef_, model.coef_, strict=True)
    assert refused > 800


def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    path = tmp_path / "model"
    path.touch(0o600)
    jm.SVC().fit(X, Y).save(path)
    assert path.stat().st_mode & 0o777 == 0o600 and jm.load(path).score(X, Y) > 0.9


@pytest.mark.parametrize("Cs", [range(1, 3), pd.Series([1, 2])])
def test_requests_ranges_and_the_users_own_attributes_are_kept(tmp_path, Cs):
    with sklearn.config_context(enable_metadata_routing=True):
        model = jm.SVCCV(Cs=Cs, cv=2).set_fit_request(sample_weight="w").fit(X, Y)
        model.note = "=1+1"
        model.save(tmp_path / "model")
        loaded = jm.load(tmp_path / "model")
        assert loaded.get_metadata_routing().consumes("fit", ["w", "sample_weight"]) == {"w"}
    assert list(loaded.Cs) == [1, 2] and loaded.note == "=1+1"
