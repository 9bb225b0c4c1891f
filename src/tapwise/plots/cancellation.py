"""A signal before and after cancelling."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.mlab import psd

from tapwise.core.signals import Array

_MOST_ROWS = 6
_MOST_POINTS = 4000
_MOST_FRAMES = 400
_COLOURS = {"before": "0.68", "after": "tab:blue"}


def before_and_after(
    primary: Array, clean: Array, rate: float | None = None, names: Sequence[str] = ()
) -> Figure:
    """Waveforms and spectra, with a row for each of the first few columns, under its name."""
    primary, clean = (signal.reshape(len(signal), -1) for signal in (primary, clean))
    columns = primary.shape[1]
    rows = min(columns, _MOST_ROWS)
    figure = Figure(figsize=(11, 1.2 + 2.2 * rows), layout="constrained")
    grid = figure.subplots(rows, 2, sharex="col", squeeze=False, width_ratios=(2, 1))
    for column, (waveform, spectrum) in enumerate(grid):
        for (label, colour), signal in zip(_COLOURS.items(), (primary, clean), strict=True):
            _draw_waveform(waveform, signal[:, column].real, rate or 1, colour, label)
            _draw_spectrum(spectrum, signal[:, column], rate or 1, colour)
        quantity = "real part" if np.iscomplexobj(clean) else "amplitude"
        unnamed = quantity if columns == 1 else f"column {column + 1}"
        # A name is the user's text: dollar signs in it are no formula.
        waveform.set_ylabel(names[column] if len(names) else unnamed, parse_math=False)
        spectrum.set_ylabel("power density (dB)")
        spectrum.grid(alpha=0.3)
        for axes in (waveform, spectrum):
            axes.margins(x=0)
    shown = f", first {rows} of {columns} columns" if columns > rows else ""
    grid[0, 0].set_title(f"Waveform{shown}", loc="left")
    grid[0, 1].set_title("Spectrum", loc="left")
    grid[0, 0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
    grid[-1, 0].set_xlabel("time (s)" if rate else "sample")
    grid[-1, 1].set_xlabel("frequency (Hz)" if rate else "frequency (cycles a sample)")
    return figure


def _draw_waveform(axes: Axes, values: Array, rate: float, colour: str, label: str) -> None:
    """A long signal is drawn as the band between its extremes, so that no peak is lost."""
    if len(values) <= _MOST_POINTS:
        axes.plot(np.arange(len(values)) / rate, values, color=colour, linewidth=0.8, label=label)
        return
    starts = np.linspace(0, len(values), _MOST_POINTS // 2, endpoint=False).astype(int)
    lows, highs = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    axes.fill_between(starts / rate, lows, highs, color=colour, linewidth=0.8, label=label)


def _draw_spectrum(axes: Axes, values: Array, rate: float, colour: str) -> None:
    known = values[~np.isnan(values)]
    if len(known) < 8 or not (known != known[0]).any():
        return
    frame = int(2 ** np.clip(np.log2(len(known) / 6), 3, 11).round())
    hop = max(frame // 2, len(known) // _MOST_FRAMES)
    starts = np.arange(0, len(known) - frame + 1, hop)
    frames = known[starts[:, np.newaxis] + np.arange(frame)].astype(np.result_type(known, float))
    density, frequencies = psd((frames - frames.mean()).ravel(), NFFT=frame, Fs=rate)
    density = np.asarray(density)
    decibels = 10 * np.log10(np.maximum(density, 1e-11 * density.max() + np.finfo(float).tiny))
    axes.plot(frequencies, decibels, color=colour, linewidth=1)
