"""Finding the training symbols in a received signal, at any delay and carrier offset."""

from typing import NamedTuple

import numpy as np
import scipy.fft

from tapwise.core.signals import Array
from tapwise.tasks.equalizer.link import Link

MOST_DELAY = 2**17
"""In symbols."""

_MOST_KNOWN, _MOST_SPAN = 256, 2048
_EARLIEST = 32  # symbols by which a recording may start late
_BLOCK = 128
_NEAR = 2048  # the delays, in samples, that are worth a search which cannot be conclusive
_SURE = 7.0  # nats beyond what chance would reach


class Found(NamedTuple):
    symbols: range
    """The stretch of training that was sought."""
    delay: int
    frequency: float
    """Radians a symbol."""
    sure: bool


def find_training(link: Link) -> Found:
    """Seek the start of the training, and if the recording lacks that, its middle or end."""
    places = np.flatnonzero(~np.isnan(link.known))
    found = _seek(link, places[:_MOST_KNOWN], -_EARLIEST)
    last = len(places) - _MOST_KNOWN
    for skipped in (last // 2, last) if last >= _MOST_KNOWN // 2 else ():
        if not found.sure:
            later = _seek(link, places[skipped:][:_MOST_KNOWN], -min(places[skipped], MOST_DELAY))
            found = later if later.sure else found
    return found


def _seek(link: Link, places: Array, earliest: int) -> Found:
    """The peak of the cross-ambiguity function, searched onwards until one is beyond chance."""
    places = places[places < places[0] + _MOST_SPAN]
    symbols = range(places[0], places[-1] + 1)
    pattern = np.nan_to_num(link.known[symbols.start : symbols.stop]).conj().astype(np.complex64)
    size = scipy.fft.next_fast_len(2 * len(pattern))
    frequencies = 2 * np.pi * scipy.fft.fftfreq(size)
    # Small offsets and delays are likelier, which also settles the ties of periodic pilots.
    oddness = np.log1p(abs(frequencies) / 0.05).astype(np.float32)
    last = min(len(link.samples) - symbols.start * link.spacing, MOST_DELAY * link.spacing)
    if len(places) < 64:
        last = min(last, _NEAR)

    best, delay, frequency = -np.inf, 0, 0.0
    for first in range(earliest * link.spacing, last, _BLOCK):
        if best > _SURE + np.log(size) and first > delay + _BLOCK // 2:
            break
        rows = link.regressors(first, _BLOCK, symbols).T.astype(np.complex64) * pattern
        energy = np.einsum("ij,ij->i", rows.real, rows.real) + np.einsum(
            "ij,ij->i", rows.imag, rows.imag
        )
        spectra = scipy.fft.fft(rows, size)
        scores = (spectra.real**2 + spectra.imag**2) / (energy[:, np.newaxis] + 1e-20) - oddness
        peaks = scores.max(axis=1) - 2 * np.log1p(
            abs(first + np.arange(_BLOCK)) / (16 * link.spacing)
        )
        if peaks.max() > best:
            row = int(np.argmax(peaks))
            best, delay, frequency = peaks[row], first + row, frequencies[np.argmax(scores[row])]
    frequency = _sharpened(link, symbols, pattern, delay, frequency, 2 * np.pi / size)
    return Found(symbols, delay, frequency, bool(best > _SURE + np.log(size)))


def _sharpened(
    link: Link, symbols: range, pattern: Array, delay: int, frequency: float, width: float
) -> float:
    """The offset nearby at which a short equalizer explains the most of the training."""
    known = np.flatnonzero(pattern)
    side = min(len(known) // 8, 8 * link.spacing)
    basis, _ = np.linalg.qr(link.regressors(delay - side, 2 * side + 1, symbols)[known])
    for scale in (width, width / 8):
        trials = frequency + scale * np.linspace(-1, 1, 17)
        turned = pattern[known] * np.exp(-1j * np.outer(trials, known))
        frequency = trials[np.argmax(np.linalg.norm(turned @ basis, axis=1))]
    return float(frequency)
