import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from reference import blobs

import jaxmargin as jm

X, Y = blobs(0, width=2, distance=3)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_boundary_draws_the_margins_and_rings_the_support_vectors(ax):
    fit = jm.svm(X, Y)
    jm.plot.boundary(fit, X, Y, ax=ax)
    lines, rings = ax.collections[1], ax.collections[-1]
    for level, path in zip((-1, 0, 1), lines.get_paths(), strict=True):
        assert_allclose(path.vertices @ np.asarray(fit.w) + float(fit.b), level, atol=1e-3)
    assert_allclose(rings.get_offsets(), X[np.asarray(fit.support)])


def test_boundary_of_many_classes_and_of_too_many_features(ax):
    labels = np.where(X[:, 0] > X[:, 1] + 1, 2, Y)
    jm.plot.boundary(jm.SVC().fit(X, labels), X, labels, ax=ax)
    assert len(ax.get_legend().get_texts()) == 4
    with pytest.raises(ValueError, match="two features"):
        jm.plot.boundary(None, *blobs(0), ax=ax)


def test_mistake_curves_end_at_the_counts(ax):
    runs = jax.vmap(lambda key: jm.online_perceptron(X, Y, key=key, record=True))(
        jax.random.split(jax.random.key(0), 3)
    )
    jm.plot.mistake_curves(runs, 99.0, name="plain", ax=ax)
    assert [line.get_ydata()[-1] for line in ax.lines] == [np.median(runs.mistakes), 99]
    edge = ax.collections[0].get_paths()[0].vertices
    assert set(edge[edge[:, 0] == len(Y), 1]) == {int(runs.mistakes.min()), int(runs.mistakes.max())}
    wrong = jm.online(X, Y, jm.rules.Rule(lambda _, m, q: -1), snapshots=[120, 60])
    jm.plot.mistake_curves(wrong, label="contrary", ax=ax)
    assert ax.lines[2].get_xydata().tolist() == [[60, wrong.snapshots.mistakes[1]], [120, wrong.mistakes]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["plain", "bound, 99", "contrary"]
    assert ax.lines[0].get_color() != ax.lines[2].get_color() and ax.get_ylim()[1] > wrong.mistakes > 99


@pytest.mark.parametrize("classes", [None, 2])
def test_error_curves_are_those_of_the_snapshots(ax, classes):
    y, keys = Y if classes is None else Y > 0, jax.random.split(jax.random.key(0), 3)
    runs = jax.vmap(lambda key: jm.online_perceptron(X, y, key=key, snapshots=[2, 9, 120], classes=classes))(keys)
    jm.plot.error_curves(runs, None, X, y, color="red", ax=ax)
    w = np.asarray(runs.snapshots.w if classes is None else runs.snapshots.w[:, :, 1])
    errors = np.median((w @ X.T * Y <= 0).mean(axis=-1), axis=0)
    assert_allclose(ax.lines[0].get_xydata(), np.c_[[2, 9, 120], errors], rtol=1e-6)
    assert ax.lines[0].get_color() == "red"
    with pytest.raises(ValueError, match="a label for each row"):
        jm.plot.error_curves(runs, None, X, 3 * Y, ax=ax)


def test_margin_distribution_counts_the_rows_in_use(ax):
    jm.plot.margin_distribution([-1, 2, 2, np.inf], ax=ax)
    assert sum(bar.get_height() for bar in ax.patches) == 3


def test_cross_validation_map(ax):
    search = jm.SVCCV(Cs=[0.001, 1, 10], gammas=[0.1, "scale"], refit=False).fit(X, Y)
    jm.plot.cross_validation_map(search, ax=ax)
    assert_allclose(ax.images[0].get_array().T.ravel(), search.cv_results_["mean_test_score"])
    assert tuple(ax.collections[0].get_offsets()[0]) == divmod(search.best_index_, 2)
