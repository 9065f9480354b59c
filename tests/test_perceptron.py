import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, integer_rows, online_loop, problem, rbf

import jaxmargin as jm

pytestmark = [pytest.mark.device, pytest.mark.optimised]
KEYS = jax.random.split(jax.random.key(0), 5)
EVERYTHING = {"bias": True, "average": True, "record": True}


def assert_same(a, b, fields=("w", "b", "mistakes", "rounds", "last_mistake", "status", "w_mean", "b_mean")):
    for field in fields:
        assert_array_equal(getattr(a, field), getattr(b, field), err_msg=field)


@pytest.mark.parametrize("bias", [False, True])
def test_online_matches_a_numpy_loop(any_choices, bias):
    for seed in range(5):
        X, y = integer_rows(seed, rows=300, flipped=0.1)
        run = jm.online_perceptron(X, y, epochs=3, bias=bias, average=True, record=True)
        w, b, flags, w_mean, b_mean = online_loop(np.tile(X, (3, 1)), np.tile(y, 3), bias)
        assert_array_equal(run.w, w)
        assert_array_equal(run.mistaken, flags)
        assert_array_equal(run.counts, flags.reshape(3, -1).sum(0))
        assert_allclose(np.r_[run.w_mean, run.b_mean], np.r_[w_mean, b_mean], rtol=1e-6)
        assert (run.b, run.mistakes, run.rounds) == (b, flags.sum(), 900)
        assert run.last_mistake == np.flatnonzero(flags)[-1] + 1 and run.ok


@pytest.mark.parametrize(
    ("rows", "width"), [(40, 1), (40, 37), (40, 200), (40, 1100), (30, 2047), (30, 8200), (70_000, 3)]
)
def test_any_shape(rows, width):
    X, y = integer_rows(0, rows, width, flipped=0.1)
    order = np.asarray(jm.order(KEYS[0], rows))
    run = jm.online_perceptron(X, y, key=KEYS[0], record=True)
    w, _, flags, *_ = online_loop(X[order], y[order])
    assert_array_equal(run.w, w)
    assert_array_equal(run.mistaken, flags)


@pytest.mark.parametrize(("name", "first", "total", "clean"), [("digits", 29, 67, 11), ("mushrooms", 60, 155, 19)])
def test_known_mistake_counts(name, first, total, clean):
    X, y = problem(name)
    by_epoch = np.asarray(jm.online_perceptron(X, y, epochs=20, record=True).mistaken).reshape(20, -1).sum(1)
    assert (by_epoch[0], by_epoch.sum(), np.argmin(by_epoch) + 1) == (first, total, clean)
    assert jm.perceptron(X, y).mistakes == total


def test_known_mistake_count_on_a9a():
    assert jm.online_perceptron(*problem("a9a")).mistakes == 6995


def test_a_lane_is_the_single_run_and_the_replay_of_its_order(any_choices):
    X, y = integer_rows(1, flipped=0.1)
    runs = jax.vmap(lambda key: jm.online_perceptron(X, y, key=key, epochs=2, **EVERYTHING))(KEYS)
    assert len(set(runs.mistakes.tolist())) > 1
    for k, key in enumerate(KEYS):
        lane = jax.tree.map(lambda leaf, k=k: leaf[k], runs)
        assert_same(lane, jm.online_perceptron(X, y, key=key, epochs=2, **EVERYTHING))
        order = np.concatenate([jm.order(key, len(y), epoch) for epoch in range(2)])
        replay = jm.online_perceptron(X[order], y[order], **EVERYTHING)
        assert_same(lane, replay)
        assert_array_equal(lane.mistaken, replay.mistaken)


@pytest.mark.parametrize(("width", "wide"), [(6, False), (70, False), (200, False), (40, True)])
def test_enough_lanes_to_fill_a_card(width, wide):
    X, y = integer_rows(1, 70, width, flipped=0.1)
    where, keys = np.arange(70) > 0, jax.random.split(KEYS[0], 2051)
    X[0] = np.nan
    with jax.enable_x64(wide):
        runs = jax.vmap(lambda key: jm.online_perceptron(X, y, key=key, where=where, bias=True, record=True))(keys)
    for lane in (0, 1, 2, 3, 1000, 2050):
        order = np.asarray(jm.order(keys[lane], 70))
        w, b, flags, *_ = online_loop(X[order[order > 0]], y[order[order > 0]], True)
        assert_array_equal(np.r_[runs.w[lane], runs.b[lane], runs.mistakes[lane]], np.r_[w, b, flags.sum()])
        assert_array_equal(runs.mistaken[lane][order > 0], flags)


