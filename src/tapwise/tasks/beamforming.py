"""`beamform`: one clean channel from many."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import grey_opening

from tapwise.core import signals
from tapwise.core.settings import positive, whole
from tapwise.core.signals import Array
from tapwise.subspace.streams import check_weights
from tapwise.subspace.tracker import EigenTracker
from tapwise.tasks.estimate import as_recording, decibels, shown
from tapwise.tasks.frames import Frames
from tapwise.tasks.lags import power
from tapwise.tasks.moves import find_moved_cells
from tapwise.tasks.pauses import find_pauses
from tapwise.tasks.steering import Steering

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEMORY = 0.8  # seconds
# A covariance needs several independent frames for each channel, whatever the rate.
_FRAME_LENGTHS_A_CHANNEL = 2
# A frame with more than this share of gaps or digital silence is not learned from.
_MOST_MISSING = 0.02
# A line drawn across this many samples would ring on in the filters, so the offset fills them.
_WIDE_GAP = 5
# Noise is learned from wholly marked frames, unless they hold less than this share of the marks.
_LEAST_WHOLE = 0.25
# A change in the noise is looked for in this many bins, and must last this many usual memories.
_SURVEYED_BINS = 64
_CHANGE_SPAN = 2.5
_LEVEL_STEP = 7  # a channel's level is taken from one sample in this many


@dataclass(eq=False, repr=False)
class Beamforming:
    """What `beamform` made of a recording."""

    clean: Array
    """The target as the reference channel hears it, with that channel's offset."""
    reference: Array
    """The reference channel as it was."""
    reduction_db: float
    """The power of `reference` over that of `clean`, where there is noise alone."""
    noise: Array
    """At each sample, the weight with which noise was learned; for cells, their mean."""
    followed: Array
    """The samples beyond those marked at which noise was learned, because it had moved."""
    model: EigenTracker
    """The tracker at the end of the recording, with one problem for each frequency bin."""
    rate: float
    _steering: Steering = field(kw_only=True)

    def apply(self, part: ArrayLike) -> Array:
        """Pass other channels of the same shape through the same changing filters.

        Given the target or the noise of a test scene alone, this shows what became of each.
        The filters are tracked again from the recording, which must not have been altered.
        """
        signal, channels = as_recording(part, "part"), self._steering.channels
        if signal.shape != channels.shape or np.iscomplexobj(signal) != np.iscomplexobj(channels):
            raise ValueError(
                f"part must be like the recording, {channels.dtype} of shape {channels.shape}, "
                f"not {signal.dtype} of shape {signal.shape}"
            )
        signals.check_finite(signal, "part")
        return self._steering.run(signal, _offset(signal))[0]

    def plot(self) -> "Figure":
        """Draw spectrograms of `reference` and `clean`, and where noise was learned."""
        from tapwise.plots.beamforming import spectrograms

        return spectrograms(self.reference, self.clean, self.noise, self.followed, self.rate)

    def __repr__(self) -> str:
        samples, channels = self._steering.channels.shape
        facts = (
            f"{samples:,} samples of {channels} channels, reduction_db={shown(self.reduction_db)}"
        )
        if self.followed.any():
            facts += ", followed a change in the noise"
        return f"Beamforming({facts})"


