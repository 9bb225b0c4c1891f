import numpy as np
import pytest

from tapwise.synthetic import series


def test_lagged_rows_are_newest_first():
    rows, following = series.lagged(np.arange(5), 2)
    assert rows.tolist() == [[1, 0], [2, 1], [3, 2]]
    assert following.tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("make", "low", "high"),
    [
        (series.mackey_glass, 0.2, 1.45),
        (series.henon, -1.29, 1.28),
        (series.logistic, 0.09, 0.98),
        (series.lorenz, -20, 20),
    ],
)
def test_orbits_fill_their_attractors_and_follow_the_seed(make, low, high):
    orbit = make(600, 1)
    assert orbit.shape == (600,)
    assert low < orbit.min() < orbit.max() < high
    assert np.ptp(orbit) > 0.7 * (high - low)
    np.testing.assert_array_equal(orbit, make(600, 1))
    assert np.std(orbit - make(600, 2)) > 0.1 * orbit.std()


def test_distorted_noise_is_nearly_linear_at_a_high_power():
    u, noise = series.distorted_noise(500, 0, power=7)
    linear = noise[1:] + 0.2 * u[:-1] + 0.1 * noise[:-1] + 0.2
    np.testing.assert_allclose(u[1:], linear, atol=2e-3)


def test_the_channel_changes_sign_at_the_switch():
    received, symbols = series.switching_channel(4000, 0, switch=2000)
    assert np.mean((received * symbols)[:2000]) > 0.4
    assert np.mean((received * symbols)[2000:]) < -0.4
