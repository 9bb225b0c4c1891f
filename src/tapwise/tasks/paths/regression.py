"""Recordings made ready for fitting: centred, in units of their own size, with gaps marked."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.lags import convolve, filtered, lagged, power, reached

# Quantiles are taken over at most about this many samples.
_SAMPLED = 20_000
# A reference sample this many times the size that 99% stay under may be a glitch.
GLITCH = 8.0
# A mean within this many standard errors of zero, and this share of the deviation, is no offset.
_CHANCE_ERRORS, _CHANCE_SHARE = 4.0, 0.15
# Below this share of samples with a whole past, those with filled-in gaps are used too.
_ENOUGH_WHOLE = 0.01
# A spike has this many times the power that 95% of the samples stay under.
_SPIKE = 4.0

NO_WHITENER = np.ones(1)


@dataclass(eq=False)
class Reference:
    """``rows[c] = (x[:, c] − level[c]) / scale[c]``, in 64 bits, with gaps filled in."""

    rows: Array
    level: Array
    scale: Array
    gaps: Array
    """Where each channel was NaN."""
    absent: Array
    """Where any channel has a gap, or the reference has ended."""
    glitches: Array

    @classmethod
    def of(cls, x: Array, size: int, like: "Reference | None" = None) -> Self:
        """Prepare ``(m, channels)`` samples, and rest up to `size`. `like` lends its units."""
        rows = np.zeros((x.shape[1], size), np.result_type(x, np.float64))
        gaps = np.zeros(rows.shape, bool)
        gaps[:, : len(x)] = np.isnan(x.T)
        level, scale = np.zeros(len(rows), rows.dtype), np.ones(len(rows))
        for channel, row in enumerate(rows[:, : len(x)]):
            row[:] = x[:, channel]
            missing = gaps[channel, : len(x)]
            if missing.all():
                row[:] = gaps[channel] = 0  # a dead channel is left out, and spoils nothing
                continue
            known = row[~missing] if missing.any() else row
            level[channel], scale[channel] = (
                (like.level[channel], like.scale[channel]) if like else units_of(known)
            )
            if missing.any():
                row[missing] = np.interp(missing.nonzero()[0], (~missing).nonzero()[0], known)
            row -= level[channel]
            row /= scale[channel]
        absent = np.logical_or.reduce(gaps)
        absent[len(x) :] = True
        return cls(rows, level, scale, gaps, absent, abs(rows).max(axis=0) > GLITCH)


@dataclass(eq=False)
class Regression:
    """One target to explain by the lags of some rows. Its units are ``(d − level) / scale``."""

    reference: Reference
    rows: Array
    """The reference's rows, each delayed by its shift, or features made from them."""
    shifts: Array
    target: Array
    known: Array
    level: complex
    scale: float
    records: tuple[int, ...]
    """Where each record starts, and where the last one ends."""
    whitener: Array = field(default_factory=lambda: NO_WHITENER)
    """The filter that the rows and the target have both been through."""
    is_experiment: bool = False
    """Whether the input is known to drive the target, so that one step or pulse is evidence."""
    is_causal: bool = False
    """Whether looking ahead is forbidden."""

    @classmethod
    def of(cls, reference: Reference, d: Array, records: tuple[int, ...] = ()) -> Self:
        """Prepare a primary as long as the reference's rows."""
        known = ~np.isnan(d)
        target = d.astype(np.result_type(d, reference.rows))
        level, scale = median(target[known]) if known.any() else 0.0, 1.0
        target -= level
        target[~known] = 0
        if target.any():
            scale = _typical_peak(target)
        shifts = np.zeros(len(reference.rows), int)
        records = records or (0, len(d))
        return cls(reference, reference.rows, shifts, target / scale, known, level, scale, records)

    def shifted(self, shifts: Array) -> Self:
        """The same problem with each channel delayed, so that one range of lags suits them all."""
        if not shifts.any():
            return self
        rows = [
            lagged(row, range(shift, shift + 1), 0, len(row))
            for row, shift in zip(self.rows, shifts, strict=True)
        ]
        return replace(self, rows=np.array(rows), shifts=shifts)

    def whitened(self, whitener: Array) -> Self:
        """Both sides through one filter, which leaves the path between them as it was."""
        if len(whitener) == 1:
            return self
        size, lags = len(self.target), range(len(whitener))
        return replace(
            self,
            rows=np.array([filtered(row, whitener) for row in self.rows]),
            target=filtered(self.target, whitener),
            known=~reached(lagged(~self.known, lags, 0, size, fill=True), len(lags)),
            whitener=whitener,
        )

    def usable(self, lags: range) -> Array:
        """The samples to learn from: those with a target and a whole past, if there are enough."""
        first, last = lags[0] + self.shifts.min(), lags[-1] + self.shifts.max()
        last += len(self.whitener) - 1
        inside = np.zeros(len(self.target), bool)
        for start, stop in pairwise(self.records):
            inside[start + max(last, 0) : max(start, stop + min(first, 0))] = True
        inside &= self.known
        whole = inside & ~self.touched(self.reference.absent, lags)
        present = inside & ~lagged(self.reference.absent, range(first, first + 1), 0, len(inside))
        enough = max(_ENOUGH_WHOLE * present.sum(), 4 * len(lags) * len(self.rows))
        return whole if whole.sum() >= enough else present

    def touched(self, marks: Array, lags: range) -> Array:
        """The samples whose past holds a marked sample of the reference."""
        touched = np.zeros(len(self.target), bool)
        for shift in set(self.shifts.tolist()):
            moved = range(lags.start + shift, lags.stop + shift + len(self.whitener) - 1)
            touched |= reached(lagged(marks, moved, 0, len(touched)), len(moved))
        return touched

    def output(
        self, lags: range, coefficients: Array, start: int = 0, stop: int | None = None
    ) -> Array:
        """The output of ``(constant, weights, −1)``, without the constant."""
        past = lagged(self.rows, lags, start, len(self.target) if stop is None else stop)
        return convolve(past, coefficients[1:-1].reshape(len(lags), -1))

    def error(
        self, lags: range, coefficients: Array, start: int = 0, stop: int | None = None
    ) -> Array:
        """What ``(constant, weights, −1)`` leaves of the target."""
        output = self.output(lags, coefficients, start, stop)
        return self.target[start:stop] - coefficients[0] - output


