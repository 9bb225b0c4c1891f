"""The table in docs/choosing.md that maps other libraries' names and settings to ours."""

import re
from pathlib import Path

import numpy as np
import padasip
import pytest
from scipy.signal import lfilter

import tapwise as tw
from tapwise.synthetic.noises import white

X = white(1500, 0)
D = lfilter([0.5, -0.3, 0.2], 1, X) + 0.05 * white(1500, 1)


@pytest.fixture
def peer():
    return pytest.importorskip("pydaptivefiltering")


def names_in(column):
    """The class names in a column of the table."""
    page = (Path(__file__).parents[2] / "docs" / "choosing.md").read_text(encoding="utf-8")
    rows = [line.split("|") for line in page.split("## Coming from")[1].splitlines()]
    return re.findall(r"`([A-Z]\w+)`", " ".join(row[column] for row in rows if len(row) > 5))


def test_our_names_and_all_of_padasips():
    assert all(hasattr(tw, name) for name in names_in(1))
    assert set(names_in(2)) == {name for name in dir(padasip.filters) if name.startswith("Filter")}


def test_the_names_of_pydaptivefiltering_exist(peer):
    assert len(names_in(3)) > 15 and set(names_in(3)) <= set(peer.__all__)


@pytest.mark.parametrize(
    ("ours", "name", "settings"),
    [
        (tw.LMS(5, step=0.02), "LMS", {"step_size": 0.02}),
        (tw.NLMS(5, step=0.3, ridge=0.1), "NLMS", {"step_size": 0.3, "gamma": 0.1}),
        (tw.SignLMS(5, step=0.01), "SignError", {"step_size": 0.01}),
        (tw.SignDataLMS(5, step=0.02), "SignData", {"step_size": 0.01}),
        (tw.SMNLMS(5, bound=0.1, ridge=0.01), "SMNLMS", {"gamma_bar": 0.1, "gamma": 0.01}),
        (
            tw.AffineProjection(5, order=3, step=0.3, ridge=0.01),
            "AffineProjection",
            {"L": 2, "step_size": 0.3, "gamma": 0.01},
        ),
        (tw.RLS(5, forgetting=0.98, ridge=0.1), "RLS", {"forgetting_factor": 0.98, "delta": 0.1}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_outputs_match(peer, ours, name, settings):
    theirs = getattr(peer, name)(filter_order=4, **settings).optimize(X, D).outputs
    np.testing.assert_allclose(ours.adapt(X, D).output, theirs, atol=1e-9)


def test_initial_weights_are_conjugated(peer):
    x, start = white(200, 2, is_complex=True), white(5, 3, is_complex=True)
    theirs = peer.LMS(4, 0.02, w_init=start).optimize(x, 1j * x).outputs
    ours = tw.LMS(5, step=0.02, initial=start.conj()).adapt(x, 1j * x).output
    np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_the_transform_filter_matches_while_no_update_is_scaled_down(peer):
    theirs = peer.TDomainDCT(4, gamma=1.0, alpha=0.01, initial_power=0.0, step_size=0.01)
    ours = tw.TransformLMS(5, step=5 * 0.01, forgetting=1 - 0.01, ridge=5 * 1.0)
    gap = ours.adapt(X, D).output - theirs.optimize(X, D).outputs
    assert np.abs(gap[-100:]).max() < 1e-2


def test_their_qr_error_comes_after_learning(peer):
    theirs = peer.QRRLS(4, lamb=0.98).optimize(X, D).errors[-1]
    ours = tw.QRRLS(5, forgetting=0.98)
    ours.adapt(X, D)
    assert D[-1] - ours.weights @ X[:-6:-1] == pytest.approx(theirs, abs=1e-6)
