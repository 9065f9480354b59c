import numpy as np
import pytest
import scipy.sparse
import sklearn.linear_model
from numpy.testing import assert_allclose, assert_array_equal
from reference import integer_rows, online_loop, played
from sklearn.datasets import load_digits

import jaxmargin as jm
from jaxmargin._host import progress

pytestmark = pytest.mark.device
DIGITS = load_digits(return_X_y=True)


def test_one_against_the_rest_as_in_scikit_learn(any_choices):
    X, y = DIGITS
    weights = np.arange(len(y)) % 3 + 1
    ours = jm.OnlinePerceptron(epochs=3, shuffle=False, eta0=0.5).fit(X, y, weights)
    theirs = sklearn.linear_model.Perceptron(max_iter=3, tol=None, shuffle=False, eta0=0.5).fit(
        X, y, sample_weight=weights
    )
    assert_array_equal(ours.decision_function(X), theirs.decision_function(X))
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("wide", [False, True])
def test_chunks_equal_one_pass(wide):
    X, y = integer_rows(0, rows=300, width=3000 if wide else 6, flipped=0.1)
    X = X * (np.random.default_rng(0).random(X.shape) < (0.003 if wide else 1))
    model = jm.OnlinePerceptron(average=True)
    for chunk in np.split(np.arange(300), [100, 200]):
        model.partial_fit(scipy.sparse.csr_array(X[chunk]) if wide else X[chunk], y[chunk], classes=[-1, 1])
    _, _, flags, w_mean, b_mean = online_loop(X, y, bias=True)
    assert_allclose(np.r_[model.coef_[0], model.intercept_], np.r_[w_mean, b_mean], atol=1e-12)
    assert (model.mistakes_[0], model.rounds_[0], model.last_mistake_[0]) == (
        flags.sum(),
        300,
        np.flatnonzero(flags)[-1] + 1,
    )
    with pytest.raises(ValueError, match="not among the classes"):
        model.partial_fit(X, 2 * y)
    assert model.rounds_[0] == 300


def test_perceptron_separates_or_warns():
    X, y = integer_rows(0)
    model, run = jm.Perceptron(shuffle=False).fit(X, y), jm.perceptron(X, y, bias=True)
    assert model.score(X, y) == 1 and model.status_ == jm.Status.CONVERGED
    assert (model.mistakes_[0], model.rounds_[0]) == (run.mistakes, run.rounds)
    X, y = integer_rows(0, flipped=0.2)
    with pytest.warns(jm.ConvergenceWarning):
        assert jm.Perceptron(max_iter=7).fit(X, y).n_iter_ == 7
    with pytest.warns(jm.ConvergenceWarning):
        assert jm.Perceptron(max_updates=100).fit(X, y).mistakes_[0] == 100


@pytest.mark.filterwarnings("ignore::jaxmargin.ConvergenceWarning")
@pytest.mark.parametrize("model", [jm.Perceptron(max_iter=30, max_updates=700), jm.OnlinePerceptron()])
def test_where_a_slice_ends_changes_nothing(any_choices, monkeypatch, model):
    names = ("coef_", "mistakes_", "rounds_", "last_mistake_", "status_")
    whole = [getattr(model.fit(*DIGITS), name) for name in names]
    monkeypatch.setattr(progress, "_SLICE_WORK", 1)
    monkeypatch.setattr(progress, "_SLICE_SECONDS", 1e-9)
    model.fit(*DIGITS)
    for name, expected in zip(names, whole, strict=True):
        assert_array_equal(getattr(model, name), expected, err_msg=name)


def test_class_weights_as_in_scikit_learn():
    for y in (DIGITS[1], DIGITS[1] % 2):
        options = {"shuffle": False, "class_weight": {0: 4.0, 1: 0.5}}
        theirs = sklearn.linear_model.Perceptron(max_iter=2, tol=None, **options).fit(DIGITS[0], y)
        assert_array_equal(jm.OnlinePerceptron(epochs=2, **options).fit(DIGITS[0], y).coef_, theirs.coef_)


@pytest.mark.parametrize("average", [False, True])
def test_goes_on_from_given_and_assigned_weights(average):
    X, y = integer_rows(0, flipped=0.1)
    w, b = np.arange(6.0)[None], np.array([2.0])
    run = jm.online_perceptron(X, y, bias=True, average=True, init=jm.online_init(w[0], b[0], average=True))
    expected = np.r_[run.w_mean, run.b_mean] if average else np.r_[run.w, run.b]

    def new():
        return jm.OnlinePerceptron(epochs=1, shuffle=False, average=average, warm_start=True)

    streamed, refitted, unfitted = new().fit(X, y), new().fit(X, y), new()
    streamed.coef_[...], streamed.intercept_[...] = w, b
    refitted.coef_, refitted.intercept_ = unfitted.coef_, unfitted.intercept_ = w, b
    given = new().fit(X, y, coef_init=w[0], intercept_init=b)
    for model in (streamed.partial_fit(X, y), refitted.fit(X, y), unfitted.fit(X, y), given):
        assert_allclose(np.r_[model.coef_[0], model.intercept_], expected, rtol=1e-6)
    assert_array_equal(w, np.arange(6.0)[None])
    with pytest.raises(ValueError, match=r"coef must have shape \(1, 6\)"):
        new().fit(X, y, coef_init=np.ones(5))


def test_an_average_begins_when_it_is_asked_for():
    X, y = integer_rows(0, flipped=0.1)
    model = jm.OnlinePerceptron().partial_fit(X[:60], y[:60], classes=[-1, 1])
    model.set_params(average=True).partial_fit(X[60:70], y[60:70]).partial_fit(X[70:], y[70:])
    whole, before = (np.r_[online_loop(X[:end], y[:end], True)[3:]] * end for end in (90, 60))
    assert_allclose(np.r_[model.coef_[0], model.intercept_], (whole - before) / 30)
    model.set_params(average=False).partial_fit(X, y)
    assert_array_equal(model.coef_[0], online_loop(np.r_[X, X], np.r_[y, y], True)[0])


