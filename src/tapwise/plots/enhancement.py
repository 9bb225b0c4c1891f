"""Tones beside the noise that they were taken from."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from tapwise.core.signals import Array
from tapwise.plots.cancellation import _draw_spectrum

_MOST_ROWS = 6
_MOST_POINTS = 1000


def tones_and_rest(
    tonal: Array, broadband: Array, tracks: list[list[tuple[Array, Array]]], rate: float | None
) -> Figure:
    """Tracks (samples, and cycles a sample) and spectra, for each of the first few columns."""
    tonal, broadband = (signal.reshape(len(signal), -1) for signal in (tonal, broadband))
    rows, scale = min(len(tracks), _MOST_ROWS), rate or 1
    unit = "Hz" if rate else "cycles a sample"
    figure = Figure(figsize=(11, 1.4 + 2.6 * rows), layout="constrained")
    grid = figure.subplots(rows, 2, sharex="col", squeeze=False, width_ratios=(3, 2))
    for column, (course, spectrum) in enumerate(grid):
        lines = [
            np.c_[t / scale, f * scale][:: 1 + len(t) // _MOST_POINTS] for t, f in tracks[column]
        ]
        course.add_collection(LineCollection(lines, colors="tab:orange"))
        course.set(xlim=(0, len(tonal) / scale), ylabel=f"frequency ({unit})")
        course.set_ylim(-scale / 2 * np.iscomplexobj(tonal), scale / 2)
        _draw_spectrum(spectrum, tonal[:, column] + broadband[:, column], scale, "tab:orange")
        _draw_spectrum(spectrum, broadband[:, column], scale, "tab:blue")
        spectrum.set_ylabel("power density (dB)")
        for axes in (course, spectrum):
            axes.grid(alpha=0.3)
    shown = f", first {rows} of {len(tracks)} columns" if len(tracks) > rows else ""
    grid[0, 0].set_title(f"Tones{shown}", loc="left")
    grid[0, 1].set_title("Spectrum", loc="left")
    labels = ["signal", "broadband"][: len(grid[0, 1].lines)]
    grid[0, 1].legend(
        labels, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0
    )
    grid[-1, 0].set_xlabel("time (s)" if rate else "sample")
    grid[-1, 1].set_xlabel(f"frequency ({unit})")
    return figure
