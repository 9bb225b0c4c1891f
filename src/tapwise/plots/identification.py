"""The response of a linear system."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tapwise.core.signals import Array
from tapwise.plots import parts

_MOST_PATHS = 10
_MOST_MARKED = 80


def response(
    weights: Array, first_lag: int = 0, rate: float | None = None, names: Sequence[str] = ()
) -> Figure:
    """Impulse and frequency responses of ``(taps[, channels][, outputs])`` weights.

    With a `rate`, frequencies are in hertz. `names` has one name for each path.
    """
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    impulse, frequency = figure.subplots(1, 2)
    is_complex = np.iscomplexobj(weights)
    lags = first_lag + np.arange(len(weights))
    size = max(1024, 4 * len(weights))
    frequencies = np.fft.fftshift(np.fft.fftfreq(size)) if is_complex else np.fft.rfftfreq(size)
    frequencies *= rate or 1
    indices = list(np.ndindex(weights.shape[1:]))
    for number, index in enumerate(indices[:_MOST_PATHS]):
        path = weights[:, *index]
        label = names[number] if names else f"weights[:, {', '.join(map(str, index))}]"
        marker = "." if len(path) <= _MOST_MARKED else ""
        impulse.plot(lags, abs(path) if is_complex else path, marker=marker, lw=1, label=label)
        gain = abs(
            np.fft.fftshift(np.fft.fft(path, size)) if is_complex else np.fft.rfft(path, size)
        )
        if gain.any():
            frequency.plot(frequencies, 20 * np.log10(np.maximum(gain, 1e-6 * gain.max())), lw=1)
        else:
            frequency.plot([], [])  # keeps the colours of the two panels in step
    shown = parts.first_of(len(indices), "paths", _MOST_PATHS)
    impulse.set_title(f"Impulse response{shown}", loc="left")
    impulse.set(xlabel="lag (samples)", ylabel="magnitude" if is_complex else "weight")
    impulse.xaxis.set_major_locator(MaxNLocator(integer=True))
    frequency.set_title("Frequency response", loc="left")
    frequency.set(xlabel=parts.frequency_label(rate), ylabel="gain (dB)")
    frequency.margins(x=0)
    for axes in (impulse, frequency):
        axes.grid(alpha=0.3)
    if len(indices) > 1:
        lines = list(impulse.lines)  # given by hand, or names that start with _ would be hidden
        legend = impulse.legend(lines, [str(line.get_label()) for line in lines], fontsize="small")
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure
