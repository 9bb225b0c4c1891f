"""Impulse responses, and signals passed through them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from tapwise.synthetic.noises import Seed, white


def decaying_path(taps: int, seed: Seed, *, is_complex: bool = False) -> NDArray[Any]:
    """Gaussian taps of unit norm, whose power falls by 10 dB from first to last."""
    path = white(taps, seed, is_complex=is_complex) * 10 ** (-np.arange(taps) / (2 * taps))
    return path / np.linalg.norm(path)


def through_paths(x: NDArray[Any], paths: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Pass `x` through each path in turn, for equal shares of its length."""
    turns = np.array_split(np.arange(len(x)), len(paths))
    return np.concatenate([lfilter(h, 1, x)[turn] for h, turn in zip(paths, turns, strict=True)])
