"""Transform, subband, combined and expanded filters."""

import numpy as np
import pytest
from scipy.fft import dct
from scipy.signal import lfilter

import tapwise as tw
from tapwise.linear.subband import analysis_bank
from tapwise.synthetic.channels import decaying_path, through_paths
from tapwise.synthetic.noises import coloured, white
from tests.contract.filters import decibels, late
from tests.linear.textbook import regressors

shapes = pytest.mark.parametrize(("channels", "is_complex"), [(1, False), (2, True)])


@shapes
def test_transform_lms_matches_its_equations(channels, is_complex):
    x, d = coloured((400, channels), 0, is_complex=is_complex), white(400, 1)
    rows = dct(regressors(x, 6).reshape(400, 6, -1), axis=1, norm="ortho").reshape(400, -1)
    c, p, expected = 0 * rows[0], 0, []
    for z, target in zip(rows, d, strict=True):
        expected.append(c @ z)
        p = 0.9 * p + 0.1 * abs(z) ** 2
        direction = z.conj() / (0.01 + len(z) * p)
        c = c + 0.3 * (target - c @ z) * direction / max(1, (direction @ z).real)
    f = tw.TransformLMS(6, step=0.3, forgetting=0.9, ridge=0.01)
    np.testing.assert_allclose(f.adapt(x, d).output, expected, atol=1e-10)


@shapes
def test_subband_nlms_matches_its_equations(channels, is_complex):
    x, d = coloured((400, channels), 0, is_complex=is_complex), white(400, 1)
    bands = [
        (regressors(lfilter(h, 1, x, axis=0), 10), lfilter(h, 1, d))
        for h in analysis_bank(3, np.dtype(float))
    ]
    w, expected = np.zeros(10 * channels, x.dtype), []
    for n, u in enumerate(regressors(x, 10)):
        expected.append(w @ u)
        for rows, targets in bands if n % 3 == 2 else ():
            w += 0.5 * (targets[n] - w @ rows[n]) * rows[n].conj() / (0.1 + sum(abs(rows[n]) ** 2))
    f = tw.SubbandNLMS(10, bands=3, ridge=0.3)
    np.testing.assert_allclose(f.adapt(x, d).output, expected, atol=1e-10)


@pytest.mark.parametrize("kind", [tw.TransformLMS, tw.SubbandNLMS])
def test_outlearns_nlms_on_coloured_input(kind):
    x = coloured(4000, 0, pole=0.95)
    d = through_paths(x, [decaying_path(64, 1)])
    assert decibels(*(k(64).adapt(x, d).error[-500:] for k in (kind, tw.NLMS))) < -15


def test_a_combination_is_as_quick_as_one_and_as_fine_as_the_other():
    x, paths = white(20_000, 0), [decaying_path(16, 1), decaying_path(16, 2)]
    clean = through_paths(x, paths)
    d = clean + 0.05 * white(len(x), 3)
    fast, slow = tw.NLMS(16, step=0.8), tw.NLMS(12 + 4, step=0.02)
    f = tw.Combination(fast, slow)
    run = f.adapt(x, d, record="mixture")
    assert not fast.weights.any()
    for span, better in ((slice(10_300, 11_000), fast), (slice(17_000, None), slow)):
        excess = better.adapt(x, d).output - clean
        assert decibels((run.output - clean)[span], excess[span]) < 2.5
        assert abs(run.history["mixture"][span].mean() - (better is fast)) < 0.2
    assert tw.misalignment(f.weights, paths[1]) < -30


def test_a_combination_lines_up_filters_of_different_latency():
    x = white(8000, 0)
    d = through_paths(x, [decaying_path(16, 1)])
    f = tw.Combination(tw.NLMS(16), tw.FDAF(16))
    assert f.latency == tw.FDAF(16).latency > 0
    assert decibels((f.adapt(x, d).output - late(d, f.latency))[2000:], d) < -60


@pytest.mark.parametrize("linear", [tw.RLS(3), tw.NLMS(3), tw.AutoFilter(max_taps=8)], ids=repr)
def test_expansions_fit_what_a_linear_filter_cannot(linear):
    x = white(20_000, 0, is_complex=True) / 2
    one, two = late(x, 1), late(x, 2)
    for f, d in (
        (tw.Volterra(linear, memory=2), x + one * two - x * x),
        (tw.MemoryPolynomial(linear, powers=[1, 3]), x - one * abs(one) ** 2),
        (tw.WidelyLinear(linear), one + 0.3j * two.conj()),
    ):
        assert decibels(f.adapt(x, d).error[-1000:], d) < -50


def test_volterra_terms_name_the_weights():
    x = white((3000, 2), 0)
    f = tw.Volterra(tw.RLS(2), order=3)
    f.adapt(x, 2 * x[:, 1] ** 2 * late(x[:, 0], 1))
    assert len(f.terms) == len(set(f.terms)) == 25
    assert f.weights[0, f.terms.index(((0, 1), (0, 1), (1, 0)))] == pytest.approx(2, abs=1e-3)
    with pytest.raises(ValueError, match="terms and the limit"):
        tw.Volterra(tw.NLMS(4), order=9, memory=50).adapt(x, x)


def test_the_filters_inside_can_be_read_and_changed():
    x = white(500, 0)
    f = tw.Combination(tw.LMS(2, step=0.1), tw.WidelyLinear(tw.LMS(2, step=1e-9)))
    f.adapt(x, 2 * x)
    np.testing.assert_allclose(f.first.weights, [2, 0], atol=1e-6)
    f.second.filter.step = 0.05
    f.adapt(x, 2 * x)
    np.testing.assert_allclose(f.second.filter.weights[0], [1, 1], atol=1e-6)
    assert not f.settings["first"].weights.any()
    f.reset()
    f.adapt(x, np.c_[x, -x])
    assert [round(member.weights[0]) for member in f.first] == [1, -1]


@pytest.mark.parametrize("other", [tw.WidelyLinear(tw.RLS(2)), tw.EquationErrorIIR(2)])
def test_only_impulse_responses_are_mixed(other):
    f = tw.Combination(tw.NLMS(2), tw.Combination(tw.NLMS(2), other))
    assert f.recordable == ("mixture",)
    with pytest.raises(AttributeError, match="no impulse response"):
        _ = f.weights
    assert f.second.first.recordable[0] == tw.Combination(f.first, f.first).recordable[0]


@pytest.mark.parametrize("wrap", [tw.Volterra, lambda f: tw.Combination(tw.NLMS(2), f)])
def test_a_filter_with_no_target_cannot_be_wrapped(wrap):
    with pytest.raises(TypeError, match="cannot take FxLMS"):
        wrap(tw.FxLMS(4, [0, 1.0]))
