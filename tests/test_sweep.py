"""`sweep` and `planted`."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, integer_rows

import jaxmargin as jm
from jaxmargin._host import closures, sweeps

pytestmark = pytest.mark.device
KEYS = jax.random.split(jax.random.key(0), 7)


def test_it_is_vmap_however_it_is_split():
    X, y = integer_rows(0, flipped=0.1)

    def run(key, given):
        return jm.online(X, y, given["rule"], key=key, snapshots=[9]), {"key": jax.random.fold_in(key, 1), "same": 2.0}

    given = {"rule": jm.rules.Perceptron(np.arange(7.0))}
    expected = jax.vmap(run)(KEYS, given)
    for chunk in (None, 1, 100):
        found = jm.sweep(run, KEYS, given, chunk=chunk)
        assert jax.tree.all(jax.tree.map(lambda a, b: a.dtype == b.dtype and (a == b).all(), found, expected))
    assert jm.sweep(jnp.sin, np.zeros(0)).shape == (0,)


def test_fits_do_not_depend_on_their_neighbours():
    X, y = blobs(0, rows=700)
    alone, together = (
        jm.sweep(lambda C: jm.svm(X, y, C=C, kernel=jm.RBF(0.5)), np.float32([1, -1, 3, 9, 2, 5]), chunk=chunk)
        for chunk in (1, 3)
    )
    assert alone.ok.tolist() == [True, False, True, True, True, True]
    assert_allclose(alone.dual[2], jm.svm(X, y, C=3, kernel=jm.RBF(0.5)).dual, rtol=1e-4)
    assert_allclose(alone.alpha, together.alpha, rtol=0, atol=0 if jax.default_backend() == "cpu" else 0.1)


def test_a_new_lambda_compiles_nothing_and_sees_new_data(x64):
    def scaled(factors, power):
        return jm.sweep(lambda value: (value + 0.1) ** power * factors, np.arange(4.0))

    scaled(np.ones(3), 2)
    before = closures._compiled.cache_info().misses
    assert_array_equal(scaled(np.arange(3.0), 2), np.outer((np.arange(4) + 0.1) ** 2, np.arange(3)))
    assert closures._compiled.cache_info().misses == before
    assert_allclose(scaled(np.ones(3), 3)[:, 0], (np.arange(4) + 0.1) ** 3, rtol=1e-14)
    assert [jm.sweep(lambda value, shift=shift: value + shift, np.zeros(1))[0] for shift in (1.0, 2.0)] == [1, 2]


def test_an_interrupt_ends_it_and_a_bar_shows(capsys):
    begun, threads = [], threading.active_count()

    def run(own):
        begun.append(own)
        threading.Event().wait(0.01)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweeps.joined(run, np.arange(1000)[:, None], 1000, True, 2)
    assert len(begun) < 100 and threading.active_count() <= threads + 1
    jm.sweep(jnp.sin, np.ones(5), progress=True)
    assert "sweep: 100%" in capsys.readouterr().err


def test_bad_sweeps_name_their_cause():
    for arguments in ((np.ones(3), np.ones(4)), (KEYS[0],), (1.0,), ()):
        with pytest.raises(ValueError, match="same leading axis"):
            jm.sweep(jnp.add, *arguments)
    with pytest.raises(ValueError, match="chunk must be"):
        jm.sweep(jnp.sin, np.ones(3), chunk=0)
    with jax.set_mesh(jax.make_mesh((1,), ("d",))), pytest.raises(ValueError, match="on a mesh"):
        jm.sweep(jnp.sin, np.ones(3))
    for inside in (lambda x: jm.sweep(jnp.sin, x), lambda x: jm.sweep(lambda lane: lane * x, np.ones(3))):
        with pytest.raises(TypeError, match="cannot be called under jit"):
            jax.jit(inside)(np.ones(3))


@pytest.mark.parametrize("features", [1, 3, 300])
def test_planted_rows_keep_their_promises(features):
    margins = np.float32([0, 1e-4, 0.1, 0.5, 0.9, 0.999, 0.3])
    clean, noisy = (
        jax.vmap(lambda key, margin, noise=noise: jm.planted(key, 2000, features, margin=margin, noise=noise))(
            KEYS, margins
        )
        for noise in (0.0, 0.15)
    )
    X, y, u = (np.float64(part) for part in clean)
    least = (y * np.einsum("lnd,ld->ln", X, u)).min(axis=1)
    assert (least >= margins).all() and (least < margins + 0.01).all() and np.linalg.norm(X, axis=2).max() <= 1
    assert_allclose(np.linalg.norm(u, axis=1), 1, rtol=1e-6)
    assert np.abs(y.mean(axis=1)).max() < 0.1 and ((noisy[1] != y).sum(axis=1) == 300).all()
    assert_array_equal(noisy[0], X)
    # In a uniform ball, the volume within a row's radius is uniform.
    assert abs((np.linalg.norm(X[0], axis=1) ** features).mean() - 0.5) < 0.03


def test_a_margin_that_cannot_be_planted():
    for options in ({"margin": 1.0}, {"margin": -0.1}, {"margin": 0.1, "noise": 2.0}):
        with pytest.raises(ValueError, match="margin must be"):
            jm.planted(KEYS[0], 5, 2, **options)
    with pytest.raises(TypeError, match="JAX key"):
        jm.planted(0, 5, 2, margin=0.1)
