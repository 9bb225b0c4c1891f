import numpy as np
import pytest

import tapwise as tw
from benchmarks.short_paths import decibels, passed, table
from tapwise.synthetic.noises import coloured, white

COUNT = 6000

DISTORTIONS = {
    "tanh before": lambda x, path: path(np.tanh(2 * x)),
    "cubic before": lambda x, path: path(x + 0.3 * x**2 - 0.1 * x**3),
    "square before": lambda x, path: path(x**2),
    "clipping after": lambda x, path: path(x).clip(-0.8, 0.8),
    "both": lambda x, path: np.tanh(path(np.tanh(x))),
    "product": lambda x, path: x * np.append(0, x[:-1]),
}


@pytest.mark.parametrize("name", DISTORTIONS)
def test_removes_a_distortion_and_saves_it(name, tmp_path):
    rng = np.random.default_rng(1)
    x, wanted = white(COUNT, rng), 0.03 * white(COUNT, rng)
    y = DISTORTIONS[name](x, lambda signal: passed(signal, 8, rng, 12))
    result = tw.cancel(y + wanted + 7, reference=x, nonlinear=True)
    assert decibels(result.clean - wanted, y) < -35
    assert result.clean.mean() == pytest.approx(7 + y.mean(), abs=0.05)
    result.model.save(tmp_path / "model.npz")
    again = tw.load(tmp_path / "model.npz").apply(x)
    np.testing.assert_allclose(again, result.interference, atol=1e-8)


def test_complex_saturation_in_single_precision_with_a_gap():
    rng = np.random.default_rng(2)
    x, wanted = white(COUNT, rng, is_complex=True), 0.03 * white(COUNT, rng, is_complex=True)
    y = passed(x / np.sqrt(1 + abs(x) ** 2), 4, rng)
    x[1000] = np.nan
    primaries = np.column_stack([y + wanted, wanted]).astype(np.complex64)
    result = tw.cancel(primaries, reference=x.astype(np.complex64), nonlinear=True)
    gaps = np.isnan(result.clean[:, 0])
    assert result.clean.dtype == np.complex64
    assert gaps[1000:1004].all() and gaps.sum() < 10
    assert decibels((result.clean[:, 0] - wanted)[~gaps], y) < -40
    np.testing.assert_allclose(result.model.apply(x), result.interference, atol=1e-4)


def test_a_reference_that_feeds_back_nonlinearly():
    rng = np.random.default_rng(3)
    noise, u = 0.05 * white(2100, rng), np.zeros(2100)
    for t in range(1, len(u)):
        p = u[t - 1] ** 2
        u[t] = noise[t] + 0.2 * u[t - 1] + (0.1 - p) * noise[t - 1] + 0.2 * np.exp(-p)
    clean = tw.cancel(noise[100:], reference=u[100:], nonlinear=True).clean
    assert decibels(clean[20:], noise) < -60


@pytest.mark.parametrize("seed", range(3))
def test_a_linear_problem_gets_the_linear_answer(seed):
    rng = np.random.default_rng(seed)
    x = coloured(COUNT, rng)
    primary = passed(x, 16, rng) + 0.2 * coloured(COUNT, rng)
    linear, nonlinear = (tw.cancel(primary, reference=x, nonlinear=n) for n in (False, True))
    np.testing.assert_array_equal(nonlinear.clean, linear.clean)


def test_the_model_stays_bounded_beyond_what_it_saw():
    rng = np.random.default_rng(4)
    x = white(COUNT, rng)
    model = tw.cancel(np.tanh(x) + 0.01 * white(COUNT, rng), reference=x, nonlinear=True).model
    assert abs(model.apply(1000 * x)).max() < 2


def test_causal_uses_no_later_sample():
    rng = np.random.default_rng(5)
    x, wanted = white(4000, rng), 0.03 * white(4000, rng)
    y = passed(np.tanh(2 * x), 8, rng, 3)
    whole, part = (
        tw.cancel((y + wanted)[:n], reference=x[:n], nonlinear=True, causal=True).clean
        for n in (4000, 1501)
    )
    np.testing.assert_allclose(part, whole[:1501], atol=1e-9)
    assert decibels((whole - wanted)[2000:], y) < -28


def test_full_duplex_radio(shared):
    data = table(shared / "data", "full_duplex")
    x, d = data["x_re"] + 1j * data["x_im"], data["y_re"] + 1j * data["y_im"]
    model = tw.cancel(d[:18_432], reference=x[:18_432], nonlinear=True).model
    assert decibels((d - model.apply(x))[18_432:], d[18_432:]) < -43.8
