import numba
import numpy as np
from scipy.spatial.distance import cdist

from tapwise.kernel.gaussian import NEGLIGIBLE, gaussians, squared_distances


@numba.njit
def evaluate(centres, size, u, rate):
    distances, kernels = np.zeros(centres.shape[1]), np.zeros(centres.shape[1])
    squared_distances(centres, size, u, distances)
    gaussians(distances, size, rate, kernels)
    return kernels


def test_kernels_match_scipy_for_every_dimension_and_size():
    rng = np.random.default_rng(0)
    for dimension in range(1, 14):
        centres, u = rng.standard_normal((dimension, 70)), rng.standard_normal(dimension)
        size = rng.integers(1, 70)
        kernels = evaluate(centres, size, u, 0.3)
        expected = np.exp(-0.3 * cdist([u], centres.T[:size], "sqeuclidean")[0])
        np.testing.assert_allclose(kernels[:size], expected, rtol=1e-14)
        assert not kernels[size:].any()


def test_the_exponential_is_accurate_until_it_is_negligible():
    gaps = np.append(np.linspace(0, 30, 5000), [1e100, 1e200])
    kernels = evaluate(gaps[np.newaxis], len(gaps), np.zeros(1), 1.0)
    near = gaps < np.sqrt(NEGLIGIBLE)
    np.testing.assert_allclose(kernels[near], np.exp(-(gaps[near] ** 2)), rtol=5e-14)
    assert kernels[0] == 1
    assert not kernels[~near].any()
