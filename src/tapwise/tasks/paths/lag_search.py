"""Where a path lies: the lags at which the whitened reference and target are correlated."""

from functools import cached_property

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.lags import lagged, power
from tapwise.tasks.paths.regression import clipped, is_pulsed, quantile

MAX_DELAY = 2**15
MARGIN = 4

# Correlations of separate frames add in power, so a path that changes does not cancel itself.
_FRAMES = 3
_BANDS = 256
# Whitening lifts no band by more than this, or it would raise leakage into a false peak.
_MOST_LIFT = 1e4
# Where most bands hold only sensor noise, even that lift buries the few that hold the path.
_GENTLE_LIFT = 10.0
# A lag stands out at this many times the median power: one chance in ten million.
_STANDS_OUT = 15.0
# Beside a peak, weaker lags than this share may be only the reference's own correlation...
_FAINT = 0.03
# ...and so may strong ones beyond a break this long.
_BREAK = 16
# A response starts abruptly at a tap this many times larger than all before it...
_ABRUPT = 5.0
# ...unless that tap is below this share of the strongest, like the first of a windowed sinc.
_NEGLIGIBLE = 0.04
# An earlier peak above this share of the strongest is an arrival, and no side lobe.
_SIDE_LOBE = 0.35
# A weight is no noise at this many standard errors.
_REAL = 3.5
_FEW_TAPS, _LONG = 3, 16


class LagSearch:
    """Holds the whitened spectra of a reference, for any number of targets."""

    def __init__(self, rows: Array, is_complex: bool, lift: float = _MOST_LIFT) -> None:
        self._rows, self._lift = rows, lift
        count = rows.shape[1]
        self._hop = -(-count // _FRAMES)
        self.reach = min(self._hop, MAX_DELAY)
        self._size = _quick_size(self._hop + 2 * self.reach)
        self._type = np.complex64 if is_complex else np.float32
        self._forward = np.fft.fft if is_complex else np.fft.rfft
        self._inverse = np.fft.ifft if is_complex else np.fft.irfft
        lags = range(-self.reach, self.reach + 1)
        self._spectra = [self._whitened(clipped(row, 2.0), lags) for row in rows]
        # Clipping keeps outliers from hiding the path, but pulses may be all there is to see.
        self._pulse_spectra = {
            channel: self._whitened(row / abs(row).max(), lags)
            for channel, row in enumerate(rows)
            if is_pulsed(row)
        }

    @cached_property
    def gentle(self) -> "LagSearch":
        """The same search with little whitening, for signals that fill a narrow band."""
        return LagSearch(self._rows, self._type is np.complex64, _GENTLE_LIFT)

    def strengths(self, target: Array) -> Array:
        """A strength for each channel and each lag from ``−reach`` on. Chance stays under 1."""
        sizes = abs(target[target != 0])
        strengths = np.zeros((len(self._spectra), 2 * self.reach + 1), np.float32)
        if not len(sizes):
            return strengths
        for limit, references in (
            (1.5 * quantile(sizes, 0.9), dict(enumerate(self._spectra))),
            (sizes.max(), self._pulse_spectra),
        ):
            if not references:
                continue
            spectra = self._whitened(clipped(target, limit) / limit, range(1)).conj()
            for channel, reference in references.items():
                correlations = self._inverse(reference * spectra, self._size)
                row = power(correlations[:, 2 * self.reach :: -1]).sum(axis=0)
                # Rounding sets the floor where both signals are mostly silent.
                row /= _STANDS_OUT * max(quantile(row, 0.5), 1e-6 * row.max(), 1e-30)
                strengths[channel] = np.maximum(strengths[channel], row)
        return strengths

    def _whitened(self, row: Array, lags: range) -> Array:
        frames = np.zeros((_FRAMES, self._size), self._type)
        for index, frame in enumerate(frames):
            past = lagged(row, lags, index * self._hop, (index + 1) * self._hop)
            frame[: len(past)] = past
        spectra = self._forward(frames)
        width = max(8, spectra.shape[1] // _BANDS)
        starts = np.arange(0, spectra.shape[1], width)
        widths = np.diff(starts, append=spectra.shape[1])
        bands = np.add.reduceat(power(spectra).sum(axis=0), starts) / widths
        bands += bands.mean() / self._lift + np.float32(1e-30)
        spectra *= np.repeat(bands**-0.5, widths).astype(np.float32)
        return spectra


def cluster(strengths: Array, most: int) -> range:
    """The unbroken run of strong places around the strongest, at most `most` long."""
    peak = int(np.argmax(strengths))
    places = (strengths > max(1, _FAINT * strengths[peak])).nonzero()[0]
    runs = np.split(places, (np.diff(places) > _BREAK).nonzero()[0] + 1)
    run = next(run for run in runs if run[-1] >= peak)
    start = max(int(run[0]), peak - most // 2)
    return range(start, min(int(run[-1]) + 1, start + most))


def with_margin(lags: range) -> range:
    """`lags` with room for the faint ends of a response."""
    return range(lags.start - MARGIN - len(lags) // 32, lags.stop + 2 * MARGIN + len(lags) // 4)


def overlap(lags: range, other: range) -> range:
    """The lags that lie in both ranges."""
    return range(max(lags.start, other.start), min(lags.stop, other.stop))


def hull(*parts: range) -> range:
    """The shortest range that holds all the parts."""
    return range(min(part.start for part in parts), max(part.stop for part in parts))


def first_arrival(weights: Array, errors: Array | float = 0.0) -> int:
    """The tap at which a ``(taps, channels)`` response starts; the strongest if it swells to it.

    The standard `errors` of the weights, if known, tell the faint start of a long response from
    the noise before it. Before a single peak, faint taps are rather its ringing.
    """
    sizes = abs(weights).max(axis=1)
    strongest = int(np.argmax(sizes))
    sizes = sizes / (sizes[strongest] or 1)
    is_long = np.count_nonzero(sizes > _SIDE_LOBE / 2) >= _LONG
    is_real = (abs(weights) >= _REAL * errors * is_long).any(axis=1)
    sizes = np.where(is_real, sizes, sizes / 2)[: strongest + 1]
    before = np.maximum.accumulate(np.concatenate([[0], sizes[:-1]]))
    # A faint first tap counts too, if a strong one follows at once.
    faint = (sizes > _NEGLIGIBLE / 10) & np.append(sizes[1:] > _ABRUPT * _NEGLIGIBLE / 2, False)
    abrupt = (sizes > _ABRUPT * before) & (faint | (sizes > _NEGLIGIBLE))
    abrupt[:2] = False  # too little lies before these to tell
    ragged = ((before > _SIDE_LOBE) & (sizes < before / 2)).any()
    starts = abrupt | (ragged & (sizes > _SIDE_LOBE / 2))
    if not starts.any():
        return strongest
    start = int(np.argmax(starts))
    # The taps of a ragged response are faint now and then, and so may its first few be.
    onset = int(np.argmax(is_real))
    return onset if 2 <= onset < start <= onset + _FEW_TAPS else start


def _quick_size(least: int) -> int:
    """The next transform size that has only small factors."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15, 25))
