"""Turning down the frequencies at which a linear canceller has left echo."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import scipy.fft

from tapwise.core.signals import Array

_FRAME_BLOCKS = 3
_NEIGHBOURS = (0.25, 0.5, 0.25)
_FADING = 0.75  # of the echo's power, a block: the room rings on
_SPREAD = 0.02  # of the echo's mean power lies at every frequency, as distortion does
_LEAK_UP, _LEAK_DOWN = 1.01, 0.97  # so the leak settles where a quarter of errors lie below it
_LEAST_LEAK = 1e-4
_MARGIN_ALONE, _MARGIN_TALKING = 500.0, 2.0
_LEAST_GAIN = 0.03
# A near talker is an error that stands this far above the leak and the noise.
_ABOVE_LEAK, _ABOVE_NOISE = 500.0, 10.0
_TALK_SHARES = (0.125, 0.375)  # of the error: from no talker to a sure one
_TALK_FADING = 0.95
_SPEECH_RANGE = 100.0  # the reference holds speech when it is this far above its quietest
_HOLD = 0.9  # of its energy, a block, while the echo is on its way
_LESSONS = 75  # blocks of speech that teach the path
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
    quietest: float = 0.0
    """With the next two: the least, greatest and recent energy of a block of the reference."""
    loudest: float = 0.0
    recent: float = 0.0
    lessons: int = 0
    """For how many blocks the far end has talked."""

    @classmethod
    def empty(cls, block: int, overlap: int) -> Self:
        """A suppressor that has heard nothing."""
        size = _FRAME_BLOCKS * block
        echo, noise = np.zeros((2, size // 2 + 1))
        return cls(np.zeros((2, size)), np.zeros(overlap), echo, np.ones_like(echo), noise)

    def is_unprepared(self, played: Array) -> bool:
        """Take a block of the reference. Return whether its echo may be still unlearned."""
        energy = float(np.vdot(played, played))
        if energy > _SPEECH_RANGE * self.loudest:
            self.lessons, self.loudest = 0, energy  # what came before was only noise
        if energy > 0:
            self.quietest = min(self.quietest or energy, energy)
        if self.lessons < _LESSONS / 2:
            self.loudest = max(self.loudest, energy)
        self.recent = max(_HOLD * self.recent, energy)
        is_talking = self.recent > _SPEECH_RANGE * self.quietest
        self.lessons += is_talking
        return is_talking and self.lessons < _LESSONS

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
        error = np.convolve(error, _NEIGHBOURS, "same") + _TINY
        echo = np.convolve(echo, _NEIGHBOURS, "same") + _SPREAD * echo.mean()
        self.echo = np.maximum(echo, _FADING * self.echo + _TINY)
        creeping, falling = 1.01 * self.noise + 1e-4 * error, 0.8 * self.noise + 0.2 * error
        self.noise = np.minimum(creeping, falling)
        left, background = self.leak * self.echo, _ABOVE_NOISE * self.noise
        steps = np.where(error > left, _LEAK_UP, _LEAK_DOWN) ** (self.echo > background)
        self.leak = np.clip(self.leak * steps, _LEAST_LEAK, 1)

        unexplained = np.maximum(error - _ABOVE_LEAK * left - background, 0).sum() / error.sum()
        talking = float(np.interp(unexplained, _TALK_SHARES, (0, 1)))
        self.talking = max(talking, _TALK_FADING * self.talking)
        margin = _MARGIN_ALONE * (_MARGIN_TALKING / _MARGIN_ALONE) ** min(1, 2 * self.talking)
        return np.maximum(error / (error + margin * left), _LEAST_GAIN)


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
