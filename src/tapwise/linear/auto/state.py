"""What AutoFilter remembers between samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tapwise.core.signals import Array
from tapwise.linear.auto.layout import (
    AGES,
    FAST,
    HEAD,
    HEAD_TAPS,
    HEAD_WEIGHTS,
    LATTICE_STAGES,
    LEARNERS,
    SLOTS,
    SLOW,
    workspace,
)

MAX_TAPS = 2**16  # its segments must fit in SLOTS
# A reference of less energy is silence: dividing by it could overflow.
_FAINTEST = {"f": 1e-29, "F": 1e-29, "d": 1e-140, "D": 1e-140}


@dataclass
class State:
    """The state of one output."""

    weights: Array
    """``(age, learner, weight)``, the last axis laid out like the delay line."""
    trend: Array
    """Where the slow learner's weights have been heading."""
    covariance: Array
    """Of the head learner's weights."""
    control: Array
    """One record, with the fields that `new_state` lists."""
    channel_levels: Array
    decorrelator: Array

    @cached_property
    def loop_arguments(
        self,
    ) -> tuple[Array, Array, Array, Array, Array, Array, Array, Array, float]:
        """The first arguments of `loop.run`, with room to work in. They are never saved."""
        size, channels = len(self.trend), len(self.decorrelator)
        return (
            self.control,
            self.weights,
            self.trend,
            self.covariance,
            self.decorrelator,
            segment_edges(size // channels) * channels,
            np.zeros(1, workspace(self.covariance.dtype)),
            np.zeros(size, self.trend.dtype),
            _FAINTEST[self.trend.dtype.char],
        )

    @cached_property
    def one_sample(self) -> tuple[Array, Array]:
        """Room for the target and the output of a single sample."""
        return np.zeros(1, self.trend.dtype), np.zeros(1, self.trend.dtype)


def segment_edges(max_taps: int) -> Array:
    """The lengths on offer: 0, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, ..., `max_taps`."""
    inner = sorted([2, 4, *(base << shift for base in (8, 12) for shift in range(14))])
    return np.array([0, *(edge for edge in inner if edge < max_taps - 1), max_taps])


def new_state(edges: Array, channels: int, dtype: np.dtype[Any]) -> State:
    """The state before any learning. Only the weights are held in the signals' precision."""
    number = np.result_type(dtype, np.float64)
    fields = [
        ("belief", "f8", (LEARNERS, SLOTS)),  # in each learner, cut after so many segments
        ("trust", "f8", (LEARNERS,)),  # the belief in each learner, at any length
        ("proof", "f8"),  # how much of the target the slow learner's old weights cancel
        ("proven", "?"),
        ("credit", "f8"),  # the log odds that the mixture holds a true path
        ("admitted", "f8"),  # the share of it that the output takes
        ("reflection", number, (LATTICE_STAGES,)),  # these three are the whitening lattice
        ("stage_power", "f8", (LATTICE_STAGES,)),
        ("backward", number, (2, LATTICE_STAGES)),
        ("last_news", number),
        ("variance", "f8", (2, SLOTS)),  # of a fast or slow weight in each segment
        ("profile", "f8", (SLOTS,)),  # how the fast learner shares its step among segments
        ("reach", "i8", (LEARNERS,)),  # how many segments each learner adapts
        ("leader", "i8"),
        ("length", "i8"),  # the leader's best number of segments
        ("learned", "i8"),  # the count of samples learned, which is the clock for the next two
        ("search_began", "i8"),
        ("careful_until", "i8"),
        ("noise", "f8"),  # the usual squared error
        ("floor", "f8"),  # the least that it has been of late
        ("peak", "f8"),  # the greatest power that the target has kept up of late
        ("errors", "f8", (16,)),  # the latest squared errors, as a ring
        ("targets", "f8", (4,)),  # likewise
        ("reference_level", "f8"),
        ("reference_colour", number),  # the mean likeness of neighbouring samples
        ("noise_colour", number, (2,)),  # likewise, for each watch
        ("last_residual", number, (2,)),
    ]
    control, segments = np.zeros(1, fields), len(edges) - 1
    head_segments = np.sum(edges[1:] <= min(HEAD_TAPS, HEAD_WEIGHTS // channels))
    control["reach"][0, [FAST, SLOW, HEAD]] = segments, segments, head_segments
    control["belief"][0, :, : segments + 1] = 1 / (LEARNERS * (segments + 1))
    control["profile"][0, :segments] = 1 / edges[1:]
    control["admitted"] = 1
    head = edges[head_segments] * channels
    return State(
        weights=np.zeros((AGES, LEARNERS, edges[-1] * channels), dtype),
        trend=np.zeros(edges[-1] * channels, dtype),
        covariance=np.zeros((head, head), number),
        control=control,
        channel_levels=np.zeros(channels),
        decorrelator=np.eye(channels, dtype=number),
    )
