import numpy as np
import pytest

from tapwise.synthetic.noises import coloured, stable


@pytest.mark.parametrize("index", [1.2, 1.5, 2.0])
def test_stable_noise_has_its_characteristic_function(index):
    noise = stable(100_000, 0, index=index, dispersion=0.1)
    for frequency in (1, 4):
        expected = np.exp(-0.1 * frequency**index)
        assert np.cos(frequency * noise).mean() == pytest.approx(expected, abs=0.01)


def test_coloured_noise_has_unit_power_and_its_pole():
    noise = coloured(200_000, 0, pole=0.8, is_complex=True)
    assert np.mean(np.abs(noise) ** 2) == pytest.approx(1, abs=0.03)
    assert np.mean(noise[1:] * noise[:-1].conj()).real == pytest.approx(0.8, abs=0.03)
