"""The recording that ``tapwise demo`` cleans: a chime under the noise of a machine."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapwise.synthetic.channels import decaying_path
from tapwise.synthetic.noises import Seed, coloured, white

RATE = 16_000
DELAY = 40
_NOTES_HZ = (523.25, 659.26, 783.99, 1046.50, 783.99, 659.26, 587.33, 523.25)
_NOTE_SECONDS = 0.5
_PATH_TAPS = 48


def noisy_chime(seed: Seed = 0) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """What a microphone hears, what a second one hears at the machine, and the chime alone."""
    rng = np.random.default_rng(seed)
    beat = np.arange(round(_NOTE_SECONDS * RATE)) / RATE
    envelope = 0.08 * (1 - np.exp(-400 * beat)) * np.exp(-9 * beat)
    chime = np.concatenate([envelope * np.sin(2 * np.pi * pitch * beat) for pitch in _NOTES_HZ])

    time = np.arange(len(chime)) / RATE
    machine = 0.1 * coloured(len(time), rng, pole=0.8) + 0.05 * np.sin(2 * np.pi * 120 * time)
    path = np.concatenate([np.zeros(DELAY), [0.8], 0.5 * decaying_path(_PATH_TAPS, rng)])
    noise = np.convolve(machine, path)[: len(time)] + 1e-4 * white(len(time), rng)
    return chime + noise, machine, chime
