"""What to tell the user when a step has proved too large."""

import math

import numpy as np

from tapwise.core.errors import DivergenceError
from tapwise.core.signals import Array


def safe_step(line: Array, size: int) -> float:
    """A round LMS step under which no regressor of `size` values from `line` overshoots."""
    energy = np.cumsum(np.abs(line).astype(np.float64) ** 2)
    energy[size:] -= energy[:-size].copy()
    bound = 1 / max(energy.max(), np.finfo(np.float64).tiny)
    decade = 10.0 ** math.floor(math.log10(bound))
    return math.floor(bound / decade) * decade


def step_too_large(owner: object, step: float, remedy: str) -> DivergenceError:
    """The error for a filter that `step` made diverge."""
    return DivergenceError(
        f"{type(owner).__name__} diverged with step={step:g} and has been reset; {remedy}"
    )


def lms_remedy(line: Array, size: int) -> str:
    """Advice for a filter whose step has the units of 1/x²."""
    return f"step={safe_step(line, size):g} would work on this x, and NLMS suits any level"