def thinned(values: Array) -> Array:
    """A sample of `values` for quantiles, in runs so that no period can hide between picks."""
    run = 50
    stride = len(values) // _SAMPLED
    if stride < 2:
        return values
    return values[: len(values) // run * run].reshape(-1, run)[::stride].ravel()


def quantile(values: Array, share: float) -> float:
    """The value that `share` of them lie under; many times quicker than NumPy's on few values."""
    sample = thinned(values)
    rank = int(share * len(sample))
    return float(np.partition(sample, rank)[rank])


def median(values: Array) -> complex:
    """The median, of the real and imaginary parts separately."""
    real = quantile(values.real, 0.5)
    return real + 1j * quantile(values.imag, 0.5) if np.iscomplexobj(values) else real


def clipped(values: Array, limit: float) -> Array:
    """`values` with their magnitudes held to `limit`."""
    if np.iscomplexobj(values):
        return values * (limit / np.maximum(abs(values), limit))
    return values.clip(-limit, limit)


def is_pulsed(values: Array) -> bool:
    """Whether most of the energy lies in spikes that stand far above nineteen samples in twenty."""
    squares = power(values)
    return bool(squares[squares > _SPIKE * quantile(squares, 0.95)].sum() > squares.sum() / 2)


def _typical_peak(values: Array) -> float:
    sizes = abs(values)
    return quantile(sizes[sizes > 0], 0.99)


def mean_and_peak(values: Array) -> tuple[complex, float]:
    """The mean, with glitches held in, and the deviation that 99% of the values stay under."""
    centre = median(values)
    deviations = values - centre
    if not deviations.any():
        return centre, 0.0
    peak = _typical_peak(deviations)
    return centre + clipped(deviations, GLITCH * peak).mean(), peak


def units_of(values: Array) -> tuple[complex, float]:
    """The level and size of a signal. A mean that chance explains counts as no offset."""
    level, peak = mean_and_peak(values)
    if not peak:
        return level, 1.0
    tame = clipped((values - level) / peak, GLITCH)
    parts = min(16, len(tame))
    means = tame[: len(tame) // parts * parts].reshape(parts, -1).mean(axis=1)
    chance = min(_CHANCE_ERRORS * means.std() / np.sqrt(parts), _CHANCE_SHARE * tame.std())
    return (0.0 if abs(level) < chance * peak else level), peak
