"""A room filter run to and fro over a recording, so that its start is as clean as its end."""

import copy

import numpy as np
import scipy.fft

from tapwise.core.signals import Array
from tapwise.linear.echo.arrivals import through
from tapwise.linear.echo.layout import Layout
from tapwise.linear.frequency.partitions import (
    IMAG,
    POWER,
    REAL,
    TREND_REAL,
    VARIANCE,
    Partitions,
)
from tapwise.tasks.lags import power
from tapwise.tasks.room.spectra import TINY

# The filter's wander, pursuit, floor and idle level: see ``kalman_block``.
_TRACKING = (3e-5, 4.8, 0.3, 0.0)
_ARRIVAL_DOUBT = 0.1  # of a new filter's doubt about its first partition


class Passes:
    """One filter, and the emphasized signals that it is run over.

    `x`, ``(channels, n)``, starts ``layout.taps`` samples before `target`, and both are a whole
    number of blocks long.
    """

    def __init__(self, layout: Layout, x: Array, target: Array) -> None:
        self.layout, self.x, self.target = layout, x, target
        self.filter: Partitions = layout.empty_filter(len(x))
        known = ~np.isnan(target)
        played = np.sum(x[:, layout.taps :] ** 2 @ known.astype(np.float32))
        self.filter.assume_gain(float(np.sum(target[known] ** 2) / (played + TINY)))
        self._spectra = self._transformed(x)

    def with_reference(self, x: Array) -> "Passes":
        """A copy that carries on with another reference."""
        other = copy.copy(self)
        other.x, other.filter, other._spectra = x, copy.deepcopy(self.filter), self._transformed(x)
        return other

    def run(self, direction: int) -> Array:
        """Learn the blocks forwards (1) or backwards (−1), and return the echo."""
        layout, held = self.layout, self.filter
        held.weights[:, :, TREND_REAL:] = 0
        targets = self.target.reshape(-1, layout.block)
        echo = np.empty_like(targets)
        for index in range(len(targets))[::direction]:
            newest = index + layout.partitions - 1
            held.learn(self._spectra, newest, targets[index], echo[index], layout.taps, _TRACKING)
        return echo.ravel()

    def to_and_fro(self) -> list[Array]:
        """The echoes of a pass backwards and a pass forwards."""
        return [self.run(direction) for direction in (-1, 1)]

    def lengthened(self, layout: Layout, x: Array) -> "Passes":
        """A filter with more partitions, whose first ones are this one's."""
        longer, weights = Passes(layout, x, self.target), self.filter.weights
        longer.filter.weights[: len(weights)] = weights
        ending = weights[-2:, :, REAL] ** 2 + weights[-2:, :, IMAG] ** 2
        longer.filter.weights[len(weights) :, :, VARIANCE] = ending.mean(axis=0) / 4
        return longer

    def widened(self, layout: Layout, x: Array, earlier: int) -> "Passes":
        """A filter with `earlier` partitions before this one's, and perhaps some after.

        Sound may arrive at any of them, so all are in doubt again.
        """
        wider, weights = Passes(layout, x, self.target), self.filter.weights
        doubt = _ARRIVAL_DOUBT * wider.filter.weights[0, :, VARIANCE]
        wider.filter.weights[:, :, VARIANCE] = 0
        wider.filter.weights[earlier : earlier + len(weights)] = weights
        wider.filter.weights[:, :, VARIANCE] += doubt
        return wider

    def through(self, response: Array) -> Array:
        """The echo of a fixed `response`, ``(taps, channels)``."""
        return through(self.x, response)

    def misfit(self, echo: Array) -> float:
        """The mean log energy of the error in a block, which a near talker sways little."""
        errors = np.nan_to_num(self.target - echo).reshape(-1, self.layout.block)
        energies = np.einsum("bi,bi->b", errors, errors)
        return float(np.mean(np.log(energies + 0.1 * energies.mean() + TINY)))

    def _transformed(self, x: Array) -> Array:
        block = self.layout.block
        windows = np.lib.stride_tricks.sliding_window_view(x, 2 * block, axis=1)[:, ::block]
        spectra = scipy.fft.rfft(windows.swapaxes(0, 1))
        rows = self.filter.empty_spectra(len(spectra))
        rows[:, :, REAL], rows[:, :, IMAG] = spectra.real, spectra.imag
        rows[:, :, POWER] = power(spectra)
        return rows
