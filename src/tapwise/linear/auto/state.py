"""What AutoFilter remembers between samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tapwise.core.signals import Array
from tapwise.linear.auto.loop import (
    AGES,
    FAST,
    HEAD,
    HEAD_TAPS,
    HEAD_WEIGHTS,
    LEARNERS,
    SLOTS,
    SLOW,
)

MAX_TAPS = 2**16  # its segments must fit in SLOTS


@dataclass
class State:
    """The state of one output."""

    weights: Array
    """``(age, learner, weight)``, the last axis laid out like the delay line."""
    covariance: Array
    """Of the head learner's weights."""
    control: Array
    """One record, with the fields that `new_state` lists."""
    channel_levels: Array
    decorrelator: Array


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
        ("slow_standing", "f8"),  # the slow learner's mean trust of late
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
    head = edges[head_segments] * channels
    return State(
        weights=np.zeros((AGES, LEARNERS, edges[-1] * channels), dtype),
        covariance=np.zeros((head, head), number),
        control=control,
        channel_levels=np.zeros(channels),
        decorrelator=np.eye(channels, dtype=number),
    )
