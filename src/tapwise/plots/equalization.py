"""Equalized symbols."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tapwise.core.signals import Array

_MOST_POINTS = 6000
_MOST_WINDOWS = 100
_LEAST_WINDOW = 50


def constellation_figure(symbols: Array, decisions: Array, points: Array, phase: Array) -> Figure:
    """The symbols among the points, and beside them the error and the carrier over time."""
    figure = Figure(figsize=(11, 5), layout="constrained")
    axes = figure.subplot_mosaic("AB;AC", width_ratios=(1, 1.2))
    shown = np.arange(0, len(symbols), 1 + len(symbols) // _MOST_POINTS)
    reach = 0.6 * abs(points - points.mean()).max()
    dots: dict[str, Any] = {"s": 4, "alpha": 0.4, "linewidths": 0}
    if np.iscomplexobj(symbols):
        axes["A"].scatter(symbols[shown].real, symbols[shown].imag, **dots)
        axes["A"].scatter(points.real, points.imag, marker="+", color="tab:red", linewidths=1)
        axes["A"].set(xlabel="in phase", ylabel="quadrature", aspect="equal")
        axes["A"].set_xlim(points.real.min() - reach, points.real.max() + reach)
        axes["A"].set_ylim(points.imag.min() - reach, points.imag.max() + reach)
    else:
        axes["A"].scatter(shown, symbols[shown], **dots)
        axes["A"].hlines(points, 0, len(symbols), color="tab:red", linewidth=0.8)
        axes["A"].set(xlabel="symbol", ylabel="level")
        axes["A"].set_ylim(points.min() - reach, points.max() + reach)
    axes["A"].set_title("Constellation", loc="left")

    windows = int(np.clip(len(symbols) // _LEAST_WINDOW, 1, _MOST_WINDOWS))
    edges = np.linspace(0, len(symbols) - 1, windows + 1).astype(int)
    errors = np.ma.masked_invalid(abs(symbols - decisions) ** 2 / np.mean(abs(points) ** 2))
    power = np.ma.stack([piece.mean() for piece in np.split(errors, edges[1:-1])])
    times = (edges[:-1] + edges[1:]) / 2
    axes["B"].plot(times, 10 * np.ma.log10(power))
    axes["B"].set_title("Error against the decisions (dB)", loc="left")
    axes["C"].plot(times, np.diff(phase[edges]) / np.diff(edges) / (2 * np.pi))
    axes["C"].set_title("Carrier offset (cycles a symbol)", loc="left")
    axes["C"].set_xlabel("symbol")
    axes["C"].ticklabel_format(axis="y", style="plain", useOffset=False)
    for name in "BC":
        axes[name].grid(alpha=0.3)
    return figure
