"""What the steps of AutoFilter's loop share: indices, periods and the record of one sample.

Throughout, ``c`` is the record `State.control`, ``now`` holds what is known of the present
sample, ``u`` is the regressor, and segment ``j`` is the weights from ``bounds[j]`` to
``bounds[j + 1]``. Expert ``[m, i]`` is learner ``m`` cut after ``i`` segments. A learner's
*doubt* is the variance that it expects of its own output. Every constant of the steps is a pure
number or a count of samples, so the signals' units do not matter.
"""

from functools import cache
from typing import Any

import numpy as np

from tapwise.core.compiling import part
from tapwise.core.signals import Array

Record = Any
index = np.uintp  # an unsigned index needs no test for wrapping round, so its loop vectorizes

FAST, SLOW, HEAD = range(LEARNERS := 3)
NOW, RECENT, OLD = range(AGES := 3)  # of the weights; OLD are one to two AGE_PERIODs behind
LIVE, AUDIT = range(2)  # the two watches for coloured noise
SLOTS = 32  # room for every length
WHOLE = SLOTS - 1  # the slot of a learner's uncut output
HEAD_TAPS, HEAD_WEIGHTS = 32, 48  # limits, as the head's cost grows with the square of its size
LATTICE_STAGES = 6
HUGE = 1e150  # samples of more power are not learned: products of them would overflow

# Periods, in samples.
WARM_UP = 3
UPKEEP_PERIOD = 16
AGE_PERIOD = 64
DROP_PERIOD = 256
CAREFUL_SPELL = 4000
REFERENCE_MEMORY = 8000


@cache
def workspace(number: np.dtype[Any]) -> np.dtype[Any]:
    """The type of the record ``now``. Its size is fixed, or each size would be compiled anew."""
    return np.dtype(
        [
            ("outputs", number, (AGES, LEARNERS, SLOTS)),
            ("energy", "f8", (SLOTS,)),  # of the whitened reference in each segment
            ("doubt", "f8", (LEARNERS,)),
            ("heard", "f8"),  # the energy of all segments
            ("mixture", number),
            ("judged_mixture", number),  # of the weights that the experts are judged on
            ("output", number),
            ("awaits_target", "?"),
            ("head_input", number, (HEAD_WEIGHTS,)),
            ("head_direction", number, (HEAD_WEIGHTS,)),
        ]
    )


@part
def square(value: Any) -> float:
    real, imag = np.float64(value.real), np.float64(value.imag)
    return real * real + imag * imag


@part
def set_weight(weights: Array, learner: int, k: int, value: Any) -> None:
    weights[NOW, learner, k] = weights[RECENT, learner, k] = weights[OLD, learner, k] = value


@part
def padded(lengths: int) -> int:
    """Rounded up to whole vectors. A loop to the constant SLOTS would not be vectorized."""
    return (lengths + 7) // 8 * 8
