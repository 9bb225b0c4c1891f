"""The figures that a page shows besides the result's own."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tapwise.files.recording import Array, Signals
from tapwise.plots.identification import response

_MOST_ROWS = 6
_MOST_WINDOWS = 200
_LEAST_WINDOW = 50
_MOST_POINTS = 1000
_RANGE_DB = 100


def learning_figures(
    before: Array | Signals,
    after: Array | Signals,
    model: Any,
    names: list[str],
    rate: float | None,
) -> dict[str, Figure]:
    """The learning curve, and the response if the model has one."""
    figures = {"Learning curve": levels({"before": before, "after": after}, names, rate)}
    weights = getattr(model, "weights", None)
    if isinstance(weights, np.ndarray) and weights.any():
        figures["Learned response"] = response(weights, getattr(model, "first_lag", 0))
    return figures


def fit_figures(
    measured: Array, modelled: Array, names: list[str], rate: float | None
) -> dict[str, Figure]:
    """A model's output beside the measured one, and the level of its error over time."""
    figure, rows = _rows(names, rate)
    shown = np.arange(max(0, len(measured) - _MOST_POINTS), len(measured))
    for number, axes in enumerate(rows):
        for label, signal, colour in (("measured", measured, "0.68"), ("model", modelled, "C0")):
            values = signal.reshape(len(signal), -1)[shown, number].real
            axes.plot(shown / (rate or 1), values, color=colour, linewidth=1, label=label)
    _legend(rows[0], "Waveform" if len(shown) == len(measured) else f"Last {len(shown)} samples")
    curve = levels({"measured": measured, "error": measured - modelled}, names, rate)
    return {"Model and measurement": figure, "Learning curve": curve}


def levels(signals: dict[str, Array | Signals], names: list[str], rate: float | None) -> Figure:
    """The power of two signals over time, offsets aside. They are read a window at a time."""
    figure, rows = _rows(names, rate)
    for (label, signal), colour in zip(signals.items(), ("0.68", "C0"), strict=True):
        count = int(np.clip(len(signal) // _LEAST_WINDOW, 1, _MOST_WINDOWS))
        edges = np.linspace(0, len(signal), count + 1).astype(int)
        powers = np.ma.stack([_power(signal[start:stop]) for start, stop in pairwise(edges)])
        for number, axes in enumerate(rows):
            decibels = 10 * np.ma.log10(powers[:, number])
            decibels = np.ma.maximum(decibels, decibels.max() - _RANGE_DB).filled(np.nan)
            times = (edges[:-1] + edges[1:]) / 2 / (rate or 1)
            axes.plot(times, decibels, color=colour, linewidth=1.2, label=label)
    _legend(rows[0], "Power (dB)")
    return figure


def _power(window: Array) -> Array:
    columns = window.reshape(len(window), -1)[:, :_MOST_ROWS]
    return np.ma.masked_invalid(columns.astype(np.result_type(columns, float))).var(axis=0)


def _rows(names: Sequence[str], rate: float | None) -> tuple[Figure, list[Axes]]:
    """A row for each of the first few signals."""
    names = names[:_MOST_ROWS]
    figure = Figure(figsize=(11, 1 + 1.6 * len(names)), layout="constrained")
    rows = list(figure.subplots(len(names), sharex=True, squeeze=False)[:, 0])
    for number, (axes, name) in enumerate(zip(rows, names, strict=True)):
        # The figure's font lacks many scripts; the page's table has the names in this order.
        label = f"column {name}" if name.isdigit() else name[:24]
        axes.set_ylabel(label if label.isascii() else f"signal {number + 1}", parse_math=False)
        axes.grid(alpha=0.3)
        axes.margins(x=0)
    rows[-1].set_xlabel("time (s)" if rate else "sample")
    return figure, rows


def _legend(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
