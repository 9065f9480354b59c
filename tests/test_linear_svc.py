import warnings

import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from reference import clusters, real
from sklearn.datasets import load_wine

import jaxmargin as jm

pytestmark = pytest.mark.device
SETTINGS = [{}, {"loss": "hinge"}, {"multi_class": "crammer_singer"}]


def exact(X, y, weights=None, **parameters):
    with warnings.catch_warnings(action="ignore"):
        return sklearn.svm.LinearSVC(tol=1e-8, max_iter=10**6, random_state=0, **parameters).fit(X, y, weights)


def assert_same_model(ours, theirs, atol=2e-3):
    assert ours.status_ == jm.Status.CONVERGED and ours.gap_ < 1e-3
    assert ours.coef_.shape == theirs.coef_.shape and np.shape(ours.intercept_) == np.shape(theirs.intercept_)
    assert_allclose(ours.coef_, theirs.coef_, atol=atol)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=atol)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("classes", [2, 4])
def test_it_has_scikit_learns_objective(setting, classes):
    X, labels = clusters(0, rows=100, classes=classes)
    y, weights = np.array(list("abcd"))[labels], np.random.default_rng(0).uniform(0.2, 2, 100)
    for parameters in (
        {},
        {"C": 0.1, "intercept_scaling": 3.3, "class_weight": {"a": 3.0}},
        {"fit_intercept": False, "class_weight": "balanced"},
    ):
        ours, theirs = (
            jm.LinearSVC(**setting, **parameters).fit(X + 1, y, weights),
            exact(X + 1, y, weights, **setting, **parameters),
        )
        assert_same_model(ours, theirs)
        assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-2)
        assert (ours.predict(X) == theirs.predict(X)).mean() >= 0.99


@pytest.mark.parametrize("setting", SETTINGS)
def test_wide_sparse_rows(setting):
    X = scipy.sparse.random_array((600, 4000), density=0.005, format="csr", rng=0)
    y = np.asarray(X @ np.random.default_rng(0).normal(size=(4000, 3))).argmax(axis=1)
    model = jm.LinearSVC(**setting).fit(X, y)
    assert_same_model(model, exact(X, y, **setting))
    scores = model.decision_function(X)
    assert scipy.sparse.issparse(model.sparsify().coef_) and model.predict(X).shape == (600,)
    assert_array_equal(model.densify().decision_function(X), scores)


@pytest.mark.optimised
def test_classes_that_advance_together_and_hand_over():
    X, y = clusters(1, rows=5500, width=200, classes=5, distance=0.3)
    X[:, :3] *= 100
    assert_same_model(jm.LinearSVC().fit(X, y), exact(X, y), atol=1e-4)


@pytest.mark.optimised
@pytest.mark.parametrize("parameters", SETTINGS[1:])
def test_classes_share_the_gram_matrix_of_wide_sparse_rows(parameters):
    rng = np.random.default_rng(0)
    X = scipy.sparse.csr_matrix(scipy.sparse.random_array((600, 5000), density=0.004, rng=rng))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    y = (X @ rng.normal(size=(5000, 4))).argmax(axis=1)
    assert_same_model(jm.LinearSVC(**parameters).fit(X, y), exact(X, y, **parameters))


def test_unscaled_features_need_no_warning():
    X, y = load_wine(return_X_y=True)
    assert_same_model(jm.LinearSVC().fit(X, y), exact(X, y), atol=1e-2)


def test_rows_without_weight_are_left_out():
    X, y = clusters(2, rows=100)
    kept = np.arange(100) % 3 > 0
    assert_same_model(jm.LinearSVC().fit(np.where(kept[:, None], X, 1e6), y, kept), exact(X[kept], y[kept]))


def test_what_it_cannot_do_is_said():
    X, y = clusters(3)
    with pytest.raises(ValueError, match="penalty='l1' is not offered"):
        jm.LinearSVC(penalty="l1").fit(X, y)
    with pytest.raises(ValueError, match="'loss' parameter"):
        jm.LinearSVC(loss="log").fit(X, y)
    with pytest.warns(jm.ConvergenceWarning):
        assert jm.LinearSVC(max_iter=1).fit(X, y).n_iter_ == 1


def test_letter():
    X, y = real("letter")
    assert_same_model(jm.LinearSVC().fit(X, y), exact(X, y))


def test_balancing_passes_over_a_class_without_weight():
    X, y = clusters(4)
    model = jm.LinearSVC(class_weight="balanced").fit(X, y, y > 0)
    assert 0 not in model.predict(X) and model.score(X[y > 0], y[y > 0]) > 0.7
