import numpy as np
import pytest

import tapwise as tw
from tapwise.synthetic.channels import decaying_path, through_paths
from tapwise.synthetic.noises import impulsive, white
from tests.contract.filters import decibels
from tests.linear.textbook import regressors


def published(x, d, weighting, benefit, *, length=6, margin=3, cap=30):
    channels, fractional = x.shape[1], length
    w, outputs, lengths = np.zeros(cap * channels, x.dtype), [], []
    for u, target in zip(regressors(x, cap), d, strict=True):
        size, inner = length * channels, (length - margin) * channels
        e, e_short = target - w[:size] @ u[:size], target - w[:inner] @ u[:inner]
        w[:size] += 0.01 * weighting(e) * e * u[:size].conj()
        fractional = np.clip(fractional - 0.01 + 5 * benefit(e, e_short), margin + 1, cap)
        if abs(length - fractional) >= 1:
            length = int(fractional)
            w[length * channels :] = 0
        outputs.append(target - e)
        lengths.append(length)
    return outputs, lengths


def kernel(error):
    return np.exp(-(abs(error) ** 2) / 8)


@pytest.mark.parametrize(("channels", "is_complex"), [(1, False), (2, True)])
@pytest.mark.parametrize(
    ("kind", "weighting", "benefit"),
    [
        (tw.FTMCC, kernel, lambda e, short: kernel(e) - kernel(short)),
        (tw.FTLMS, lambda e: 1, lambda e, short: abs(short) ** 2 - abs(e) ** 2),
    ],
)
def test_matches_the_published_recursion(kind, weighting, benefit, channels, is_complex):
    x = white((1500, channels), 0, is_complex=is_complex)
    d = through_paths(x.sum(axis=1), [decaying_path(12, 1)]) + 0.1 * white(1500, 2)
    f = kind(6, step=0.01, margin=3, length_leak=0.01, length_step=5, max_taps=30)
    run = f.adapt(x, d, record="length")
    outputs, lengths = published(x, d, weighting, benefit)
    np.testing.assert_allclose(run.output, outputs, atol=1e-10)
    np.testing.assert_array_equal(run.history["length"], lengths)


@pytest.mark.parametrize(("kind", "share"), [(tw.FTMCC, 0.05), (tw.FTLMS, 0)])
@pytest.mark.parametrize(("start", "taps"), [(2, 9), (5, 100), (80, 20)])
def test_defaults_find_the_length(kind, share, start, taps):
    x = white(40_000, taps)
    clean = through_paths(x, [decaying_path(taps, 1)])
    noise = impulsive(len(x), 2, share=share, variance=0.01, impulse_variance=100)
    run = kind(start).adapt(x, clean + noise, record="length")
    assert taps <= np.median(run.history["length"][-5000:]) <= taps + 12
    assert decibels((run.output - clean)[-5000:], clean) < -20
