"""Tones beside the noise that they were taken from."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from tapwise.core.signals import Array
from tapwise.plots import parts

_MOST_POINTS = 1000


def tones_and_rest(
    tonal: Array, broadband: Array, tracks: list[list[tuple[Array, Array]]], rate: float | None
) -> Figure:
    """Tracks (samples, and cycles a sample) and spectra, for each of the first few columns."""
    tonal, broadband = (signal.reshape(len(signal), -1) for signal in (tonal, broadband))
    rows, scale = min(len(tracks), parts.MOST_ROWS), rate or 1
    figure = Figure(figsize=(11, 1.4 + 2.6 * rows), layout="constrained")
    grid = figure.subplots(rows, 2, sharex="col", squeeze=False, width_ratios=(3, 2))
    for column, (course, spectrum) in enumerate(grid):
        lines = [
            np.c_[t / scale, f * scale][:: 1 + len(t) // _MOST_POINTS] for t, f in tracks[column]
        ]
        course.add_collection(LineCollection(lines, colors="tab:orange"))
        course.set(xlim=(0, len(tonal) / scale), ylabel=parts.frequency_label(rate))
        course.set_ylim(-scale / 2 * np.iscomplexobj(tonal), scale / 2)
        rest = broadband[:, column]
        parts.draw_spectrum(spectrum, tonal[:, column] + rest, scale, "tab:orange", "signal")
        parts.draw_spectrum(spectrum, rest, scale, "tab:blue", "broadband")
        for axes in (course, spectrum):
            axes.grid(alpha=0.3)
    parts.head(grid[0, 0], "Tones" + parts.first_of(len(tracks), "columns"))
    parts.head(grid[0, 1], "Spectrum")
    grid[-1, 0].set_xlabel(parts.time_label(rate))
    grid[-1, 1].set_xlabel(parts.frequency_label(rate))
    return figure
