"""The figures that a page shows besides the result's own."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tapwise.files.recording import Array, Signals
from tapwise.plots import parts
from tapwise.plots.cancellation import before_and_after, waveforms_and_spectra
from tapwise.plots.identification import response

_FEW_WINDOWS, _MOST_WINDOWS = 20, 200
_WINDOW, _LEAST_WINDOW = 50, 5
_CLOSE_UP = 1000
_RANGE_DB = 100


def cleaning_figures(
    before: Array, after: Array, names: list[str], rate: float | None, *, learns: bool = False
) -> dict[str, Figure]:
    """Waveforms, spectra and power. The power is a learning curve if a filter `learns` the path."""
    return {
        "Before and after": before_and_after(before, after, rate, names),
        "Learning curve" if learns else "Power over time": levels(
            {"before": before, "after": after}, names, rate
        ),
    }


def response_figures(
    model: Any, sources: list[str], targets: list[str], rate: float | None
) -> dict[str, Figure]:
    """The response from each source to each target, if the model has one."""
    weights = getattr(model, "weights", None)
    if not (isinstance(weights, np.ndarray) and weights.any()):
        return {}
    ends = (
        [parts.drawable(name, f"{kind} {number + 1}") for number, name in enumerate(names)]
        for kind, names in (("reference", sources), ("signal", targets))
    )
    paths = [f"{source} to {target}" for source, target in product(*ends)]
    is_named = len(paths) == weights[0].size
    first_lag = getattr(model, "first_lag", 0)
    return {"Learned response": response(weights, first_lag, rate, paths if is_named else ())}


def fit_figures(
    measured: Array, modelled: Array, names: list[str], rate: float | None
) -> dict[str, Figure]:
    """A model's output beside the measured one, and the level of its error over time."""
    error = measured - modelled
    signals = {"measured": measured, "model": modelled, "error": error}
    return {
        "Model and measurement": waveforms_and_spectra(signals, rate, names, last=_CLOSE_UP),
        "Learning curve": levels({"measured": measured, "error": error}, names, rate),
    }


def prediction_figures(
    series: Array, predicted: Array, horizon: int, names: list[str], rate: float | None
) -> dict[str, Figure]:
    """What prediction leaves of a series, and how that compares with repeating a sample."""
    rate = rate if rate and rate >= 1 else None  # nobody counts months in seconds
    error = series - predicted
    change = np.full_like(error, np.nan)
    change[horizon:] = series[horizon:] - series[:-horizon]
    errors = {"error of repeating the newest sample": change, "error of prediction": error}
    return {
        "Series and error": waveforms_and_spectra({"series": series, "error": error}, rate, names),
        "Learning curve": levels(errors, names, rate, with_offsets=True),
    }


def levels(
    signals: Mapping[str, Array | Signals],
    names: Sequence[str],
    rate: float | None,
    *,
    with_offsets: bool = False,
) -> Figure:
    """The power of two signals over time. They are read a window at a time."""
    row_count = min(len(names), parts.MOST_ROWS)
    figure = Figure(figsize=(11, 1 + 1.6 * row_count), layout="constrained")
    rows = figure.subplots(row_count, sharex=True, squeeze=False)[:, 0]
    for (label, signal), colour in zip(signals.items(), parts.COLOURS, strict=False):
        fewest = np.clip(len(signal) // _LEAST_WINDOW, 1, _FEW_WINDOWS)
        count = int(np.clip(len(signal) // _WINDOW, fewest, _MOST_WINDOWS))
        edges = np.linspace(0, len(signal), count + 1).astype(int)
        times = (edges[:-1] + edges[1:]) / 2 / (rate or 1)
        powers = np.ma.stack([_power(signal[a:b], with_offsets) for a, b in pairwise(edges)])
        for axes, decibels in zip(rows, 10 * np.ma.log10(powers.T), strict=False):
            floored = np.ma.maximum(decibels, decibels.max() - _RANGE_DB).filled(np.nan)
            axes.plot(times, floored, color=colour, linewidth=1.2, label=label)
    for axes in rows:
        axes.grid(alpha=0.3)
        axes.margins(x=0)
    parts.name_rows(rows, names)
    parts.head(rows[0], "Power (dB)" + parts.first_of(len(names), "columns"))
    rows[-1].set_xlabel(parts.time_label(rate))
    return figure


def _power(window: Array, with_offsets: bool) -> Array:
    columns = window.reshape(len(window), -1)[:, : parts.MOST_ROWS]
    known = np.ma.masked_invalid(columns.astype(np.result_type(columns, float)))
    return (abs(known) ** 2).mean(axis=0) if with_offsets else known.var(axis=0)
