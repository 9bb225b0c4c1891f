"""Labelled multichannel trials, as a brain-computer interface records them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapwise.synthetic.noises import Seed


def drifting_head(
    seed: Seed, *, trials: int = 400, channels: int = 22, times: int = 100, degrees: float = 30.0
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Average-referenced trials ``(trials, channels, times)`` in volts, and their labels, 0 or 1.

    Class c weakens source c, which is buried under stronger ones. The mixing of the sources turns
    by `degrees` from the first trial to the last.
    """
    rng = np.random.default_rng(seed)
    labels = rng.permuted(np.tile([0, 1], (trials // 2, 1)), axis=1).ravel()
    amplitudes = np.append([1, 1], np.geomspace(10, 0.316, channels - 2))
    amplitudes = amplitudes * np.exp(0.15 * rng.standard_normal((len(labels), channels)))
    amplitudes[np.arange(len(labels)), labels] *= 0.6
    angles = np.radians(np.linspace(0, degrees, len(labels)))[:, np.newaxis, np.newaxis]
    first, last = rng.standard_normal((2, channels, channels))
    sources, hiss = rng.standard_normal((2, len(labels), channels, times))
    mixing = np.cos(angles) * first + np.sin(angles) * last
    recorded = mixing @ (amplitudes[..., np.newaxis] * sources) + 0.3 * hiss
    return 1e-6 * (recorded - recorded.mean(axis=1, keepdims=True)), labels