def test_nested_vmap_over_data_and_keys(any_choices):
    X, y = map(np.stack, zip(*(integer_rows(seed, flipped=0.1) for seed in range(3)), strict=True))
    runs = jax.vmap(lambda X, y: jax.vmap(lambda key: jm.online_perceptron(X, y, key=key))(KEYS))(X, y)
    order = np.asarray(jm.order(KEYS[3], 90))
    assert_array_equal(runs.w[2, 3], online_loop(X[2, order], y[2, order])[0])


def test_chunks_in_a_scan_equal_one_pass():
    X, y = integer_rows(2, flipped=0.1)

    def learn(run, chunk):
        return jm.online_perceptron(*chunk, init=run, **EVERYTHING), None

    start = jm.online_init(jnp.zeros(6), average=True, record=30)
    streamed, _ = jax.lax.scan(learn, start, (X.reshape(3, 30, 6), y.reshape(3, 30)))
    assert_same(streamed, jm.online_perceptron(X, y, **EVERYTHING))
    X[35, 0] = np.nan
    assert jax.lax.scan(learn, start, (X.reshape(3, 30, 6), y.reshape(3, 30)))[0].status == jm.Status.INVALID_INPUT


def test_masked_equals_sliced(any_choices):
    X, y = integer_rows(3, flipped=0.1)
    where = np.arange(90) % 3 > 0
    X[~where], y[~where] = np.nan, 7
    assert_same(
        jm.online_perceptron(X, y, where=where, **EVERYTHING), jm.online_perceptron(X[where], y[where], **EVERYTHING)
    )
    order = np.asarray(jm.order(KEYS[0], 90))
    order = order[where[order]]
    assert_same(
        jm.online_perceptron(X, y, where=where, key=KEYS[0], **EVERYTHING),
        jm.online_perceptron(X[order], y[order], **EVERYTHING),
    )


def test_weights_scale_the_updates():
    X, y = integer_rows(4, flipped=0.1)
    weights = np.arange(90) % 3
    assert_array_equal(jm.online_perceptron(X, y, weights=weights).w, online_loop(X * weights[:, None], y)[0])


def test_perceptron_cycles_until_it_separates(any_choices):
    for seed in range(5):
        X, y = integer_rows(seed)
        order = np.asarray(jm.order(KEYS[seed], 90))
        w, _, flags, *_ = online_loop(np.tile(X[order], (60, 1)), np.tile(y[order], 60))
        run = jm.perceptron(X, y, key=KEYS[seed], record=True)
        assert run.ok and (y * (X @ run.w) > 0).all()
        assert_array_equal(run.w, w)
        assert run.mistakes == run.counts.sum() == flags.sum()
        assert run.rounds == run.last_mistake + 90 == np.flatnonzero(flags)[-1] + 91


def test_perceptron_stops_exactly_at_its_limit(any_choices):
    X, y = integer_rows(0)
    needed = int(jm.perceptron(X, y).mistakes)
    assert jm.perceptron(X, y, max_updates=needed).ok
    with pytest.warns(jm.ConvergenceWarning, match="MAX_STEPS"):
        cut = jm.perceptron(X, y, max_updates=needed - 1)
    assert (cut.status, cut.mistakes, cut.rounds) == (jm.Status.MAX_STEPS, needed - 1, cut.last_mistake)
    assert_array_equal(cut.w, online_loop(np.tile(X, (60, 1))[: cut.rounds], np.tile(y, 60)[: cut.rounds])[0])


def test_perceptron_ends_on_data_that_is_not_separable():
    with pytest.warns(jm.ConvergenceWarning):
        assert jm.perceptron(*blobs(0)).mistakes == 100_000


def test_kernel_perceptron_is_the_perceptron_on_the_kernel_features(any_choices):
    X, y = integer_rows(5, rows=300, width=3, flipped=0.1)
    lifted = np.einsum("ni,nj->nij", X, X).reshape(300, 9)
    kernel = jm.Polynomial(2, 1.0, 0.0)
    runs = jax.vmap(lambda key: jm.online_perceptron(X, y, kernel=kernel, key=key, epochs=2, **EVERYTHING))(KEYS)
    run, plain = (
        jax.tree.map(lambda leaf: leaf[1], runs),
        jm.online_perceptron(lifted, y, key=KEYS[1], epochs=2, **EVERYTHING),
    )
    assert_array_equal(run.mistaken, plain.mistaken)
    assert_array_equal(run.coef, run.counts * y)
    assert_array_equal(jm.decision(run, X, X, using="last"), jm.decision(plain, None, lifted, using="last"))
    assert_allclose(np.asarray(run.coef_mean) @ lifted, plain.w_mean, atol=1e-3)


