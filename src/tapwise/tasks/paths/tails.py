"""The slow tails of a path: far-reaching, faint and smooth.

Two sensors seldom lose low frequencies alike, so the path between them trails off over hundreds
of samples. A weight for each of those lags would cost more than it gains. Here the lags share
weights, in bands that double in width away from the path, and a ridge holds the bands back.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tapwise.core.signals import Array
from tapwise.tasks.lags import convolve, filtered, lagged
from tapwise.tasks.paths import normal_equations as equations
from tapwise.tasks.paths.fit import Fit
from tapwise.tasks.paths.lag_search import hull
from tapwise.tasks.paths.selection import ROUNDING

# The path itself is fitted again in so many bands, since the tails take over some of its work.
_CORE_BANDS = 8
_MOST_DOUBLINGS, _FARTHEST = 6, 1024
_MOST_WEIGHTS, _SAMPLES_PER_WEIGHT = 160, 16
# The ridges to try, as shares of the evidence on a band.
_RIDGES = np.array([1, 1e-1, 1e-2, 1e-3, 1e-6])
# Tails must cut the held-back loss by this share. It is small, since whitening hides slow errors.
_WORTHWHILE = 0.002
_PIECE = 2**12


@dataclass(eq=False)
class Tails:
    """What the tails add to a fixed path."""

    lags: range
    weights: Array
    """``(taps, channels)``."""
    gain: float
    """By how much they cut the held-back loss."""

    def output(self, rows: Array) -> Array:
        """What they add to its output."""
        return convolve(lagged(rows, self.lags, 0, rows.shape[1]), self.weights)


def find_tails(fit: Fit) -> Tails | None:
    """The tails of a path that was found, or None if it does as well on held-back blocks."""
    channels = len(fit.problem.rows)
    # A tail longer than a block could not be judged by holding that block back.
    core, later, earlier = _bands(fit.lags, min(_FARTHEST, len(fit.trust) // len(fit.matrices)))
    present = [band for band in earlier if band.start >= 0]
    ahead = [] if fit.problem.is_causal else earlier[len(present) :]
    bands = core + later + present + ahead
    most = min(_MOST_WEIGHTS, int(np.count_nonzero(fit.trust)) // _SAMPLES_PER_WEIGHT)
    if not later or len(bands) * channels > most:
        return None

    matrices = _block_matrices(fit, bands)
    sizes = channels * np.array([len(core), len(bands) - len(ahead), len(bands)])
    total, tails = matrices.sum(axis=0), slice(1 + sizes[0], -1)
    loading = np.zeros(len(total))
    loading[tails] = total.diagonal()[tails].real.mean()
    ridges = np.multiply.outer(_RIDGES, np.diag(loading))
    fits = equations.solve(ridges[:, np.newaxis] + fit.folds.sums(matrices), fit.ridge, sizes)
    losses = equations.losses(matrices, fits[:, np.arange(len(matrices)) % fits.shape[1]])
    best = losses.sum(axis=1).argmin(axis=0)
    without, causal, both = losses[best, :, range(len(sizes))]

    # Each step must gain a standard error, but tails may look ahead if the path does so already.
    looks_ahead = fit.lags.start < 0 or equations.significance(causal - both) > 1
    choice, kept = (2, both) if looks_ahead else (1, causal)
    gains = without - kept
    least = _WORTHWHILE * without.sum() + ROUNDING * fit.matrices[:, -1, -1].real.sum()
    if gains.sum() < least or equations.significance(gains) < 1:
        return None
    shared = equations.solve(total + ridges[best[choice]], fit.ridge, sizes)[1:-1, choice]
    lags, weights = _spread(bands[: sizes[choice] // channels], shared.reshape(-1, channels))
    return Tails(lags, weights, float(gains.sum()))


def _bands(lags: range, reach: int) -> tuple[list[range], list[range], list[range]]:
    """Bands of lags within the path, after it and before it, the nearest first."""
    width = -(-len(lags) // _CORE_BANDS)
    core = [lags[start : start + width] for start in range(0, len(lags), width)]
    later: list[range] = []
    earlier: list[range] = []
    near = 0
    while (far := 2 * (near + width)) <= reach and len(later) < _MOST_DOUBLINGS:
        later.append(range(lags.stop + near, lags.stop + far))
        earlier.append(range(lags.start - far, lags.start - near))
        near = far
    return core, later, earlier


def _block_matrices(fit: Fit, bands: list[range]) -> Array:
    """The normal equations for the error of `fit`, from the sum over each band over √width."""
    rows, target = fit.whitened.rows, filtered(fit.error, fit.whitened.whitener)
    starts, stops = np.array([(band.start, band.stop) for band in bands]).T
    lags, scales = range(starts.min(), stops.max() + 1), (stops - starts) ** -0.5
    size = len(bands) * len(rows) + 2
    matrices = np.zeros((len(fit.matrices), size, size), np.result_type(rows, target))
    for start in range(0, len(target), _PIECE):
        stop = min(start + _PIECE, len(target))
        running = np.cumsum(lagged(rows, lags, start, stop), axis=1)
        by_age = sliding_window_view(running, stop - start, axis=1).swapaxes(0, 1)
        sums = by_age[lags[-1] - starts] - by_age[lags[-1] - stops]
        sums *= scales[:, np.newaxis, np.newaxis]
        first, last = np.searchsorted(fit.edges, [start, stop - 1], side="right")
        matrices[first - 1 : last] += equations.block_matrices(
            sums.reshape(size - 2, -1),
            range(1),
            target[start:stop],
            fit.trust[start:stop],
            fit.edges[first - 1 : last + 1].clip(start, stop) - start,
        )
    return matrices


def _spread(bands: list[range], shared: Array) -> tuple[range, Array]:
    lags = hull(*bands)
    weights = np.zeros((len(lags), shared.shape[1]), shared.dtype)
    for band, weight in zip(bands, shared, strict=False):
        weights[band.start - lags.start : band.stop - lags.start] = weight / np.sqrt(len(band))
    return lags, weights
