"""Turning down the frequencies at which a linear canceller has left echo."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import scipy.fft

from tapwise.core.signals import Array

_FRAME_BLOCKS = 3
_FADING = 0.75  # of the echo's power, a block: the room rings on
_SPREAD = 0.02  # of the echo's mean power at every frequency, as distortion is
_LEAK_RISE, _LEAK_FALL = 0.01, 0.1  # steps in the log, which settle on a low quantile
_LEAST_LEAK, _MOST_LEAK = 1e-4, 1.0
_MARGIN_ALONE, _MARGIN_TALKING = 100.0, 2.0
_TALK = 20.0  # an error this far above the echo that is expected in it is a near talker
_TALK_FADING = 0.95
_LEAST_GAIN = 0.03
_NOISE_RISE = 1.01
_TINY = 1e-200


@dataclass(slots=True)
class Suppressor:
    """A spectral gain on the canceller's error, whose output is `overlap` samples late.

    The echo left at each frequency is taken as a learned share, the leak, of the echo that was
    removed. The gain is deep while the far end talks alone, and gentle while the near end talks.
    """

    frames: Array
    """The last few blocks of the error and of the echo."""
    carried: Array
    echo: Array
    leak: Array
    noise: Array
    talking: float = 0.0

    @classmethod
    def empty(cls, block: int, overlap: int) -> Self:
        """A suppressor that has heard nothing."""
        size = _FRAME_BLOCKS * block
        echo, noise = np.zeros((2, size // 2 + 1))
        return cls(np.zeros((2, size)), np.zeros(overlap), echo, np.ones_like(echo), noise)

    def removed(self, heard: Array, echo: Array, unknown_echo: bool = False) -> Array:
        """Take a block of the microphone and of its echo, and return all that should go.

        `unknown_echo` says that an echo is likely but has not been learned yet.
        """
        block, overlap, frames = len(heard), len(self.carried), self.frames
        analysis, synthesis = _windows(block, overlap)
        frames[:, :-block] = frames[:, block:]
        frames[0, -block:], frames[1, -block:] = np.where(np.isnan(heard), 0, heard - echo), echo
        spectra = scipy.fft.rfft(frames * analysis)
        error, power = spectra.real**2 + spectra.imag**2
        gains = np.minimum(self._gains(error, power), _LEAST_GAIN if unknown_echo else 1)
        extra = scipy.fft.irfft(spectra[0] * (1 - gains))[-len(synthesis) :] * synthesis
        extra[:overlap] += self.carried
        self.carried[:] = extra[block:]
        return frames[1, -block - overlap : -overlap] + extra[:block]

    def _gains(self, error: Array, echo: Array) -> Array:
        error = np.convolve(error, (0.25, 0.5, 0.25), "same") + _TINY
        echo = np.convolve(echo, (0.25, 0.5, 0.25), "same") + _SPREAD * echo.mean()
        self.echo = np.maximum(echo, _FADING * self.echo + _TINY)
        self.noise = np.minimum(
            _NOISE_RISE * self.noise + 1e-4 * error, 0.8 * self.noise + 0.2 * error
        )
        left = self.leak * self.echo
        steps = np.where(error > left, 1 + _LEAK_RISE, 1 - _LEAK_FALL * (1 - _LEAK_SHARE))
        self.leak = np.clip(
            np.where(self.echo > 10 * self.noise, self.leak * steps, self.leak),
            _LEAST_LEAK,
            _MOST_LEAK,
        )
        unexplained = np.maximum(error - _TALK * left - 10 * self.noise, 0).sum() / error.sum()
        self.talking = max(
            float(np.clip(4 * unexplained - _TALK_SHARE, 0, 1)), _TALK_FADING * self.talking
        )
        margin = _MARGIN_ALONE * (_MARGIN_TALKING / _MARGIN_ALONE) ** min(1, 2 * self.talking)
        return np.maximum(error / (error + margin * left), _LEAST_GAIN)


_LEAK_SHARE = 0.7
_TALK_SHARE = 0.5


@cache
def _windows(block: int, overlap: int) -> tuple[Array, Array]:
    """A long analysis window and a short synthesis one, whose products overlap to 1."""
    size = _FRAME_BLOCKS * block

    def rising(count: int) -> Array:
        return np.sin(np.pi / 2 * (np.arange(count) + 0.5) / count)

    analysis = np.concatenate([rising(size - overlap), rising(overlap)[::-1]])
    product = (
        np.concatenate([rising(overlap), np.ones(block - overlap), rising(overlap)[::-1]]) ** 2
    )
    return analysis, product / analysis[-len(product) :]
