"""A series, its predictions and its forecast."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from tapwise.core.signals import Array
from tapwise.plots import parts

_MOST_DRAWN = 5000
_CLOSE_UP, _CLOSE_UP_HORIZONS = 60, 3
"""The close-up shows this many samples before the forecast, or this many horizons if more."""


def overview(
    series: Array,
    predicted: Array,
    band: Array,
    forecast: Array,
    forecast_band: Array,
    *,
    times: Array | None = None,
    names: Sequence[Any] = (),
) -> Figure:
    """For each column, the predictions beside a close-up of the forecast.

    Bands are half-widths. `times` labels the series and then the forecast. Of a complex series
    the real part is drawn.
    """
    count, horizon = len(series), len(forecast)
    tables = [part.reshape(len(part), -1).real.T for part in (series, predicted, band)]
    tables += [part.reshape(horizon, -1).real.T for part in (forecast, forecast_band)]
    rows = min(len(tables[0]), parts.MOST_ROWS)
    axis = np.arange(count + horizon) if times is None else times
    long = slice(max(count - _MOST_DRAWN, 0), count)
    close = slice(max(count - max(_CLOSE_UP, _CLOSE_UP_HORIZONS * horizon), 0), count)

    figure = Figure(figsize=(11, 0.6 + 3 * rows), layout="constrained")
    grid = figure.subplots(rows, 2, squeeze=False, width_ratios=(3, 2))
    for k, (left, right) in enumerate(grid):
        actual, guess, width, ahead, ahead_width = (table[k] for table in tables)
        left.plot(axis[long], actual[long], color="0.2", lw=0.7, label="series")
        limits = left.get_ylim()  # the first bands are wide, and would flatten the rest
        _draw(left, axis[long], guess[long], width[long], "C0", "predicted")
        left.set_ylim(limits)
        right.plot(axis[close], actual[close], color="0.2", lw=1, label="series")
        _draw(right, axis[count:], ahead, ahead_width, "C1", "forecast")
        if k < len(names) and names[k] is not None:
            left.set_ylabel(parts.drawable(str(names[k]), f"signal {k + 1}"), parse_math=False)
        for axes in (left, right):
            axes.grid(alpha=0.3)
            if axis.dtype.kind == "M":
                axes.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=8))
                axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))

    title = f"Predicted {horizon:,} sample{'s' * (horizon > 1)} ahead"
    title += f", last {_MOST_DRAWN:,} samples" * (long.start > 0)
    title += parts.first_of(len(tables[0]), "columns")
    for axes, heading in zip(grid[0], (title, "Forecast"), strict=True):
        axes.set_title(heading, loc="left")
        axes.legend(fontsize="small", loc="upper left", ncols=3)
    for axes in grid[-1]:
        axes.set_xlabel("sample" if times is None else "")
    return figure


def _draw(axes: Axes, times: Array, values: Array, width: Array, colour: str, label: str) -> None:
    width = np.where(np.isfinite(width), width, np.nan)
    if len(values) == 1:
        axes.errorbar(times, values, width, color=colour, marker="o", capsize=4, label=label)
        return
    axes.plot(times, values, color=colour, lw=1, label=label)
    axes.fill_between(
        times, values - width, values + width, color=colour, alpha=0.25, lw=0, label="90% band"
    )
