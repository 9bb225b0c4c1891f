"""The equalizer's loop: filter, turn back the carrier, decide, and adapt. ::

    z[n] = (forward · u[n] + bias) · exp(−iθ[n]) + feedback · (d[n−1], d[n−2], …)

``d[n]`` is the training symbol if there is one, and else the point nearest to ``z[n]``. A
second-order phase-locked loop drives θ, and normalized LMS the weights.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tapwise.core.compiling import compiled, part
from tapwise.core.signals import Array
from tapwise.tasks.equalizer.constellations import Constellation

_BATCH = 16  # symbols between updates of the weights
_MOST_PHASE_ERROR = 1.0
_MOST_GAP_SHARE = 0.01  # of the weights' energy on gaps, before a symbol counts as lost


@dataclass
class Link:
    """A received signal of unit power, beside what is known of the symbols sent."""

    samples: Array
    """Zero in gaps."""
    gaps: Array
    spacing: int
    """Samples a symbol."""
    known: Array
    """The training symbol at each place, or NaN."""
    constellation: Constellation

    def window(self, first: int, taps: int, symbols: range, of: Array | None = None) -> Array:
        """What regressors read, if that of symbol 0 starts at sample `first`."""
        source = self.samples if of is None else of
        start = first + symbols.start * self.spacing
        window = np.zeros(max(len(symbols) - 1, 0) * self.spacing + taps, source.dtype)
        piece = source[max(start, 0) : max(start + len(window), 0)]
        window[max(-start, 0) :][: len(piece)] = piece
        return window

    def regressors(self, first: int, taps: int, symbols: range) -> Array:
        """A row for each symbol, oldest sample first."""
        return sliding_window_view(self.window(first, taps, symbols), taps)[:: self.spacing]

    def whole(self, first: int, taps: int, symbols: range) -> Array:
        """Which symbols have a regressor that lies inside the recording."""
        starts = first + self.spacing * np.arange(symbols.start, symbols.stop)
        return (starts >= 0) & (starts + taps <= len(self.samples))


@dataclass
class Equalizer:
    """Weights, the carrier at the first symbol to be run, and how fast each adapts."""

    forward: Array
    """Oldest sample first."""
    first: int
    """The sample that ``forward[0]`` takes for symbol 0."""
    feedback: Array
    bias: complex = 0j
    phase: float = 0.0
    frequency: float = 0.0
    """Radians a symbol."""
    phase_gain: float = 0.02
    frequency_gain: float = 1e-4
    step: float = 0.0
    shrinkage: float = 1.0
    """The gain that least squares leaves on the symbol, and that decisions must undo."""


class Pass(NamedTuple):
    """What a run of the loop gave for each symbol."""

    soft: Array
    """NaN where the symbol is lost."""
    targets: Array
    phases: Array
    misfit: float
    """The mean square of ``soft − targets``."""


def run(link: Link, equalizer: Equalizer, symbols: range) -> Pass:
    """Equalize some symbols. `equalizer` is left as it was."""
    e, count = equalizer, len(symbols)
    window = link.window(e.first, len(e.forward), symbols)
    soft, phases = np.empty(count, complex), np.empty(count)
    lead = len(e.feedback)
    targets = np.zeros(lead + count, complex)
    past = link.known[max(symbols.start - lead, 0) : symbols.start]
    targets[lead - len(past) : lead] = np.nan_to_num(past)
    misfit = _run(
        np.array([window.real, window.imag]),
        link.spacing,
        np.array([e.forward.real, e.forward.imag]) / e.shrinkage,
        e.feedback[::-1] / e.shrinkage,
        complex(e.bias / e.shrinkage),
        (e.phase, e.frequency, e.phase_gain, e.frequency_gain, e.step, e.shrinkage),
        link.known[symbols.start : symbols.stop],
        lost(link, e, symbols),
        link.constellation.points,
        link.constellation.grid,
        soft,
        targets,
        phases,
    )
    return Pass(soft, targets[lead:], phases, misfit)


def lost(link: Link, equalizer: Equalizer, symbols: range) -> Array:
    """Which symbols depend on a gap, or mostly on samples outside the recording."""
    energy = abs(equalizer.forward) ** 2
    energy /= energy.sum() or 1.0
    middle = equalizer.first + int(np.searchsorted(np.cumsum(energy), 0.5))
    missing = ~link.whole(middle, 1, symbols)
    if len(link.gaps):
        gaps = link.window(equalizer.first, len(energy), symbols, of=link.gaps)
        missing |= np.correlate(gaps, energy)[:: link.spacing] > _MOST_GAP_SHARE
    return missing


@compiled
def _run(
    window: Array,
    spacing: int,
    forward: Array,
    feedback: Array,
    bias: complex,
    settings: tuple[float, ...],
    known: Array,
    missing: Array,
    points: Array,
    grid: Array,
    soft: Array,
    targets: Array,
    phases: Array,
) -> float:
    """The weights move once a batch, which takes their sums out of the chain of decisions."""
    phase, frequency, phase_gain, frequency_gain, step, shrinkage = settings
    taps, lead = forward.shape[1], len(feedback)
    filtered, pulls = np.empty(_BATCH, np.complex128), np.empty(_BATCH, np.complex128)
    misfit, counted = 0.0, 0
    for start in range(0, len(soft), _BATCH):
        size = min(_BATCH, len(soft) - start)
        energy = float(taps + lead)
        for i in range(size):
            filtered[i] = _forward_sum(forward, window, (start + i) * spacing) + bias
        back = complex(math.cos(phase), -math.sin(phase))
        turn = complex(math.cos(frequency), -math.sin(frequency))
        nudge = 0.0  # what the phase has gained on `back` within the batch
        batch_frequency = frequency
        for i in range(size):
            n = start + i
            square = nudge * nudge
            unturn = back * complex(1 - square * (0.5 - square / 24), nudge * (square / 6 - 1))
            z, past = filtered[i] * unturn, targets[n:]
            for k in range(lead):
                z += feedback[k] * past[k]
            target = known[n] if known[n] == known[n] else _nearest(z, points, grid)
            phases[n], error = phase + nudge, target - z
            if missing[n]:
                soft[n], pulls[i], error = np.nan, 0, 0j
                past[lead] = known[n] if known[n] == known[n] else 0
            else:
                soft[n], past[lead] = z, target
                pulls[i] = (target - shrinkage * z) * unturn.conjugate()
                misfit += error.real**2 + error.imag**2
                counted += 1
            miss = -(error * target.conjugate()).imag
            miss = min(max(miss, -_MOST_PHASE_ERROR), _MOST_PHASE_ERROR)
            frequency += frequency_gain * miss
            nudge += phase_gain * miss + (frequency - batch_frequency)
            phase += batch_frequency
            back *= turn
        phase += nudge
        if step:
            first = start * spacing
            level = 0.0
            for m in range(first, first + (size - 1) * spacing + taps):
                level += window[0, m] ** 2 + window[1, m] ** 2
            # A burst far above the usual unit power must not throw the weights about.
            gain = step / (shrinkage * energy * max(1.0, level / (size * spacing + taps)))
            for i in range(size):
                _move(forward, window, (start + i) * spacing, gain * pulls[i])
                if lead and not missing[start + i]:
                    pull = gain * (targets[start + i + lead] - shrinkage * soft[start + i])
                    for k in range(lead):
                        feedback[k] += pull * targets[start + i + k].conjugate()
    return misfit / counted if counted and misfit < np.inf else np.inf


@part
def _forward_sum(forward: Array, window: Array, first: int) -> complex:
    real = imag = 0.0
    start = np.uintp(first)
    for k in range(np.uintp(forward.shape[1])):
        real += forward[0, k] * window[0, start + k] - forward[1, k] * window[1, start + k]
        imag += forward[0, k] * window[1, start + k] + forward[1, k] * window[0, start + k]
    return complex(real, imag)


@part
def _move(forward: Array, window: Array, first: int, pull: complex) -> None:
    """``forward += pull · conj(u)``"""
    start = np.uintp(first)
    for k in range(np.uintp(forward.shape[1])):
        forward[0, k] += pull.real * window[0, start + k] + pull.imag * window[1, start + k]
    for k in range(np.uintp(forward.shape[1])):
        forward[1, k] += pull.imag * window[0, start + k] - pull.real * window[1, start + k]


@part
def _nearest(z: complex, points: Array, grid: Array) -> complex:
    if len(grid):
        column = min(max(np.rint((z.real - grid[0]) * (1 / grid[2])), 0.0), grid[3])
        row = min(max(np.rint((z.imag - grid[1]) * (1 / grid[2])), 0.0), grid[4])
        return complex(grid[0] + column * grid[2], grid[1] + row * grid[2])
    return points[_nearest_index(z, points)]


@part
def _nearest_index(z: complex, points: Array) -> int:
    best, least = 0, np.inf
    for k in range(len(points)):
        distance = (z.real - points[k].real) ** 2 + (z.imag - points[k].imag) ** 2
        best, least = (k, distance) if distance < least else (best, least)
    return best


@compiled
def decide(soft: Array, points: Array, grid: Array) -> Array:
    """The index of the nearest point to each finite value. Points are in NumPy's sorted order."""
    indices = np.zeros(len(soft), np.intp)
    for n in range(len(soft)):
        if soft[n] != soft[n]:
            continue
        if len(grid):
            cell = (_nearest(soft[n], points, grid) - complex(grid[0], grid[1])) * (1 / grid[2])
            indices[n] = int(cell.real * (grid[4] + 1) + cell.imag + 0.5)
        else:
            indices[n] = _nearest_index(soft[n], points)
    return indices


@compiled
def hindsight_turns(
    soft: Array, targets: Array, phases: Array, trend: Array, memory: float
) -> Array:
    """The phase that is left in each symbol, judged by its neighbours on both sides.

    `phases` less `trend` is what the loop took out beyond a smooth carrier; it lags and is noisy.
    """
    count, keep = len(soft), 1 - 1 / memory
    sums, weights = np.zeros(count), np.zeros(count)
    for first, stop, direction in ((0, count, 1), (count - 1, -1, -1)):
        total, weight = 0.0, 1e-9
        for n in range(first, stop, direction):
            sums[n] += total
            weights[n] += weight
            if soft[n] == soft[n]:
                power = targets[n].real ** 2 + targets[n].imag ** 2
                miss = (soft[n] * targets[n].conjugate()).imag + power * (phases[n] - trend[n])
                total, weight = keep * total + miss, keep * weight + power
    for n in range(count):
        sums[n] = sums[n] / weights[n] - (phases[n] - trend[n])
    return sums