def beamform(
    channels: ArrayLike,
    rate: float,
    *,
    noise: ArrayLike,
    target: ArrayLike | None = None,
    frame: int = 1024,
    hop: int = 256,
    reference_channel: int = 0,
    memory: float | None = None,
    progress: Callable[[float], None] | None = None,
) -> Beamforming:
    """Extract one source from a multichannel recording with an adaptive maximum-SNR beamformer.

    In each frequency bin, an `EigenTracker` follows the filter v with the highest ratio of target
    to noise. Its output is scaled to what the reference channel r hears of it::

        clean = (R_noise v)[r] · v^H x

    The positions of the microphones are not needed.

    Parameters
    ----------
    channels
        ``(n, channels)``, real or complex. NaN in a channel is a gap in ``clean``; a channel that
        is NaN throughout is left out.
    rate
        Samples a second.
    noise
        Weights from 0 to 1 that mark where the target is absent. There is one for each sample, or
        one for each cell, ``(bins, slices)``, of SciPy's
        ``ShortTimeFFT(hann(frame, sym=False), hop, rate)``.
    target
        Weights of either form that mark where it is present. By default that is all the rest,
        and an interferer that moves away from the samples marked is found and followed.
    frame, hop
        The length of a frame and the step between frames, in samples.
    reference_channel
        The channel, counted from 0, whose gain and phase the target keeps.
    memory
        How many seconds of target and of noise the filters remember. By default 0.8, or two
        frame lengths for each channel if that is longer.
    progress
        Is called now and then with the share of the work that is done.

    Examples
    --------
    >>> import numpy as np
    >>> from tapwise.synthetic.arrays import array_scene
    >>> scene = array_scene(4, seed=0)
    >>> result = beamform(scene.channels, scene.rate, noise=scene.time < 1.5)
    >>> result.clean.shape, result.reduction_db > 15
    ((64000,), True)
    """
    x = as_recording(channels, "channels")
    rate, frame = positive("rate", rate), whole("frame", frame, least=4)
    hop = whole("hop", hop)
    _check_sizes(x, frame, hop)
    reference = whole("reference_channel", reference_channel, least=0, most=x.shape[1] - 1)
    least = _FRAME_LENGTHS_A_CHANNEL * x.shape[1] * frame
    usual = max(_MEMORY * rate, least)
    remembered = usual if memory is None else positive("memory", memory) * rate
    if remembered < least / 4:
        raise ValueError(
            f"memory must be at least {least / 4 / rate:.3g} s for {x.shape[1]} channels and this "
            "frame; raise it, or shorten the frame"
        )

    frames = Frames(len(x), frame, hop, is_complex=np.iscomplexobj(x))
    noise_marks = _as_marks(noise, "noise", frames)
    target_marks = None if target is None else _as_marks(target, "target", frames)
    filled, gaps = _without_gaps(x)
    if not (filled[:, reference] != filled[0, reference]).any():
        raise ValueError("the reference channel is silent; choose another")
    silence = _silence(filled, frame)
    # A frame that hangs over an end cuts loud tones short, which would pass for a new source.
    is_inside = frames.least(np.ones(len(x), bool))
    usable = (is_inside & (frames.mean(gaps | silence) <= _MOST_MISSING))[:, np.newaxis]

    noise_weights = _frame_weights(noise_marks, frames, strict=True) * usable
    if target_marks is None:
        target_weights = (1 - _frame_weights(noise_marks, frames)) * usable
    else:
        target_weights = _frame_weights(target_marks, frames) * usable
    _check_marked(noise_weights, target_weights, x.shape[1], frames, rate)

    offset, followed = _offset(filled, ~silence), np.zeros(frames.count, bool)
    filled, offset = _without_dropouts(filled, offset, frame)
    if target is None and noise_marks.ndim == 1:
        span = math.ceil(_CHANGE_SPAN * usual / hop)
        for moved, *found in _moved_noise(frames, filled, offset, noise_weights[:, 0], span):
            if found[0].shape[1] > noise_weights.shape[1]:
                target_weights, noise_weights = (
                    np.repeat(weights.astype(np.float32), frames.bins, axis=1)
                    for weights in (target_weights, noise_weights)
                )
            target_weights[moved], noise_weights[moved] = (part * usable[moved] for part in found)
            followed[moved] = usable[moved, 0]

    steering = Steering(
        frames, filled, offset, target_weights, noise_weights, remembered / hop, reference
    )
    clean, model = steering.run(filled, offset, progress)
    clean[silence] = 0
    reduction_db = _reduction_db(steering, clean)
    clean[gaps] = np.nan
    return Beamforming(
        clean,
        x[:, reference].copy(),
        reduction_db,
        frames.per_sample(noise_weights.mean(axis=1).astype(np.float32)),
        frames.per_sample(followed),
        model,
        rate,
        _steering=steering,
    )


def _check_sizes(x: Array, frame: int, hop: int) -> None:
    if signals.channel_count(x) < 2:
        raise ValueError(f"beamforming needs at least 2 channels, (n, channels), not {x.shape}")
    if hop > frame // 2:
        raise ValueError(f"hop must be at most half of frame ({frame // 2}), not {hop}")
    if len(x) < 2 * frame:
        raise ValueError(
            f"{len(x):,} samples are too few for frames of {frame:,}; shorten the frame"
        )


def _as_marks(values: ArrayLike, name: str, frames: Frames) -> Array:
    marks = signals.as_numbers(values, name)
    cells = (frames.bins, frames.count)
    if marks.shape not in ((frames.samples,), cells):
        remedy = f"; transpose it ({name}.T)" if marks.shape == cells[::-1] else ""
        raise ValueError(
            f"{name} must have a weight for each sample, shape {(frames.samples,)}, or for each "
            f"cell of the short-time spectrum, shape {cells}, not shape {marks.shape}{remedy}"
        )
    check_weights(marks, name)
    return marks


def _frame_weights(marks: Array, frames: Frames, *, strict: bool = False) -> Array:
    """``(frames, bins or 1)``. `strict` drops partly marked frames, in which the target may be."""
    if marks.ndim == 2:
        return marks.T
    weights = frames.mean(marks).round(9)
    if strict and (throughout := frames.least(marks)).sum() >= _LEAST_WHOLE * weights.sum():
        weights = throughout
    return weights[:, np.newaxis]


