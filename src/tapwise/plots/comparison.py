"""Learning curves."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from tapwise.core.signals import Array

_POINTS = 500


def learning_curves(curves: Mapping[str, Array]) -> Figure:
    """One line for each curve in dB. Long curves are averaged down, as powers."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        starts = np.arange(0, len(curve), max(1, len(curve) // _POINTS))
        known = ~np.isnan(curve)
        sums = np.add.reduceat(np.where(known, 10 ** (curve / 10), 0), starts)
        with np.errstate(divide="ignore", invalid="ignore"):
            means = 10 * np.log10(sums / np.add.reduceat(known, starts))
        axes.plot(starts, means, linewidth=1, label=name.replace("$", r"\$"))
    axes.set(xlabel="sample", ylabel="mean squared error, dB")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
