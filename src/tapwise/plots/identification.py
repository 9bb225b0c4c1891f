"""The response of a linear system."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tapwise.core.signals import Array

_MOST_PATHS = 10
_MOST_MARKED = 80


def response(weights: Array, first_lag: int = 0) -> Figure:
    """Impulse and frequency responses of ``(taps[, channels][, outputs])`` weights."""
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    impulse, frequency = figure.subplots(1, 2)
    is_complex = np.iscomplexobj(weights)
    lags = first_lag + np.arange(len(weights))
    size = max(1024, 4 * len(weights))
    frequencies = np.fft.fftshift(np.fft.fftfreq(size)) if is_complex else np.fft.rfftfreq(size)
    indices = list(np.ndindex(weights.shape[1:]))
    for index in indices[:_MOST_PATHS]:
        path = weights[:, *index]
        label = f"weights[:, {', '.join(map(str, index))}]"
        marker = "." if len(path) <= _MOST_MARKED else ""
        impulse.plot(lags, abs(path) if is_complex else path, marker=marker, lw=1, label=label)
        gain = abs(
            np.fft.fftshift(np.fft.fft(path, size)) if is_complex else np.fft.rfft(path, size)
        )
        if gain.any():
            frequency.plot(frequencies, 20 * np.log10(np.maximum(gain, 1e-6 * gain.max())), lw=1)
        else:
            frequency.plot([], [])  # keeps the colours of the two panels in step
    shown = f", first {_MOST_PATHS} of {len(indices)} paths" if len(indices) > _MOST_PATHS else ""
    impulse.set_title(f"Impulse response{shown}", loc="left")
    impulse.set(xlabel="lag (samples)", ylabel="magnitude" if is_complex else "weight")
    impulse.xaxis.set_major_locator(MaxNLocator(integer=True))
    frequency.set_title("Frequency response", loc="left")
    frequency.set(xlabel="frequency (cycles a sample)", ylabel="gain (dB)")
    frequency.margins(x=0)
    for axes in (impulse, frequency):
        axes.grid(alpha=0.3)
    if len(indices) > 1:
        impulse.legend(fontsize="small")
    return figure
