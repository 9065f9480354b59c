"""Rules, many classes, snapshots and votes, against a plain loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.linear_model
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, integer_rows, played

import jaxmargin as jm
from jaxmargin import rules
from jaxmargin._online import rounds, spaces

pytestmark = pytest.mark.device
KEY = jax.random.key(3)
X, Y = integer_rows(0, rows=300, width=3, flipped=0.15)
LABELS = (np.arange(300) % 11 == 0) * 2 + (Y > 0)
NEW = integer_rows(1, rows=40, width=3)[0]
USED, WEIGHTS = np.arange(300) % 7 > 0, np.arange(300) % 2 + 1.0
# In no order, with a repeat, the start, the end of an epoch and a round beyond the end.
ROUNDS = np.array([5, 0, 257, 1, 258, 5, 400, 514, 9999])


def stepped(sizes, m, q):
    """It also takes back some of a margin that is large."""
    return jnp.where(m <= 0, sizes[0], jnp.where(m > 3 * q, sizes[1], 0))


RULES = {
    "plain": (rules.Perceptron(), lambda m, q: m <= 0),
    "margin": (rules.Perceptron(9.0), lambda m, q: m <= 9),
    "own": (rules.Rule(stepped, np.float32([2, -1])), lambda m, q: 2 if m <= 0 else -(m > 3 * q).astype(int)),
    "aggressive": (rules.PassiveAggressive(0.02), lambda m, q: min(0.02, max(0, 1 - m) / q)),
    "squared": (rules.PassiveAggressive(0.1, squared=True), lambda m, q: max(0, 1 - m) / (q + 5)),
}


def lifted(rows):
    return np.einsum("ni,nj->nij", rows, rows).reshape(len(rows), -1)


@pytest.mark.parametrize(
    ("name", "classes", "kernel", "key"),
    [
        ("plain", None, False, KEY),
        ("margin", 4, False, None),
        ("own", 4, False, KEY),
        ("squared", None, False, None),
        ("plain", 4, True, KEY),
        ("own", None, True, None),
        ("aggressive", 4, True, KEY),
    ],
)
def test_a_run_its_snapshots_and_its_vote_equal_a_plain_loop(any_choices, x64, name, classes, kernel, key):
    (rule, tau), y, exact = RULES[name], LABELS if classes else Y, name in ("plain", "margin", "own")
    rows = X.astype(np.float32 if exact else np.float64)
    options = {"kernel": jm.Polynomial(2)} if kernel else {}
    run = jm.online(
        rows, y, rule, bias=True, key=key, epochs=2, average=True, record=True, where=USED, weights=WEIGHTS,
        classes=classes, snapshots=ROUNDS, **options,
    )  # fmt: skip
    order = np.concatenate([np.arange(300) if key is None else jm.order(key, 300, epoch) for epoch in range(2)])
    lift, kept = lifted if kernel else np.asarray, order[USED[order]]
    path = played(lift(X)[kept], y[kept], tau, classes, WEIGHTS[kept])
    scores = path.models @ np.c_[lift(NEW), np.ones(len(NEW))].T

    assert_array_equal(run.mistaken[USED[order]], path.mistaken)
    assert_array_equal(run.counts, np.bincount(kept, path.mistaken, 300))
    for model, end in zip([run, *run.snapshots], np.minimum([514, *ROUNDS], 514), strict=True):
        counts = (
            path.mistaken[:end].sum(),
            path.updated[:end].sum(),
            end,
            np.flatnonzero(np.r_[1, path.mistaken[:end]])[-1],
        )
        assert (model.mistakes, model.updates, model.rounds, model.last_mistake) == counts and model.ok
        assert_allclose(jm.decision(model, rows, NEW, using="last").T, scores[end], rtol=0, atol=0 if exact else 1e-9)
        mean = scores[1 : end + 1].mean(axis=0) if end else scores[0]
        assert_allclose(jm.decision(model, rows, NEW).T, mean, atol=1e-5 * np.abs(scores).max())
    ballots = np.eye(classes)[scores[1:].argmax(axis=1)] if classes else np.sign(scores[1:])
    assert_array_equal(jm.decision(run, rows, NEW, using="vote"), ballots.sum(axis=0))


@pytest.mark.optimised
@pytest.mark.parametrize("classes", [None, 4])
def test_a_snapshot_is_the_run_that_stopped_there_bit_for_bit(monkeypatch, classes):
    monkeypatch.setattr(spaces, "_CACHED_BYTES", 0)
    monkeypatch.setattr(rounds, "_GATHERED_BYTES", 20_000)
    rows, y = blobs(0, rows=40_000, width=9)
    y, order = y if classes is None else np.arange(40_000) % 2 + y + 1, np.asarray(jm.order(KEY, 40_000))
    ends, options = np.array([1, 555, 556, 20_000, 20_001, 39_999]), {"key": KEY, "classes": classes}
    run = jm.online(rows, y, rules.PassiveAggressive(0.1), snapshots=ends, **options)
    stopped = jax.vmap(
        lambda end: jm.online(rows, y, rules.PassiveAggressive(0.1), where=np.argsort(order) < end, **options)
    )
    jax.tree.map(assert_array_equal, run.snapshots, stopped(ends))


@pytest.mark.parametrize("squared", [False, True])
def test_passive_aggressive_over_its_Cs_is_scikit_learns(any_choices, x64, squared):
    (rows, y), Cs, weights = blobs(1), np.array([0.01, 1.0, np.inf]), np.arange(120) % 3 / 2 + 0.5
    rows[7] = 0
    runs = jax.vmap(lambda C: jm.online(rows, y, rules.PassiveAggressive(C, squared), epochs=3, weights=weights))(Cs)
    for w, C in zip(runs.w, Cs, strict=True):
        theirs = sklearn.linear_model.SGDClassifier(
            penalty=None, learning_rate="pa2" if squared else "pa1", eta0=min(C, 1e300), fit_intercept=False,
            shuffle=False, max_iter=3, tol=None,
        ).fit(rows, y, sample_weight=weights)  # fmt: skip
        assert_allclose(w, theirs.coef_[0], rtol=1e-9)


@pytest.mark.parametrize("lanes", [3, 2051])
def test_lanes_differ_in_their_rule_and_a_bad_one_fails_alone(lanes):
    margins, keys = np.resize(np.float32([0, -1, 7]), lanes), jax.random.split(KEY, lanes)
    runs = jax.vmap(lambda margin, key: jm.online(X, Y, rules.Perceptron(margin), key=key, bias=True, snapshots=[99]))(
        margins, keys
    )
    assert runs.ok[:3].tolist() == runs.snapshots.ok[:3, 0].tolist() == [True, False, True]
    for lane in (0, 2):
        order = np.asarray(jm.order(keys[lane], 300))
        path = played(X[order], Y[order], lambda m, q, lane=lane: m <= margins[lane])
        for model, end in ((runs[lane], 300), (runs.snapshots[lane, 0], 99)):
            assert_array_equal(np.r_[model.w, model.b], path.models[end])
            assert (model.mistakes, model.updates) == (path.mistaken[:end].sum(), path.updated[:end].sum())
    aggressive = jax.vmap(lambda C: jm.online(X, Y, rules.PassiveAggressive(C), bias=True))(margins + 0.02)
    assert_allclose(aggressive.w[0], played(X, Y, RULES["aggressive"][1]).models[-1, :-1], atol=1e-5)


@pytest.mark.parametrize("epochs", [1, 3])
def test_lanes_in_one_order_share_their_kernel_values_and_nothing_else(any_choices, epochs):
    rows, y = integer_rows(2, rows=2500, width=3, flipped=0.1)
    signs, where = np.stack([y, np.sign(rows[:, 0] * rows[:, 1] + 0.5), y]), np.ones((3, 2500), bool)
    rows[9], where[:2, 9] = 1e15, False

    def run(y, where):
        return jm.online_perceptron(rows, y, kernel=jm.Polynomial(2), where=where, epochs=epochs, bias=True)

    runs = jax.vmap(run)(signs, where)
    assert runs.ok.tolist() == [True, True, False]
    for lane in range(2):
        kept = np.tile(np.flatnonzero(where[lane]), epochs)
        path = played(lifted(rows[kept]), signs[lane, kept], RULES["plain"][1])
        assert_array_equal(runs.coef[lane], signs[lane] * np.bincount(kept, path.mistaken, 2500))


@pytest.mark.parametrize("kernel", [jm.Linear(), jm.Polynomial(1)])
def test_the_perceptron_cycles_until_it_separates_many_classes(kernel):
    scores = X @ np.float32([[1, 0, -1], [0, 2, -1], [1, -1, 0]])
    clear = np.diff(np.sort(scores))[:, -1] > 0
    run = jm.perceptron(X, scores.argmax(axis=1), classes=3, where=clear, kernel=kernel)
    assert run.ok and run.mistakes == run.updates
    assert_array_equal(jm.decision(run, X, X[clear]).argmax(axis=1), scores[clear].argmax(axis=1))


def test_a_stream_of_many_classes_adds_up_its_votes():
    def learn(run, chunk):
        run = jm.online(*chunk, RULES["margin"][0], init=run, classes=4, bias=True, average=True, record=True)
        return run, jm.decision(run, chunk[0], NEW, using="vote")

    start = jm.online_init(np.zeros((4, 3)), average=True, record=100)
    run, votes = jax.lax.scan(learn, start, (X.reshape(3, 100, 3), LABELS.reshape(3, 100)))
    models = played(X, LABELS, RULES["margin"][1], 4).models
    assert_allclose(np.c_[run.w_mean, run.b_mean], models[1:].mean(axis=0), rtol=1e-5)
    assert_array_equal(
        votes.sum(axis=0), np.eye(4)[(models[1:] @ np.c_[NEW, np.ones(40)].T).argmax(axis=1)].sum(axis=0)
    )


def test_votes_of_lanes_on_a_given_gram_matrix_and_on_bad_rows():
    keys, new = jax.random.split(KEY, 3), np.r_[NEW, np.full((1, 3), np.nan)]

    def vote(key, rows, new, kernel):
        return jm.decision(jm.online_perceptron(rows, Y, key=key, record=True, kernel=kernel), rows, new, using="vote")

    each = jax.vmap(vote, (0, None, None, None))
    given = each(keys, X @ X.T, new @ X.T, jm.Precomputed())
    assert_array_equal(given, each(keys, X, new, jm.Linear()))
    assert np.isnan(given[:, -1]).all() and len(np.unique(given[:, :-1], axis=0)) == 3


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: jm.online(X, Y, "pa"), TypeError, "rule must be"),
        (lambda: jm.online(X, Y, rules.PassiveAggressive(0.0)), ValueError, "C must be positive"),
        (lambda: jm.online(X, Y, rules.Perceptron(np.ones(2))), ValueError, "Use jax.vmap"),
        (lambda: jm.online(X, Y, rules.Rule(lambda _, m, q: 1 / m)), ValueError, "rule's fn gave NaN"),
        (lambda: jm.online(X, Y, rules.Rule(lambda _, m, q: jnp.ones(2))), ValueError, "one number"),
        (lambda: jm.online_perceptron(X, Y, classes=2), ValueError, "from 0 to classes - 1"),
        (lambda: jm.online_perceptron(X, Y, snapshots=[-1]), ValueError, "cannot be negative"),
        (lambda: jm.online_perceptron(X, Y, snapshots=[0.5]), TypeError, "integers"),
        (lambda: jm.online_perceptron(X, Y, snapshots=20), ValueError, "must be a list"),
        (lambda: jm.online_perceptron(X, LABELS, classes=4, init=jm.online_init(X[0])), ValueError, r"\(4, 3\)"),
        (lambda: jm.decision(jm.online_perceptron(X, Y), X, X, using="vote"), ValueError, "record=True"),
        (lambda: jm.decision(jm.online_init(X[0], record=9), None, X, using="vote"), ValueError, "X_train is needed"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