def _check_marked(noise: Array, target: Array, channels: int, frames: Frames, rate: float) -> None:
    """A noise covariance needs a frame for each channel, and the target's needs one."""
    for weights, least, what in ((noise, channels, "noise alone"), (target, 1, "the target")):
        if not weights.any() or weights.sum() < least * weights.max():
            raise ValueError(
                f"too little of the recording is marked as holding {what}; that takes at least "
                f"{(frames.frame + least * frames.hop) / rate:.2g} s that is not silent or a gap, "
                "so mark more, or shorten the frame"
            )


def _moved_noise(
    frames: Frames, x: Array, offset: Array, noise: Array, span: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Frames where noise has left its marked place, with new weights of target and of noise."""
    is_marked = noise > noise.max() / 2
    if np.count_nonzero(~is_marked) <= span:
        return
    # For real signals the bins crowd towards low frequencies.
    places = np.linspace(0, 1, _SURVEYED_BINS + 2)[1:-1] ** (1 if frames.is_complex else 2)
    bins = np.unique(np.ceil(places * (frames.bins - 1)).astype(int))
    # Levels and directions are judged with cells of about unit power, whatever a channel's units.
    sample = np.subtract(x[::_LEVEL_STEP], offset, dtype=np.result_type(x, np.float64))
    levels = np.sqrt(frames.frame * power(sample).mean(axis=0))
    gains = 1 / np.where(levels > 0, levels, 1)
    all_bins = partial(frames.by_bin, x, offset, gains)
    survey = all_bins(np.arange(frames.count), bins)
    has_moved = False
    for block in find_moved_cells(survey, all_bins, is_marked, span):
        has_moved = True
        yield block
    if not has_moved:
        pauses = np.flatnonzero(find_pauses(survey.astype(complex), is_marked, span))
        yield pauses, np.zeros((len(pauses), 1)), np.ones((len(pauses), 1))


def _without_gaps(x: Array) -> tuple[Array, Array]:
    """The channels with their gaps filled, and the samples that are gaps.

    Every channel is filled alike, since a difference between them would pass for a source.
    """
    missing = np.isnan(x)
    if not missing.any():
        return x, np.zeros(len(x), bool)
    filled = np.where(missing, 0, x)
    gaps = np.count_nonzero(missing[:, ~missing.all(axis=0)], axis=1) > 0
    if gaps.all():
        raise ValueError("no sample is known in all channels; leave out those with long gaps")
    known, wide = np.flatnonzero(~gaps), grey_opening(gaps, _WIDE_GAP)
    for column in filled.T:
        column[gaps] = np.interp(np.flatnonzero(gaps), known, column[known])
        column[wide] = column[known].mean()
    return filled, gaps


def _without_dropouts(x: Array, offset: Array, frame: int) -> tuple[Array, Array]:
    """The channels and offsets, such that a channel that is stuck for a frame has spectra of 0.

    Rounding would leave a trace, which the tracker would take for a channel in small units.
    """
    same = x[1:] == x[:-1]
    half = frame // 2  # a stuck stretch covers a whole piece of this length, which is quick to see
    if not same[: len(same) // half * half].reshape(-1, half, x.shape[1]).all(axis=1).any():
        return x, offset
    x, level = x.copy(), offset.astype(x.dtype)
    for column, repeats, value in zip(x.T, same.T, level, strict=True):
        stuck = grey_opening(repeats, frame - 1, mode="constant")
        column[1:][stuck] = column[:-1][stuck] = value
    return x, level


def _silence(x: Array, frame: int) -> Array:
    """The samples in stretches of a frame or more where every channel is 0."""
    silent = x[:, 0] == 0
    silent[silent] = ~x[silent].any(axis=1)
    return grey_opening(silent, frame) if silent.sum() >= frame else np.zeros_like(silent)


def _offset(x: Array, heard: Array | None = None) -> Array:
    count = len(x) if heard is None else np.count_nonzero(heard)
    return np.einsum("ij->j", x, dtype=np.result_type(x, np.float64)) / count


def _reduction_db(steering: Steering, clean: Array) -> float:
    """How much less power `clean` has than the reference channel, in what was taken as noise."""
    reference, frames = steering.reference_channel, steering.frames
    totals = np.zeros(2)
    for start in range(0, frames.count, 256):
        weights = steering.noise[start : start + 256, :, np.newaxis]
        if weights.any():
            for index, signal in enumerate((steering.channels[:, reference], clean)):
                spectra = frames.spectra(
                    signal[:, np.newaxis], start, start + len(weights), steering.offset[reference]
                )
                totals[index] += np.sum(weights * power(spectra))
    return decibels(*totals)
