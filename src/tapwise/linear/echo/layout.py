"""The sizes that a sample rate calls for."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tapwise.linear.frequency.partitions import Partitions

LOOKAHEAD = 16
"""Samples that the interpolator needs on either side of a place in the reference."""

_EMPHASIS_HZ = 110
_PRIOR_SECONDS = 0.025  # the prior expects a path's power to fall by 1/e in this time
_PRIOR_FLOOR = 0.002
_LEAD_SECONDS = 0.005


@dataclass(frozen=True, slots=True)
class Layout:
    """How a room filter is cut up."""

    rate: float
    block: int
    partitions: int
    taps: int
    emphasis: float
    """Both signals pass ``1 − emphasis · z⁻¹``, which roughly whitens speech."""
    lead: int
    """How many taps come before the strongest part of the path."""

    @classmethod
    def fitting(cls, rate: float, longest_block: float, tail: float) -> Self:
        """The longest block that transforms quickly, and `tail` seconds of partitions."""
        block = max(
            size
            for odd in (1, 3, 5, 9, 15, 45)
            for size in (odd * 2**twos for twos in range(3, 14))
            if size <= longest_block
        )
        partitions = max(1, round(tail * rate / block))
        emphasis = math.exp(-2 * math.pi * _EMPHASIS_HZ / rate)
        return cls(
            rate, block, partitions, partitions * block, emphasis, round(_LEAD_SECONDS * rate)
        )

    def blocks(self, seconds: float) -> int:
        """How many blocks last about so long."""
        return max(1, round(seconds * self.rate / self.block))

    def empty_filter(self, channels: int, onset: float = 0.0) -> Partitions:
        """A filter that knows nothing, for a path that may start up to `onset` seconds into it.

        Audio needs no more than 32 bits.
        """
        times = np.maximum(np.arange(self.partitions) * self.block / self.rate - onset, 0)
        prior = np.maximum(np.exp(-times / _PRIOR_SECONDS), _PRIOR_FLOOR)
        return Partitions.empty(prior, channels, self.block, np.dtype(np.float32))
