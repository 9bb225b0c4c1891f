"""Shifting a signal down by the harmonics of a moving carrier, and building it up again."""

import math
from dataclasses import dataclass

import numpy as np

from tapwise.core.compiling import compiled, part
from tapwise.core.signals import Array

# Averaging under the window, then joining knots by lines, adds this much of a second difference.
_DROOP = 0.149


@dataclass
class Carrier:
    """A phase that is given at knots, every `hop` samples from sample 0, and curves between.

    Amplitudes are arrays of shape ``(harmonics, knots)``, and stand for the signal ::

        Σ_k Re(amplitudes[k] · exp(i · orders[k] · phase))
    """

    phase: Array
    hop: int

    @classmethod
    def steady(cls, frequency: float, samples: int, hop: int) -> "Carrier":
        """A carrier of `frequency` cycles a sample, whose knots enclose `samples`."""
        return cls(2 * np.pi * frequency * hop * np.arange(-(-samples // hop) + 1), hop)

    @property
    def frequency(self) -> Array:
        """Cycles a sample at each knot."""
        return np.gradient(self.phase, edge_order=2 if len(self.phase) > 2 else 1) / (
            2 * np.pi * self.hop
        )

    def demodulate(self, signal: Array, orders: Array) -> Array:
        """The amplitudes of the rising `orders` under a Hann window around each knot."""
        if np.iscomplexobj(signal):
            real, imag = (
                self.demodulate(side.copy(), orders) for side in (signal.real, signal.imag)
            )
            return (real + 1j * imag) / 2
        amplitudes = np.zeros((len(orders), len(self.phase)), complex)
        if len(orders):
            _demodulate(signal, self.phase, self.hop, orders, amplitudes)
        return amplitudes

    def add(self, amplitudes: Array, orders: Array, signal: Array) -> None:
        """Add to `signal` the harmonics that `demodulate` would find these amplitudes in."""
        if np.iscomplexobj(signal):
            for unit in (1, 1j):
                side = np.zeros(len(signal))
                self.add(amplitudes / unit, orders, side)
                signal += unit * side
            return
        sharpened = amplitudes.copy()
        sharpened[:, 1:-1] -= _DROOP * np.diff(amplitudes, 2)
        _modulate(sharpened, self.phase, self.hop, orders, signal)

    def usable(self, samples: int, gaps: Array) -> Array:
        """Which knots have a window inside the signal, with no more `gaps` than is usual."""
        knots = len(self.phase)
        inside = np.zeros(knots, bool)
        inside[1 : samples // self.hop] = True
        if not len(gaps):
            return inside
        missing = np.bincount(gaps // self.hop, minlength=knots) / self.hop
        missing[1:] = (missing[1:] + missing[:-1]) / 2
        partly = missing[missing < 0.75]
        return inside & (missing <= 0.1 + 1.5 * (np.median(partly) if len(partly) else 0))


def prepared(column: Array, least_rest: int) -> tuple[Array, Array, Array]:
    """A centred copy of a channel with its gaps bridged, those gaps, and the rests among them.

    A rest is a run of `least_rest` equal samples or more. It is digital silence, a dropout or
    clipping, and holds no line.
    """
    row, repeats = column.copy(), np.flatnonzero(column[1:] == column[:-1])
    runs = np.flatnonzero(np.diff(repeats, prepend=-2) > 1)
    lengths = np.diff(runs, append=len(repeats))
    long = lengths + 1 >= least_rest
    rests = np.r_[repeats[runs[long]], repeats[np.repeat(long, lengths)] + 1]
    row[rests] = np.nan
    gaps = np.flatnonzero(np.isnan(row))
    bridge(row, gaps)
    row -= row.mean(dtype=np.result_type(row, float))
    return row, gaps, rests


def bridge(signal: Array, gaps: Array) -> None:
    """Draw a line across each run of `gaps`, so that its edges spread no power."""
    if len(gaps) == len(signal):
        signal[:] = 0
    elif len(gaps):
        breaks = np.diff(gaps) > 1
        banks = np.union1d(gaps[np.r_[True, breaks]] - 1, gaps[np.r_[breaks, True]] + 1)
        banks = banks[(banks >= 0) & (banks < len(signal))]
        signal[gaps] = np.interp(gaps, banks, signal[banks])


@compiled
def _demodulate(signal: Array, phase: Array, hop: int, orders: Array, amplitudes: Array) -> None:
    rise = np.empty(hop)
    for n in range(hop):
        rise[n] = math.sin(math.pi / 2 * n / hop) ** 2
    cos1, sin1, cos, sin = np.empty(hop), np.empty(hop), np.empty(hop), np.empty(hop)
    for knot in range(len(phase) - 1):
        x = signal[knot * hop : (knot + 1) * hop]
        _fundamental(phase, knot, cos1, sin1, cos, sin)
        order = 1
        for row in range(len(orders)):
            for _ in range(orders[row] - order):
                _next_harmonic(cos1, sin1, cos, sin)
            order = orders[row]
            real = imag = late_real = late_imag = 0.0
            for n in range(len(x)):
                real += x[n] * cos[n]
                imag -= x[n] * sin[n]
                late_real += x[n] * cos[n] * rise[n]
                late_imag -= x[n] * sin[n] * rise[n]
            amplitudes[row, knot] += 2 / hop * complex(real - late_real, imag - late_imag)
            amplitudes[row, knot + 1] += 2 / hop * complex(late_real, late_imag)


@compiled
def _modulate(amplitudes: Array, phase: Array, hop: int, orders: Array, signal: Array) -> None:
    ramp = np.empty(hop)
    for n in range(hop):
        ramp[n] = n / hop
    cos1, sin1, cos, sin = np.empty(hop), np.empty(hop), np.empty(hop), np.empty(hop)
    for knot in range(len(phase) - 1):
        x = signal[knot * hop : (knot + 1) * hop]
        _fundamental(phase, knot, cos1, sin1, cos, sin)
        order = 1
        for row in range(len(orders)):
            for _ in range(orders[row] - order):
                _next_harmonic(cos1, sin1, cos, sin)
            order = orders[row]
            first = amplitudes[row, knot]
            change = amplitudes[row, knot + 1] - first
            for n in range(len(x)):
                real, imag = first.real + change.real * ramp[n], first.imag + change.imag * ramp[n]
                x[n] += real * cos[n] - imag * sin[n]


@part
def _fundamental(phase: Array, knot: int, cos1: Array, sin1: Array, cos: Array, sin: Array) -> None:
    """The carrier up to the next knot: a parabola in phase, made by two running rotations."""
    hop, bend = len(cos), 0.0
    if len(phase) > 2:
        for centre in (max(knot, 1), min(knot + 1, len(phase) - 2)):
            bend += (phase[centre + 1] - phase[centre] - (phase[centre] - phase[centre - 1])) / 2
    bend /= hop * hop
    advance = (phase[knot + 1] - phase[knot]) / hop - bend * (hop - 1) / 2
    now = complex(math.cos(phase[knot]), math.sin(phase[knot]))
    turn = complex(math.cos(advance), math.sin(advance))
    glide = complex(math.cos(bend), math.sin(bend))
    for n in range(hop):
        cos1[n] = cos[n] = now.real
        sin1[n] = sin[n] = now.imag
        now *= turn
        turn *= glide


@part
def _next_harmonic(cos1: Array, sin1: Array, cos: Array, sin: Array) -> None:
    for n in range(len(cos)):
        cos[n], sin[n] = cos[n] * cos1[n] - sin[n] * sin1[n], sin[n] * cos1[n] + cos[n] * sin1[n]
