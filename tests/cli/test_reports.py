"""What the pages of several tasks have in common."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tapwise.report import page
from tapwise.report.figures import prediction_figures
from tapwise.synthetic.noises import white

RATE = 8000
CLEANING = ["Before and after", "Power over time"]
PAGES = {
    "cancel --column y --reference-column x": [
        "Before and after",
        "Learning curve",
        "Learned response",
    ],
    "identify --column y --reference-column x": [
        "Learned response",
        "Model and measurement",
        "Learning curve",
    ],
    "predict --column y": ["Predictions and forecast", "Series and error", "Learning curve"],
    "equalize --column y --training-column x --constellation bpsk": [
        "Symbols and learning curve",
        "Before and after, at one sample a symbol",
        "Learned response of the forward filter, at 1 tap a symbol",
    ],
    "remove-hum --column y": CLEANING,
    "enhance --column y": ["Tones and noise", *CLEANING],
    "beamform --noise 0:0.1 --frame 64": ["Spectrograms", *CLEANING],
}


@pytest.mark.parametrize("command", PAGES, ids=lambda command: command.split()[0])
def test_a_page_has_its_figures_in_hertz(tapwise, monkeypatch, command):
    x = np.sign(white(2000, 0))
    y = np.convolve(x, [1, 0.4])[:2000] + 0.02 * white(2000, 1)
    pd.DataFrame({"x": x, "y": y}).to_csv("a.csv", index=False)
    drawn = []
    monkeypatch.setattr(page, "_picture", lambda figure: drawn.extend(figure.axes))
    tapwise(f"{command} a.csv --rate {RATE} --report r.html")
    text = Path("r.html").read_text()
    assert re.findall('<img alt="(.*?)"', text) == PAGES[command]
    assert ("<audio" in text) != command.startswith("equalize")
    spectra = [axes for axes in drawn if axes.get_xlabel().startswith("frequency")]
    assert {axes.lines[0].get_xdata().max() for axes in spectra} == {RATE / 2}
    assert {axes.get_xlabel() for axes in spectra} == {"frequency (Hz)"}


def test_the_learning_curve_of_a_prediction_counts_a_steady_error():
    ramp = np.arange(100.0)
    curve = prediction_figures(ramp, ramp - 0.1, 10, ["y"], None)["Learning curve"]
    repeating, predicting = (line.get_ydata() for line in curve.axes[0].lines)
    assert repeating[2:] == pytest.approx(20) and predicting == pytest.approx(-20)
