"""A row's score does not depend on how many are scored with it, though a few never reach a device."""

import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from numpy.testing import assert_allclose
from reference import clusters

import jaxmargin as jm
from jaxmargin._host import scoring


@pytest.mark.parametrize(
    ("parameters", "classes", "form"),
    [
        ({}, 2, lambda X: X + 1e6),
        ({}, 3, scipy.sparse.csr_matrix),
        ({"kernel": "poly", "coef0": 1}, 3, np.float32),
        ({"kernel": "sigmoid", "gamma": 0.01}, 2, np.asarray),
    ],
)
def test_a_few_rows_score_as_they_do_among_many(parameters, classes, form, monkeypatch):
    X, y = clusters(0, rows=100, classes=classes)
    options = {"gamma": 0.2, "decision_function_shape": "ovo"} | parameters
    model = jm.SVC(**options).fit(form(X), y)
    among_many = model.decision_function(form(X))[:3]
    monkeypatch.delattr(scoring._OnDevice, "_chunk")
    assert_allclose(model.decision_function(form(X[:3])), among_many, atol=1e-8)
    assert_allclose(among_many, sklearn.svm.SVC(**options).fit(X, y).decision_function(X[:3]), atol=1e-2)


def test_one_row_beside_a_far_support_vector_keeps_its_digits():
    X, y = clusters(1, rows=100, classes=2)
    X[:10, 0] += 1e9
    model = jm.SVC(gamma=0.2).fit(X, y)
    values = np.exp(-0.2 * ((model.support_vectors_ - X[0]) ** 2).sum(axis=1))
    assert_allclose(model.decision_function(X[:1]), model.dual_coef_ @ values + model.intercept_, atol=1e-9)


def test_one_row_that_overflows_is_refused():
    X, y = clusters(2, rows=100, classes=2)
    with pytest.raises(ValueError, match="overflows"):
        jm.SVC(kernel="poly").fit(X, y).predict(1e200 * X[:1])
