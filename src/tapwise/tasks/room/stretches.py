"""The coarse delay: cutting a recording into stretches in which it does not jump far."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.fft
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from tapwise.core.signals import Array
from tapwise.tasks.room.spectra import TINY, analysed, synthesized
from tapwise.tasks.room.viterbi import best_route

_RATE = 4000  # the search keeps the band where speech is strong and drift blurs little
_WHITENING_HOP = 128
_WINDOW, _HOP = 4000, 2000
_CELL = 8  # lags that count as one
# Correlations are in standard deviations, and a window's score is the square of its highest.
_CHANCE, _MOST_SCORE = 8.0, 100.0
_CREEP_COST, _JUMP_COST, _LEAST_SCORE = 12.0, 60.0, 60.0
_SMALL_JUMP = 5  # cells: left to the fine alignment
_SURE = 25.0
_MOST_DRIFT = 2e-3


@dataclass(frozen=True)
class Stretch:
    """Samples of the primary whose delay lies near a line."""

    start: int
    stop: int
    delay: float
    """At sample 0 of the primary."""
    drift: float


def find_stretches(d: Array, x: Array, margin: int, rate: float) -> list[Stretch]:
    """Stretches that cover `d`, or none if `x`, ``(channels, n)``, is nowhere to be heard in it.

    `x` reaches `margin` samples beyond `d` at each end, and so does the search.
    """
    ratio = rate / _RATE
    reach = int(margin / ratio) // _CELL * _CELL
    skipped = margin - reach * ratio
    strengths = _strengths(_whitened(d, rate), [_whitened(row, rate) for row in x], reach)
    cells = strengths[:, ::_CELL].copy()
    for place in range(1, _CELL):
        np.maximum(cells, strengths[:, place::_CELL], out=cells)
    scores = np.minimum(cells, _MOST_SCORE + np.sqrt(cells)) - _CHANCE
    route = best_route(scores, _CREEP_COST, _JUMP_COST)
    windows = np.arange(len(route))
    places = route * _CELL + strengths.reshape(len(route), -1, _CELL)[windows, route].argmax(axis=1)
    delays, times = (reach - places) * ratio + skipped, windows * _HOP * ratio

    cuts = [0, *(np.flatnonzero(abs(np.diff(route)) > _SMALL_JUMP) + 1), len(route)]
    runs = [slice(*ends) for ends in pairwise(cuts)]
    runs = [run for run in runs if scores[windows, route][run].sum() > _LEAST_SCORE]
    sure = cells[windows, route] > _SURE
    edges = [
        round(
            (_last(times, sure, early) + _last(times[::-1], sure[::-1], _mirror(late, route))) / 2
        )
        for early, late in pairwise(runs)
    ]
    weights = np.maximum(scores[windows, route], 1e-3)
    return [
        Stretch(start, stop, *_line(times[run], delays[run], weights[run], ratio))
        for run, (start, stop) in zip(runs, pairwise([0, *edges, len(d)]), strict=False)
    ]


def _whitened(signal: Array, rate: float) -> Array:
    """The low band, with every time and frequency about equally strong."""
    low = soxr.resample(np.nan_to_num(signal), rate, _RATE, "LQ")
    spectra = analysed(low, _WHITENING_HOP)
    sizes = np.abs(spectra)
    return synthesized(spectra / (sizes + 1e-3 * sizes.mean() + TINY), len(low))


def _strengths(d: Array, channels: list[Array], reach: int) -> Array:
    """Squared correlations over their usual size, ``(windows, 2 reach)``, latest delay first."""
    count, span = len(d) // _HOP + 1, _WINDOW + 2 * reach
    size = scipy.fft.next_fast_len(span, real=True)

    def spectra(signal: Array, length: int) -> Array:
        padded = np.pad(signal, (_WINDOW // 2, _WINDOW + _HOP))
        return scipy.fft.rfft(sliding_window_view(padded, length)[::_HOP][:count], size)

    heard = spectra(d, _WINDOW).conj()
    strengths = np.zeros((count, 2 * reach), np.float32)
    for x in channels:
        squares = scipy.fft.irfft(spectra(x, span) * heard, size)[:, : 2 * reach] ** 2
        # Where the reference is partly silent, chance is judged by the lags at which it is not.
        parts = np.array_split(squares, max(1, 2 * reach // _WINDOW), axis=1)
        usual = np.max([part.mean(axis=1, keepdims=True) for part in parts], axis=0)
        np.maximum(strengths, squares / (usual + TINY), out=strengths)
    return strengths


def _mirror(run: slice, route: Array) -> slice:
    return slice(len(route) - run.stop, len(route) - run.start)


def _last(times: Array, sure: Array, run: slice) -> float:
    """The time of the run's last sure window."""
    return float(times[run][sure[run]][-1] if sure[run].any() else times[run][-1])


def _line(times: Array, delays: Array, weights: Array, step: float) -> tuple[float, float]:
    """The delay at time 0 and the drift of the line that passes through the most weight."""
    drifts = np.linspace(0, _MOST_DRIFT, 401)[:, np.newaxis] * [1, -1]
    starts = delays - drifts.reshape(-1, 1) * times
    apart = abs(starts[:, :, np.newaxis] - starts[:, np.newaxis, :]) / (2 * step)
    support = np.maximum(1 - apart**2, 0) @ weights
    # The slowest drift that does nearly as well as any.
    row = int(np.argmax(support.max(axis=1) >= 0.97 * support.max()))
    return float(starts[row, support[row].argmax()]), float(drifts.flat[row])
