import math

import jax
import numpy as np
import pytest
from reference import integer_rows, online_loop
from scipy.stats import chisquare

import jaxmargin as jm


def many_orders(n, count, by_epoch=False):
    if by_epoch:
        return np.asarray(jax.vmap(lambda epoch: jm.order(jax.random.key(1), n, epoch))(np.arange(count)))
    return np.asarray(jax.vmap(lambda key: jm.order(key, n))(jax.random.split(jax.random.key(0), count)))


@pytest.mark.parametrize("n", [0, 1, 2, 17, 256, 257, 4097, 100_003])
def test_is_a_permutation(n):
    np.testing.assert_array_equal(np.sort(jm.order(jax.random.key(n), n)), np.arange(n))


@pytest.mark.parametrize(("n", "by_epoch"), [(2, False), (3, False), (5, False), (6, False), (5, True)])
def test_every_small_order_is_equally_likely(n, by_epoch):
    _, counts = np.unique(many_orders(n, 100_000, by_epoch) @ n ** np.arange(n), return_counts=True)
    assert len(counts) == math.factorial(n)
    assert chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("n", [20, 300, 5000])
def test_places_and_neighbours_are_uniform(n):
    orders = many_orders(n, 20_000_000 // max(n, 500))
    assert chisquare(np.bincount(orders[:, n // 3] * 20 // n)).pvalue > 1e-3
    steps = np.diff(orders, axis=1)[:, ::2] % n
    assert chisquare(np.bincount(steps.ravel(), minlength=n)[1:]).pvalue > 1e-3


def test_old_style_keys_give_the_same_order():
    np.testing.assert_array_equal(jm.order(jax.random.PRNGKey(3), 17), jm.order(jax.random.key(3), 17))


def test_orders_from_default_keys_never_change():
    assert jm.order(jax.random.key(0), 10).tolist() == [4, 9, 8, 0, 2, 3, 1, 5, 6, 7]


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_a_vmapped_run_is_replayed_whatever_the_generator(impl):
    keys = jax.random.split(jax.random.key(0, impl=impl), 4)
    X, y = integer_rows(0, flipped=0.1)
    runs = jax.vmap(lambda key: jm.online_perceptron(X, y, key=key))(keys)
    for key, w in zip(keys, runs.w, strict=True):
        rows = np.asarray(jm.order(key, len(y)))
        np.testing.assert_array_equal(w, online_loop(X[rows], y[rows])[0])
