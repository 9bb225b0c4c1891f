"""The measured samples from which a simulation starts."""

import numpy as np
from numpy.typing import ArrayLike

from tapwise.core import signals
from tapwise.core.signals import Array


def initial_samples(initial: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Check that `initial` can be the first samples of an output of this shape."""
    start = np.atleast_1d(signals.as_numbers(initial, "initial"))
    signals.check_finite(start, "initial", gaps=True)
    if start.shape[1:] != shape[1:] or len(start) > shape[0]:
        raise ValueError(
            f"initial has shape {start.shape}, but must be the first samples of an output of "
            f"shape {shape}"
        )
    return start
