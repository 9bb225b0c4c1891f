"""A signal before and after cancelling, or beside a model of it."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from tapwise.core.signals import Array
from tapwise.plots import parts


def before_and_after(
    primary: Array, clean: Array, rate: float | None = None, names: Sequence[str] = ()
) -> Figure:
    """Waveforms and spectra, with a row for each of the first few columns, under its name."""
    return waveforms_and_spectra({"before": primary, "after": clean}, rate, names)


def waveforms_and_spectra(
    signals: Mapping[str, Array],
    rate: float | None = None,
    names: Sequence[str] = (),
    *,
    last: int | None = None,
) -> Figure:
    """The waveforms of two signals, or their `last` samples, and the spectra of up to three."""
    tables = {label: signal.reshape(len(signal), -1) for label, signal in signals.items()}
    first = next(iter(tables.values()))
    length, columns = first.shape
    rows, start = min(columns, parts.MOST_ROWS), max(length - (last or length), 0)
    quantity = "real part" if np.iscomplexobj(first) else "amplitude"
    figure = Figure(figsize=(11, 1.2 + 2.2 * rows), layout="constrained")
    grid = figure.subplots(rows, 2, sharex="col", squeeze=False, width_ratios=(2, 1))
    for column, (waveform, spectrum) in enumerate(grid):
        for number, (label, table) in enumerate(tables.items()):
            values, colour, is_third = table[:, column], parts.COLOURS[number], number == 2
            parts.draw_spectrum(spectrum, values, rate or 1, colour, label if is_third else "")
            if not is_third:
                parts.draw_waveform(waveform, values.real, rate or 1, colour, label, start=start)
        waveform.set_ylabel(quantity if columns == 1 else f"column {column + 1}")
        spectrum.grid(alpha=0.3)
        for axes in (waveform, spectrum):
            axes.margins(x=0)
    parts.name_rows(grid[:, 0], names)
    title = "Real part" if np.iscomplexobj(first) else "Waveform"
    title += f", last {last:,} samples" if start else ""
    parts.head(grid[0, 0], title + parts.first_of(columns, "columns"))
    parts.head(grid[0, 1], "Spectrum")
    grid[-1, 0].set_xlabel(parts.time_label(rate))
    grid[-1, 1].set_xlabel(parts.frequency_label(rate))
    return figure
