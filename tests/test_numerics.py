"""Arithmetic that the package spells out for itself, against NumPy's in float64."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxmargin._backend import numerics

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
