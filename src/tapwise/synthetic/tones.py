"""Mains hum and gliding tones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tapwise.synthetic.noises import Seed


def tone(frequency: ArrayLike, phase: float = 0.0) -> NDArray[Any]:
    """A sinusoid of unit power, from its `frequency` at each sample in cycles a sample."""
    return np.sqrt(2) * np.cos(2 * np.pi * np.cumsum(frequency) + phase)


def sway(count: int, period: float, seed: Seed) -> NDArray[Any]:
    """A smooth random curve of about unit deviation, with swings near `period` samples long."""
    rng = np.random.default_rng(seed)
    turns = 2 * np.pi * np.arange(count) / period
    waves = [np.cos(rng.uniform(0.3, 1.7) * turns + rng.uniform(0, 7)) for _ in range(4)]
    return np.sum(waves, axis=0) / 2**0.5


def mains_hum(
    count: int,
    rate: float,
    seed: Seed,
    *,
    frequency: float = 50.0,
    wander: float = 0.05,
    swell: float = 0.1,
    period: float = 20.0,
    harmonics: Sequence[float] = (1.0, 0.2, 0.4),
) -> NDArray[Any]:
    """Hum of about unit power, with the relative amplitudes `harmonics`.

    Its frequency deviates by `wander` Hz and its amplitude by the share `swell`, in swings of
    about `period` seconds.
    """
    rng = np.random.default_rng(seed)
    cycles = (frequency + wander * sway(count, period * rate, rng)) / rate
    lines = sum(size * tone(k * cycles, rng.uniform(0, 7)) for k, size in enumerate(harmonics, 1))
    return lines * (1 + swell * sway(count, period * rate, rng)) / np.linalg.norm(harmonics)
