"""A recording before and after beamforming."""

import numpy as np
from matplotlib.figure import Figure

from tapwise.core.signals import Array

_COLUMNS = 1000
_FRAME = 512
_RANGE_DB = 70


def spectrograms(before: Array, after: Array, noise: Array, followed: Array, rate: float) -> Figure:
    """Two spectrograms on one scale, above the weight that each sample had as noise."""
    figure = Figure(figsize=(11, 6), layout="constrained")
    *panels, strip = figure.subplots(3, sharex=True, height_ratios=(4, 4, 1))
    seconds = len(before) / rate
    band = (-rate / 2 if np.iscomplexobj(after) else 0, rate / 2)
    pictures = {"Reference channel": _decibels(before), "Beamformed": _decibels(after)}
    top = np.quantile(pictures["Reference channel"], 0.999)
    for axes, (title, picture) in zip(panels, pictures.items(), strict=True):
        image = axes.imshow(
            picture - top, "magma", vmin=-_RANGE_DB, vmax=0, origin="lower", aspect="auto"
        )
        image.set_extent((0, seconds, *band))
        axes.set_title(title, loc="left")
        axes.set_ylabel("frequency (Hz)")
    figure.colorbar(image, ax=panels, label="level (dB)", pad=0.01)

    starts = np.unique(np.linspace(0, len(noise), _COLUMNS, endpoint=False).astype(int))
    for label, weights in (("marked", noise * ~followed), ("followed", noise * followed)):
        if weights.any():
            heights = np.maximum.reduceat(weights, starts)
            strip.stairs(heights, np.append(starts / rate, seconds), fill=True, label=label)
    strip.set_title("Learned as noise", loc="left")
    strip.set(xlabel="time (s)", ylabel="weight", xlim=(0, seconds), ylim=(0, 1))
    strip.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
    return figure


def _decibels(signal: Array) -> Array:
    """Frequency by time. Frames are spread evenly, so a long signal takes no longer to draw."""
    frame = min(_FRAME, len(signal) // 4)
    starts = np.linspace(0, len(signal) - frame, _COLUMNS).astype(int)
    pieces = signal[starts[:, np.newaxis] + np.arange(frame)].astype(np.result_type(signal, float))
    pieces = np.nan_to_num(pieces - pieces.mean(axis=1, keepdims=True)) * np.hanning(frame)
    is_complex = np.iscomplexobj(signal)
    spectra = np.fft.fftshift(np.fft.fft(pieces), axes=1) if is_complex else np.fft.rfft(pieces)
    return 20 * np.log10(np.abs(spectra.T) + np.finfo(float).tiny)
