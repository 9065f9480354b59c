"""`SVR`, `NuSVR`, `NuSVC` and `OneClassSVM`."""

import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, clusters, real, scores

import jaxmargin as jm
from jaxmargin._host import tasks

pytestmark = pytest.mark.device
X, CLASSES = clusters(0, rows=120, classes=3, distance=4)
TARGETS = np.sin(X[:, 0]) + X[:, 1]
NAMES = ["SVR", "NuSVR", "NuSVC", "OneClassSVM"]


def both(name, rows, y, weights=None, **parameters):
    ours = getattr(jm, name)(**parameters).fit(rows, y, weights)
    return ours, getattr(sklearn.svm, name)(**parameters | {"tol": 1e-5}).fit(rows, y, weights)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_attributes_are_scikit_learns(name, kernel):
    ours, theirs = both(
        name, X + 1, CLASSES if name == "NuSVC" else TARGETS, np.arange(120) % 3 + 1, kernel=kernel, tol=1e-5
    )
    assert set(theirs.get_params()) < set(ours.get_params()) and ours.status_ == jm.Status.CONVERGED
    assert all(
        value == getattr(jm, name)().get_params()[key]
        for key, value in type(theirs)().get_params().items()
        if key != "probability"
    )
    shared = ["support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_", "shape_fit_", "fit_status_"]
    for attribute in shared + ["coef_"] * (kernel == "linear") + ["offset_"] * (name == "OneClassSVM"):
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-2, strict=True, err_msg=attribute)
    assert_allclose(scores(ours, X), scores(theirs, X), atol=2e-3)


@pytest.mark.parametrize("name", NAMES)
def test_sparse_rows_that_repeat(name):
    rng = np.random.default_rng(0)
    picked = rng.integers(600, size=4200)
    rows = scipy.sparse.random_array((600, 700), density=0.01, format="csr", rng=rng)[picked]
    rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    y = np.round(rows @ rng.normal(size=700)) + (rng.random(4200) < 0.1)
    ours, theirs = both(name, rows, y > 0 if name == "NuSVC" else y, gamma=0.3)
    assert scipy.sparse.issparse(ours.dual_coef_) and ours.status_ == jm.Status.CONVERGED
    assert_allclose(scores(ours, rows[:200]), scores(theirs, rows[:200]), atol=1e-2)


@pytest.mark.parametrize("name", ["SVR", "NuSVR"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_targets_far_from_zero(name, kernel):
    rows = blobs(0, rows=700)[0].astype(np.float32)
    y, model = np.sin(np.float64(rows[:, 0])), getattr(jm, name)(kernel=kernel)
    assert_allclose(model.fit(rows, y + 1e9).predict(rows) - 1e9, model.fit(rows, y).predict(rows), atol=5e-3)


def test_raw_california():
    rows, y = (part[::8] for part in real("california"))
    ours, theirs = both("SVR", rows, y, C=1e4)
    assert_allclose(ours.predict(rows), theirs.predict(rows), atol=1)
    line = jm.SVR(kernel="linear").fit(rows, y)
    assert line.status_ == jm.Status.CONVERGED and line.gap_ < 1e-6 and line.score(rows, y) > 0.1


def test_models_without_a_choice():
    wide = jm.SVR(epsilon=100).fit(X, TARGETS)
    assert wide.n_support_ == [0] and np.ptp(wide.predict(X)) == 0
    assert_array_equal(jm.SVR().fit(X[:1], [4.0]).predict(X[:3]), 4)
    assert (jm.OneClassSVM(nu=1).fit(X).decision_function(X) <= 1e-9).all()


def test_a_nu_that_cannot_be_met():
    with pytest.raises(ValueError, match=r"nu is infeasible.*largest is 0\.4\."):
        jm.NuSVC().fit(X, CLASSES, np.where(CLASSES == 1, 4, 1))
    with pytest.warns(jm.ConvergenceWarning, match="a larger nu"):
        void = jm.NuSVC(kernel="linear", nu=0.05).fit(*blobs(0))
    assert void.status_ == jm.Status.NOT_SEPARABLE and (void.predict(blobs(1)[0]) == -1).all()
    with pytest.raises(ValueError, match="'nu' parameter"):
        jm.NuSVR(nu=1.5).fit(X, TARGETS)


@pytest.mark.optimised
@pytest.mark.parametrize("cache_size", [200, 4])
def test_long_rows_that_wait_for_the_cached_ones_are_not_forgotten(cache_size):
    X, y = blobs(0, rows=2000, width=320, distance=3)
    ours, theirs = (library.NuSVC(nu=0.3, cache_size=cache_size).fit(X, y) for library in (jm, sklearn.svm))
    assert ours.status_ == jm.Status.CONVERGED and ours._dtype == "float32"
    assert_allclose(ours.decision_function(X[:200]), theirs.decision_function(X[:200]), atol=5e-3)


def test_a_regression_on_long_rows_stores_its_matrix_unless_the_tube_is_wide(monkeypatch):
    monkeypatch.setattr(tasks, "_LEAST_STORED", 600)
    rows, plans, plan = np.random.default_rng(0).normal(size=(600, 300)), [], tasks.Request.plan
    monkeypatch.setattr(tasks.Request, "plan", lambda *given: plans.append(plan(*given)) or plans[-1])
    for epsilon in 0.1, 1.0:
        ours, theirs = both("SVR", rows, rows[:, 0], epsilon=epsilon)
        assert plans[-1].needs_most_values == (epsilon == 0.1) == (len(theirs.support_) > 450)
        assert_allclose(ours.predict(rows[:9]), theirs.predict(rows[:9]), atol=2e-3)