def test_a_stream_predicts_a_class_only_once_it_has_had_weight():
    X, y = DIGITS[0][:200], DIGITS[1][:200]
    anywhere = np.r_[X, np.random.default_rng(0).normal(size=(500, 64))]
    assert 1 not in jm.OnlinePerceptron(class_weight={1: 0}).partial_fit(X, y, range(10)).predict(anywhere)
    model = jm.OnlinePerceptron(average=True).fit(X, y, y != 1)
    assert 1 not in model.partial_fit(X[y != 1], y[y != 1]).predict(anywhere)
    assert (model._average["rounds"] == model.rounds_).all()
    assert 1 in model.partial_fit(np.tile(X, (5, 1)), np.tile(y, 5)).predict(anywhere)


def squares(X):
    return np.einsum("ni,nj->nij", X, X).reshape(len(X), -1)


@pytest.mark.filterwarnings("ignore::jaxmargin.ConvergenceWarning")
@pytest.mark.parametrize("kind", [jm.Perceptron, jm.OnlinePerceptron])
def test_a_kernel_is_the_linear_model_on_its_features(any_choices, monkeypatch, kind):
    monkeypatch.setattr(progress, "_SLICE_WORK", 1)
    X, y = DIGITS[0][:600, 18:24], DIGITS[1][:600] % 3
    options = {"max_iter": 4} if kind is jm.Perceptron else {"average": True, "rule": jm.rules.Perceptron(500.0)}
    linear = kind(**options).fit(squares(X), y)
    for kernel, rows in ((jm.Polynomial(2), X), ("precomputed", (X @ X.T) ** 2), (lambda A, B: (A @ B.T) ** 2, X)):
        model = kind(kernel=kernel, **options).fit(rows, y)
        assert_allclose(model.decision_function(rows[:50]), linear.decision_function(squares(X[:50])), atol=1e-6)
        assert_array_equal([model.mistakes_, model.updates_], [linear.mistakes_, linear.updates_])
    assert not hasattr(model, "coef_") and not hasattr(model.set_params(kernel="linear").fit(X, y), "dual_coef_")


@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize("wide", [False, True])
def test_a_stream_plays_its_rule_with_any_kernel(kernel, wide):
    X, y = integer_rows(0, rows=300, width=3, flipped=0.1)
    rows = scipy.sparse.csr_array(np.pad(np.float64(X), ((0, 0), (0, 3000)))) if wide else np.float64(X)
    model = jm.OnlinePerceptron(kernel=kernel, degree=2, gamma=1, rule=jm.rules.PassiveAggressive(), average=True)
    for chunk in np.split(np.arange(300), [100, 200]):
        model.partial_fit(rows[chunk], y[chunk], classes=[-1, 1])
    lifted = X if kernel == "linear" else squares(X)
    path = played(lifted, y, lambda m, q: max(0, 1 - m) / q)
    assert_allclose(
        model.decision_function(rows), np.c_[lifted, np.ones(300)] @ path.models[1:].mean(axis=0), atol=1e-9
    )
    assert (model.mistakes_, model.updates_) == (path.mistaken.sum(), path.updated.sum())


@pytest.mark.parametrize("shuffle", [False, True])
def test_one_long_pass_with_a_kernel_is_the_linear_one(shuffle):
    X, y = integer_rows(0, rows=2100, width=3, flipped=0.1)
    model = jm.OnlinePerceptron(kernel=jm.Polynomial(1), epochs=1, shuffle=shuffle).fit(X, y)
    linear = jm.OnlinePerceptron(epochs=1, shuffle=shuffle).fit(X, y)
    assert model.mistakes_ == linear.mistakes_
    assert_array_equal(model.decision_function(X[:9]), linear.decision_function(X[:9]))


def test_what_a_kernel_or_a_rule_cannot_do_is_refused():
    X, y = integer_rows(0)
    with pytest.raises(ValueError, match="cannot be precomputed"):
        jm.OnlinePerceptron(kernel="precomputed").partial_fit(X @ X.T, y, [-1, 1])
    with pytest.raises(ValueError, match="cannot change"):
        jm.OnlinePerceptron().fit(X, y).set_params(kernel="rbf").partial_fit(X, y)
    with pytest.raises(ValueError, match="coef_init needs"):
        jm.Perceptron(kernel="rbf").fit(X, y, coef_init=X[0])
    with pytest.raises(ValueError, match="C must be positive"):
        jm.OnlinePerceptron(rule=jm.rules.PassiveAggressive(-1)).fit(X, y)


def test_a_kernel_model_goes_on_as_it_stands():
    X, y = integer_rows(0)
    model = jm.Perceptron(kernel="rbf", warm_start=True).fit(X, y)
    before = model.decision_function(X)
    assert model.fit(X[:9], y[:9]).mistakes_ == 0
    assert_array_equal(model.decision_function(X), before)
    model.dual_coef_ *= 2
    assert_allclose(model.decision_function(X) - model.intercept_, 2 * (before - model.intercept_), atol=1e-5)
    assert_array_equal(
        model.set_params(gamma=0.5).fit(X, y).dual_coef_, jm.Perceptron(kernel="rbf", gamma=0.5).fit(X, y).dual_coef_
    )
    with pytest.raises(ValueError, match="cannot change"):
        jm.OnlinePerceptron(kernel="rbf").fit(X, y).set_params(gamma=5.0).partial_fit(X, y)
