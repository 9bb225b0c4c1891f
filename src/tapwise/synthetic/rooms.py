"""Talkers, rooms, loudspeakers and clocks: what an echo passes through."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import fftconvolve, lfilter, resample_poly

from tapwise.synthetic.noises import Seed

_OVERSAMPLING = 16
_FORMANT_RANGES = ((300, 800), (900, 2200), (2300, 3400))  # Hz


def talker(seconds: float, rate: int, seed: Seed) -> NDArray[Any]:
    """Speech-like sound at an RMS of 0.05: voiced and hissed syllables, with pauses."""
    rng = np.random.default_rng(seed)
    count, usual_pitch = round(seconds * rate), rng.uniform(100, 220)
    sounds: list[NDArray[Any]] = []
    while sum(map(len, sounds)) < count:
        sounds.append(_syllable(rate, usual_pitch, rng))
        if rng.random() < 0.2:
            sounds.append(np.zeros(round(rng.uniform(0.05, 0.5) * rate)))
    speech = np.concatenate(sounds)[:count]
    return 0.05 * speech / np.std(speech)


def _syllable(rate: int, usual_pitch: float, rng: np.random.Generator) -> NDArray[Any]:
    count = round(rng.uniform(0.08, 0.3) * rate)
    sound, level = rng.standard_normal(count), 0.3
    if rng.random() < 0.75:
        pitch = usual_pitch * np.linspace(rng.uniform(0.8, 1.25), rng.uniform(0.8, 1.25), count)
        pulses = np.diff(np.floor(np.cumsum(pitch / rate)), prepend=0)
        sound, level = pulses - pulses.mean() + 0.02 * sound, 1.0
    formed = np.zeros(count)
    for low, high in _FORMANT_RANGES:
        pole = np.exp((-100 + 2j * rng.uniform(low, high)) * np.pi / rate)
        formed += lfilter([1], np.poly([pole, pole.conjugate()]).real, sound)
    return level * rng.uniform(0.4, 1) * np.hanning(count) ** 0.5 * formed / np.std(formed)


def room_path(
    rate: int, seed: Seed, *, reverberation: float = 0.2, direct_db: float = 3.0
) -> NDArray[Any]:
    """A response of unit norm: a direct sound at lag 0, `direct_db` above a random tail.

    The tail falls by 60 dB in `reverberation` seconds.
    """
    rng = np.random.default_rng(seed)
    count = round(reverberation * rate)
    path = rng.standard_normal(count) * 10 ** (-3 * np.arange(count) / count)
    path[0] = np.linalg.norm(path) * 10 ** (direct_db / 20)
    return path / np.linalg.norm(path)


def delayed(x: NDArray[Any], delays: NDArray[Any] | float) -> NDArray[Any]:
    """``x[n − delays[n]]``, for delays that may be fractional, negative and changing."""
    fine = resample_poly(x, _OVERSAMPLING, 1, window=("kaiser", 8.0))
    places = (np.arange(len(x)) - delays) * _OVERSAMPLING
    return np.interp(places, np.arange(len(fine)), fine, left=0, right=0)


def echo(x: NDArray[Any], path: NDArray[Any], delays: NDArray[Any] | float = 0) -> NDArray[Any]:
    """What a microphone hears of `x` through `path`, after `delays` samples."""
    return delayed(fftconvolve(x, path)[: len(x)], delays)


def overdriven(x: NDArray[Any], drive: float = 2.0) -> NDArray[Any]:
    """`x` from a loudspeaker that saturates, a little more on one side than on the other."""
    peak = np.max(np.abs(x))
    pushed = drive * x / peak
    return np.tanh(pushed + 0.1 * pushed**2) * peak / drive