def test_kernel_perceptron_separates_within_its_bound():
    X, y = blobs(0)
    run = jm.perceptron(X, y, kernel=jm.RBF(1.0))
    assert (y * (rbf(X, X, 1.0) @ np.asarray(run.coef)) > 0).all()
    assert run.mistakes <= jm.bounds.novikoff(X, y, jm.max_margin(X, y, kernel=jm.RBF(1.0), bias=False)) < np.inf


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_value_is_named_or_fails_its_lane_alone(any_choices, bad):
    X, y = integer_rows(0)
    broken = X.copy()
    broken[-1, 2] = bad
    with pytest.raises(ValueError, match="NaN or infinity"):
        jm.online_perceptron(broken, y)
    runs = jax.vmap(lambda X: jm.online_perceptron(X, y))(np.stack([broken, X]))
    assert runs.status.tolist() == [jm.Status.INVALID_INPUT, jm.Status.CONVERGED]
    assert np.isnan(runs.w[0]).all() and runs.mistakes[0] == np.iinfo(np.int32).max
    assert_array_equal(runs.w[1], online_loop(X, y)[0])


def test_bad_input_names_its_cause():
    X, y = integer_rows(0)
    with pytest.raises(ValueError, match="labels -1 and"):
        jm.online_perceptron(X, y > 0)
    with pytest.raises(ValueError, match="overflow"):
        jm.online_perceptron(X * 1e30, y)
    with pytest.raises(ValueError, match="epochs must be at least 1"):
        jm.online_perceptron(X, y, epochs=0)
    with pytest.raises(ValueError, match="one entry per row"):
        jm.perceptron(X, y[1:])
    with pytest.raises(TypeError, match="boolean mask"):
        jm.perceptron(X, y, where=np.arange(90))
    with pytest.raises(ValueError, match="average=True there too"):
        jm.online_perceptron(X, y, init=jm.online_init(np.zeros(6)), average=True)


def test_memory_does_not_grow_with_seeds_times_rows(any_choices):
    def scratch(seeds, rows):
        study = jax.vmap(lambda X, y, key: jm.online_perceptron(X, y, key=key), (None, None, 0))
        shapes = jax.ShapeDtypeStruct((rows, 8), np.float32), jax.ShapeDtypeStruct((rows,), np.float32)
        return (
            jax.jit(study)
            .lower(*shapes, jax.random.split(KEYS[0], seeds))
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert scratch(20_000, 1_000_000) < 20_000 * 1_000_000 / 20


def test_the_mean_of_a_long_float32_stream_does_not_drift():
    def learn(_, run):
        return jm.online_perceptron(np.ones((1, 1), np.float32), [1], init=run, average=True)

    start = jm.online_init(np.float32([1.1]), average=True)
    run = jax.jit(lambda run: jax.lax.fori_loop(0, 300_000, learn, run))(start)
    assert run.rounds == 300_000
    assert_allclose(run.w_mean, 1.1, rtol=2e-7)


def test_the_mean_outlasts_the_count_of_rounds():
    most, X = np.iinfo(np.int32).max, np.ones((100_000, 1), np.float32)
    run = jm.online_init(np.float32([2]), average=True)
    run = dataclasses.replace(run, rounds=jnp.int32(most - 5), sums=(run.w * 2.0**31, run.b))
    for _ in range(20):
        run = jm.online_perceptron(X, X[:, 0], init=run, average=True)
    assert run.rounds == most
    assert_allclose(run.w_mean, 2, rtol=2e-7)


@pytest.mark.parametrize("kernel", [jm.Linear(), jm.Polynomial(1)])
def test_decision_uses_the_mean_of_a_run_that_keeps_one(kernel):
    X, y = integer_rows(0, flipped=0.1)
    w, b, _, w_mean, b_mean = online_loop(X, y, bias=True)
    run = jm.online_perceptron(X, y, bias=True, average=True, kernel=kernel)
    for using in (None, "mean"):
        assert_allclose(jm.decision(run, X, X, using=using), X @ w_mean + b_mean, atol=1e-4)
    assert_array_equal(jm.decision(run, X, X, using="last"), X @ w + b)
    with pytest.raises(ValueError, match="average=True"):
        jm.decision(dataclasses.replace(run, sums=None), X, X, using="mean")
    with pytest.raises(ValueError, match="using must be"):
        jm.decision(run, X, X, using="best")


def test_a_kernel_perceptron_on_two_far_clusters():
    X, y = blobs(0, rows=300)
    X = np.float32(X + 1e4 * (np.arange(300) % 2)[:, None])
    K, coef = rbf(X.astype(float), X.astype(float), 0.5), np.zeros(300)
    for row in range(300):
        coef[row] = y[row] * (y[row] * (K[row] @ coef) <= 0)
    assert_array_equal(jm.online_perceptron(X, y, kernel=jm.RBF(0.5)).coef, coef)
