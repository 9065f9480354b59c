"""Arithmetic that the package spells out for itself, against NumPy's in float64."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import jaxmargin as jm
from jaxmargin._backend import hardware, numerics
from jaxmargin._backend.shards import UNSHARDED
from jaxmargin._matrices import recomputed
from jaxmargin._matrices.rows import DenseRows

pytestmark = pytest.mark.optimised


def test_the_exponential_is_within_one_rounding_and_has_no_bias():
    x = np.float32(np.random.default_rng(0).uniform(0, [[0.01], [1], [87]], (3, 100_000)))
    errors = (np.float64(jax.jit(numerics.decay)(x)) / np.exp(-np.float64(x)) - 1) / np.finfo(np.float32).eps
    assert np.abs(errors).max() < 1 and np.abs(errors.mean(axis=1)).max() < 0.05
    assert_array_equal(jax.jit(numerics.decay)(np.float32([0, 88, 1e30, np.inf, np.nan])), [1, 0, 0, 0, np.nan])
    assert_allclose(jax.grad(numerics.decay)(np.float32(3)), -np.exp(-3), rtol=1e-6)


@pytest.mark.parametrize("width", [50, 1001])
def test_a_mirrored_product_counts_each_column_once(width):
    rows = np.float32(np.random.default_rng(0).integers(-3, 4, (100, width)))
    assert_array_equal(jax.jit(numerics.self_inner)(rows), rows @ rows.T)


@pytest.mark.parametrize("length", [511, 512, 779, 4095, 4099])
def test_a_short_dot_counts_each_term_once(length):
    a, b = np.float32(np.random.default_rng(0).integers(1, 9, (2, length)))
    assert jax.jit(numerics.short_dot)(a, b) == a @ b


def test_a_matrix_that_is_stored_by_symmetry_has_every_value(monkeypatch):
    monkeypatch.setattr(recomputed, "_MIRRORED_TILE", 32)
    X = np.float32(np.random.default_rng(0).normal(size=(150, 300)))
    # A far pair needs care.
    X[[3, 140]] += 1000

    def stored(X):
        rows = DenseRows(X)
        return jm.RBF(0.002).gram(rows, UNSHARDED, hardware.for_cpu(), rows).stored().matrix

    assert_allclose(jax.jit(stored)(X), np.exp(-0.002 * cdist(X, X, "sqeuclidean")), atol=1e-5)
