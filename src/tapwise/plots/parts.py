"""Curves and labels that several figures share."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.mlab import psd

from tapwise.core.signals import Array

MOST_ROWS = 6
COLOURS = ("0.68", "tab:blue", "tab:orange")
"""For what was given, what was made of it, and what is left."""

_MOST_POINTS = 4000
_MOST_FRAMES = 400
_MOST_LETTERS = 24


def draw_waveform(
    axes: Axes, values: Array, rate: float, colour: str, label: str, *, start: int = 0
) -> None:
    """Draw from sample `start` on. A long signal is the band between its extremes."""
    if len(values) - start <= _MOST_POINTS:
        times = np.arange(start, len(values)) / rate
        axes.plot(times, values[start:], color=colour, linewidth=0.8, label=label)
        return
    starts = np.linspace(start, len(values), _MOST_POINTS // 2, endpoint=False).astype(int)
    lows, highs = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    axes.fill_between(starts / rate, lows, highs, color=colour, linewidth=0.8, label=label)


def draw_spectrum(axes: Axes, values: Array, rate: float, colour: str, label: str = "") -> None:
    """Draw the power density in dB, unless the signal is constant or too short to have one."""
    axes.set_ylabel("power density (dB)")
    axes.ticklabel_format(axis="x", scilimits=(-4, 5))  # longer labels would run together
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
    axes.plot(frequencies, decibels, color=colour, linewidth=1, label=label)


def head(axes: Axes, title: str) -> None:
    """Put a title above the axes, and beside it a legend of any curves that have labels."""
    axes.set_title(title, loc="left")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderpad=0)


def name_rows(rows: Iterable[Axes], names: Sequence[str]) -> None:
    """Label each row with the name of its signal."""
    for number, (axes, name) in enumerate(zip(rows, names, strict=False)):
        axes.set_ylabel(drawable(name, f"signal {number + 1}"), parse_math=False)


def drawable(name: str, otherwise: str) -> str:
    """A column's name cut to fit a figure, or `otherwise` if the font lacks its script."""
    font = get_font(findfont(FontProperties()))
    if not all(font.get_char_index(ord(letter)) for letter in name):
        return otherwise
    return f"column {name}" if name.isdigit() else name[:_MOST_LETTERS]


def first_of(count: int, things: str, most: int = MOST_ROWS) -> str:
    """The end of a title that says how many things are left out, if any are."""
    return f", first {most} of {count} {things}" if count > most else ""


def time_label(rate: float | None) -> str:
    """The label of a time axis."""
    return "time (s)" if rate else "sample"


def frequency_label(rate: float | None) -> str:
    """The label of a frequency axis."""
    return "frequency (Hz)" if rate else "frequency (cycles a sample)"
