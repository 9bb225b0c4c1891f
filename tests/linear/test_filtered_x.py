"""FxLMS in a closed loop, which stands in for the parts of the contract that need a target."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

import tapwise as tw
from tapwise.synthetic.noises import white

SECONDARY = np.r_[np.zeros(12), 0.9, 0.4, -0.2]
IDEAL = np.array([0, 0.5, -0.3, 0.2])


def noise_of(x, hiss=0.0):
    """A noise that the weights ``IDEAL`` cancel exactly."""
    return -lfilter(np.convolve(SECONDARY, IDEAL), 1, x) + hiss * white(len(x), 9)


def textbook(x, noise, taps, model, room, step, leak, ridge, modified):
    filtered = np.r_[np.zeros(taps - 1), lfilter(model, 1, x)]
    x, w = np.r_[np.zeros(taps - 1), x], np.zeros(taps, x.dtype)
    played, errors = np.zeros(40, x.dtype), []
    for n, sample in enumerate(noise):
        u, v = x[n : n + taps][::-1], filtered[n : n + taps][::-1]
        played = np.r_[w @ u, played[:-1]]
        errors.append(sample + room @ played[: len(room)])
        drive = errors[-1] + modified * (w @ v - model @ played[: len(model)])
        w = (1 - step * leak) * w - step * drive * v.conj() / (ridge + np.vdot(v, v).real)
    return errors, w


@pytest.mark.parametrize("modified", [False, True])
@pytest.mark.parametrize("is_complex", [False, True])
def test_matches_the_textbook(modified, is_complex):
    x = white(600, 0, is_complex=is_complex)
    model = SECONDARY * (np.exp(0.7j) if is_complex else 1)
    room, noise = np.r_[1.1 * model, 0.05, 0.05], noise_of(x, 0.01)
    settings = {"step": 0.05, "leak": 0.01, "ridge": 0.1, "modified": modified}
    errors, weights = textbook(x, noise, 6, model, room, **settings)
    f = tw.FxLMS(6, model, **settings)
    runs = [f.simulate(x[cut], noise[cut], room) for cut in (slice(251), slice(251, None))]
    np.testing.assert_allclose(np.concatenate([run.error for run in runs]), errors, atol=1e-10)
    np.testing.assert_allclose(f.weights, weights, atol=1e-10)


def test_live_loop_and_blocks_match_the_simulation():
    x = white(500, 1)
    noise = noise_of(x, 0.01)
    expected = tw.FxLMS(4, SECONDARY).simulate(x, noise)
    f, played = tw.FxLMS(4, SECONDARY), np.zeros(len(SECONDARY))
    for n in range(500):
        played = np.r_[f.push(float(x[n])), played[:-1]]
        assert f.learn(error=noise[n] + SECONDARY @ played) == pytest.approx(expected.error[n])
    replay = tw.FxLMS(4, SECONDARY).adapt(x, error=expected.error)
    np.testing.assert_allclose(replay.output, expected.output, atol=1e-10)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("x_unit", "noise_unit"), [(1, 1), (1e-9, 1e9)])
def test_learns_the_weights_of_several_channels_in_any_units(dtype, x_unit, noise_unit):
    x = white((6000, 2), 2)
    noise = noise_of(x[:, 0] - 0.5 * x[:, 1])
    f = tw.FxLMS(4, SECONDARY)
    run = f.simulate((x * x_unit).astype(dtype), (noise * noise_unit).astype(dtype))
    assert run.output.dtype == run.error.dtype == dtype
    weights = f.weights * x_unit / noise_unit
    np.testing.assert_allclose(weights, np.c_[IDEAL, -0.5 * IDEAL], atol=1e-3)
    more = white((50, 2), 3)
    expected = sum(lfilter(w, 1, column) for w, column in zip(weights.T, more.T, strict=True))
    np.testing.assert_allclose(f.apply(more * x_unit)[4:] / noise_unit, expected[4:], atol=1e-4)


@pytest.mark.parametrize("modified", [False, True])
@pytest.mark.parametrize("spell", ["tone", "starts late", "drops", "rises", "slam"])
def test_defaults_stay_stable(spell, modified):
    n = np.arange(30_000)
    middle = (n > 8000) & (n < 16_000)
    gains = {"starts late": np.where(n > 8000, 1, 1e-4), "drops": np.where(middle, 1e-4, 1)}
    gains["rises"] = np.where(n > 8000, 100, 1)
    x = np.sin(0.3 * n) if spell == "tone" else white(len(n), 3) * gains.get(spell, 1)
    noise = noise_of(x, 0.01) + (spell == "slam") * 100 * white(len(n), 4) * (abs(n - 9000) < 50)
    error = tw.FxLMS(32, SECONDARY, modified=modified).simulate(x, noise).error
    assert abs(error).max() < 3 * abs(noise).max()
    assert tw.erle(noise[-2000:], error[-2000:]) > 25


def test_divergence_names_its_cause():
    x = np.sin(0.3 * np.arange(20_000))
    f = tw.FxLMS(16, SECONDARY, step=1.5)
    with pytest.raises(tw.DivergenceError, match=r"step=0\.07 would work"):
        f.simulate(x, noise_of(x))
    assert not f.weights.any()
    f.step = 0.07
    assert abs(f.simulate(x, noise_of(x)).error[-100:]).max() < 1e-6
    with pytest.raises(tw.DivergenceError, match="wrong in sign or delay"):
        tw.FxLMS(16, SECONDARY).simulate(x, noise_of(x), -SECONDARY)


def test_probe_finds_the_path_and_its_length():
    probe = white(4000, 5)
    f = tw.FxLMS.from_probe(8, probe, lfilter(SECONDARY, 1, probe) + 0.3 * white(4000, 6) + 5)
    assert len(f.secondary) < 30 and tw.misalignment(f.secondary, SECONDARY) < -28
    with pytest.raises(ValueError, match="no trace"):
        tw.FxLMS.from_probe(8, probe, white(4000, 6))
    with pytest.raises(ValueError, match="all zero"):
        tw.FxLMS(8, [0, 0])


def test_the_example_quietens_the_duct(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["noise_control.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "noise_control.py"))
    assert float(capsys.readouterr().out.split()[-3]) > 25
