"""The hint that two signals are swapped."""

from types import SimpleNamespace

import numpy as np

from tapwise.jobs.hints import pairing_hints

LAGS = np.arange(-200, 400)


def hints(weights, delay):
    model = SimpleNamespace(weights=weights, first_lag=LAGS[0])
    return pairing_hints(["y"], 20, SimpleNamespace(model=model, delay=delay))


def test_an_inverse_that_rings_early_leads_by_its_peak():
    ringing = 0.05 * np.cos(LAGS) * (LAGS >= -100) + (LAGS == -20)
    assert "20 samples before" in hints(ringing, -100)[0]


def test_a_response_that_spreads_to_both_sides_does_not_lead():
    assert not hints(np.exp(-(((LAGS + 1) / 10) ** 2)), -8)
