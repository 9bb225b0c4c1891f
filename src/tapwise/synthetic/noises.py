"""Noises. Each takes a generator or a seed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

Seed = np.random.Generator | int | None


def white(count: int | tuple[int, ...], seed: Seed, *, is_complex: bool = False) -> NDArray[Any]:
    """White Gaussian noise of unit power."""
    rng = np.random.default_rng(seed)
    real = rng.standard_normal(count)
    return (real + 1j * rng.standard_normal(count)) / np.sqrt(2) if is_complex else real


def coloured(
    count: int | tuple[int, ...], seed: Seed, *, pole: float = 0.9, is_complex: bool = False
) -> NDArray[Any]:
    """First-order autoregressive noise of unit power."""
    drive = white(count, seed, is_complex=is_complex)
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], drive, axis=0)


def stable(count: int, seed: Seed, *, index: float, dispersion: float = 1.0) -> NDArray[Any]:
    """Symmetric stable noise with characteristic function ``exp(−dispersion · |ω|^index)``.

    Drawn by the method of Chambers, Mallows and Stuck.
    """
    rng = np.random.default_rng(seed)
    angle = rng.uniform(-np.pi / 2, np.pi / 2, count)
    tail = (np.cos((1 - index) * angle) / rng.exponential(size=count)) ** ((1 - index) / index)
    return dispersion ** (1 / index) * np.sin(index * angle) / np.cos(angle) ** (1 / index) * tail


def impulsive(
    count: int, seed: Seed, *, share: float, variance: float, impulse_variance: float
) -> NDArray[Any]:
    """Gaussian noise in which a `share` of the samples have `impulse_variance`."""
    rng = np.random.default_rng(seed)
    variances = np.where(rng.random(count) < share, impulse_variance, variance)
    return np.sqrt(variances) * rng.standard_normal(count)
