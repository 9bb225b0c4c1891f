"""Nonlinear systems with feedback, to identify."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def narendra(u: NDArray[Any]) -> NDArray[Any]:
    """``y[n] = y[n−1] y[n−2] (y[n−1] + 2.5) / (1 + y[n−1]² + y[n−2]²) + u[n−1]``, from rest."""
    y = np.zeros(len(u))
    for n in range(2, len(u)):
        last, before = y[n - 1], y[n - 2]
        y[n] = last * before * (last + 2.5) / (1 + last**2 + before**2) + u[n - 1]
    return y


def two_tanks(flow: NDArray[Any]) -> NDArray[Any]:
    """The level of a tank that is fed through another. Both overflow at 10.

    Each drains as the square root of its level, so a steady `flow` gives the level ``flow²``.
    """
    upper = lower = 4.0
    levels = np.empty(len(flow))
    for n, inflow in enumerate(flow):
        levels[n] = lower
        passed = np.sqrt(upper)
        upper = min(max(upper + 0.15 * (inflow - passed), 0.0), 10.0)
        lower = min(max(lower + 0.2 * (passed - np.sqrt(lower)), 0.0), 10.0)
    return levels
