"""Finding the target's pauses once the noise has moved away from where it was marked.

Noise from a new direction is loud to a beamformer that knows only the old one, so it would be
taken for the target. What tells them apart is that the target pauses and the noise does not: seen
through the whitener of the marked noise, the floor of the level rises and stays up. From then on,
the frames at that floor with the least of the target in them are taken as noise.
"""

import math

import numpy as np
from scipy.ndimage import find_objects, grey_opening, label, percentile_filter

from tapwise.core.signals import Array
from tapwise.tasks.frames import Frames
from tapwise.tasks.lags import power

_BINS = 64
_BLOCK = 64  # frames
_LOADING = 1e-9
# The floor is the least level within this many memories.
_FLOOR_SPAN = 2.5
# The noise has changed once the floor is this much higher, and pauses lie this near to the floor.
_RISE_DB = 3.0
# A target shows by lifting the level in its direction this far above that of its pauses.
_CONTRAST_DB = 3.0
# At most this percentage of the frames around are taken for pauses.
_PAUSE_PERCENT = 30


def find_pauses(
    frames: Frames, channels: Array, offset: Array, noise: Array, memory: float
) -> Array:
    """Which frames to add to `noise`, the weight of each frame. `memory` counts frames."""
    pauses = np.zeros(frames.count, bool)
    span = math.ceil(_FLOOR_SPAN * memory)
    is_marked = noise > noise.max() / 2
    gaps = [gap for (gap,) in find_objects(label(~is_marked)[0]) if gap.stop - gap.start > span]
    if not gaps:
        return pauses
    spectra, marked = _some_bins(frames, channels, offset), np.flatnonzero(is_marked)
    for gap in gaps:
        unmarked = np.arange(gap.start, gap.stop)
        if before := np.searchsorted(marked, gap.start):
            nearest = marked[max(before - span, 0) : before]
        else:  # the first marks come later, so work backwards from them
            nearest, unmarked = marked[:span], unmarked[::-1]
        pauses[unmarked] = _pauses_after(spectra[:, nearest], spectra[:, unmarked], span)
    return pauses


def _some_bins(frames: Frames, channels: Array, offset: Array) -> Array:
    """``(bins, frames, channels)``. For real signals the bins crowd towards low frequencies."""
    places = np.linspace(0, 1, _BINS + 2)[1:-1] ** (1 if frames.is_complex else 2)
    bins = np.unique(np.ceil(places * (frames.bins - 1)).astype(int))
    spectra = np.empty((len(bins), frames.count, channels.shape[1]), complex)
    for start in range(0, frames.count, _BLOCK):
        stop = min(start + _BLOCK, frames.count)
        spectra[:, start:stop] = frames.spectra(channels, start, stop, offset).swapaxes(0, 1)[bins]
    return spectra


def _pauses_after(noise: Array, later: Array, span: int) -> Array | bool:
    covariance = _scatter(noise) / noise.shape[1]
    trace = np.linalg.trace(covariance).real[:, np.newaxis, np.newaxis]
    loading = (_LOADING * trace + np.finfo(float).tiny) * np.eye(noise.shape[2])
    whitener = np.linalg.inv(np.linalg.cholesky(covariance + loading)).mT
    whitened = later @ whitener
    level = _level_db(power(whitened).sum(axis=2))
    marked_level = np.median(_level_db(power(noise @ whitener).sum(axis=2)))

    floor = grey_opening(level, span)
    risen = floor > np.maximum(np.minimum.accumulate(floor), marked_level) + _RISE_DB
    change = int(risen.argmax())
    if change == 0:
        return False

    # The target is what stood out from the marked noise before the change.
    direction = np.linalg.eigh(_scatter(whitened[:, :change])).eigenvectors[..., -1:]
    presence = _level_db(power(whitened @ direction.conj())[..., 0])
    quiet = percentile_filter(presence, _PAUSE_PERCENT, span)
    contrasts = np.split(presence - quiet, [change])
    if min(np.quantile(contrast, 0.95) for contrast in contrasts) < _CONTRAST_DB:
        return False
    pauses = (presence <= quiet) & (level < floor + _RISE_DB) & (level > marked_level - _RISE_DB)
    pauses[:change] = False
    return pauses


def _scatter(spectra: Array) -> Array:
    return spectra.mT @ spectra.conj()


def _level_db(powers: Array) -> Array:
    """The mean over the bins in decibels, so that no one bin decides. Noise is near 0 dB."""
    return 10 * np.log10(1 + powers).mean(axis=0)
