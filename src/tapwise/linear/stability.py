"""What to tell the user when a step has proved too large."""

import math

import numpy as np

from tapwise.core.errors import DivergenceError
from tapwise.core.signals import Array

_TINY = 1e-300


def safe_step(line: Array, size: int) -> float:
    """The LMS step under which no regressor of `size` values from `line` overshoots."""
    energy = np.cumsum(np.abs(line).astype(np.float64) ** 2)
    energy[size:] -= energy[:-size].copy()
    return 1 / max(energy.max(), _TINY)


def peak_power(signal: Array) -> float:
    """The greatest ``|signal|²`` outside gaps."""
    return max(float(np.nanmax(np.abs(signal))) ** 2, _TINY)


def step_too_large(owner: object, step: float, safe: float) -> DivergenceError:
    """The error for a filter that `step` made diverge. It offers `safe`, rounded down."""
    offer = min(safe, step / 2)
    decade = 10.0 ** math.floor(math.log10(offer))
    return DivergenceError(
        f"{type(owner).__name__} diverged with step={step:g} and has been reset; "
        f"step={math.floor(offer / decade) * decade:g} would work on these signals"
    )
