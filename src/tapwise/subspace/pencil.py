"""What the tracking methods hold and hand back.

Every method works on a pencil ``A w = μ B w``, with both covariances at unit level. Which stream
feeds A depends on the method and on the end of the spectrum that is wanted. Only B is loaded, so
a direction that is absent from both streams has μ = 0 and is never taken for a principal one.

Arrays have a first axis of problems, and vectors are rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tapwise.core.compiling import compiled
from tapwise.core.signals import Array
from tapwise.subspace.streams import LEVEL

# What rounding leaves in a covariance, relative to its level.
ROUNDING = 1e-14

# The columns of `Pencil.counts`: the samples in A, those in B, and both at the last exact solution.
IN_TOP, IN_BOTTOM, SOLVED = range(3)


class Pencil(NamedTuple):
    """The state of a method."""

    top: Array
    """A."""
    bottom: Array
    """B itself for the exact method. For the others, a lower triangular W with W B W^H = I."""
    loads: Array
    """The diagonal that loading has added to B so far."""
    counts: Array
    vectors: Array
    """Each w."""
    whitened: Array
    """Each u, such that w = W^H u."""
    ratios: Array
    """Each μ."""
    probe: Array
    """A unit vector with which the neural rule estimates the largest μ."""


class Setup(NamedTuple):
    """What a method needs to know besides its state."""

    starts: Array
    """Fixed pseudo-random vectors, one for each component."""
    loading: float
    noise_on_top: bool
    """Whether the noise feeds A and the signal B."""


class Solutions(NamedTuple):
    """Room for results, ``(problems, rows, components[, channels])``.

    A method writes w, ``R_noise w`` and ``w^H R_signal w`` at unit level; `normalize` finishes.
    """

    vectors: Array
    patterns: Array
    values: Array


def starting_vectors(components: int, channels: int) -> Array:
    """Vectors in general position, the same on every run."""
    return np.random.default_rng(0).standard_normal((components, channels))


def new_pencil(problems: int, starts: Array, dtype: np.dtype[Any]) -> Pencil:
    """The state before any data. The first sample keeps nothing of A or B."""
    components, channels = starts.shape
    return Pencil(
        top=np.zeros((problems, channels, channels), dtype),
        bottom=np.tile(np.eye(channels, dtype=dtype), (problems, 1, 1)),
        loads=np.zeros((problems, channels)),
        counts=np.zeros((problems, 3), np.int64),
        vectors=np.tile(starts.astype(dtype), (problems, 1, 1)),
        whitened=np.zeros((problems, components, channels), dtype),
        ratios=np.zeros((problems, components)),
        probe=np.tile(starts[0].astype(dtype) / np.linalg.norm(starts[0]), (problems, 1)),
    )


def new_solutions(pencil: Pencil, rows: int) -> Solutions:
    """Zeros, which stay wherever a stream has given no data yet."""
    problems, components, channels = pencil.vectors.shape
    shape, dtype = (problems, rows, components, channels), pencil.vectors.dtype
    return Solutions(np.zeros(shape, dtype), np.zeros(shape, dtype), np.zeros(shape[:-1]))


@compiled
def normalize(out: Solutions, rows: Array, signal_steps: Array, noise_steps: Array) -> None:
    """Restore the levels and scale to ``v^H R_noise v = 1``. Sample t has the row ``rows[t]``."""
    vectors, patterns, values = out
    problems, _, components, channels = vectors.shape
    for p in range(problems):
        for t in range(len(rows)):
            row, signal_level, level = rows[t], signal_steps[p, t, LEVEL], noise_steps[p, t, LEVEL]
            if row < 0 or signal_level == 0 or level == 0:
                continue
            for d in range(components):
                power = norm = 0.0
                for k in range(channels):
                    entry = vectors[p, row, d, k]
                    power += (entry.conjugate() * patterns[p, row, d, k]).real
                    norm += entry.real**2 + entry.imag**2
                power = max(power, ROUNDING * norm)  # the noise may have no part in this direction
                values[p, row, d] = max(values[p, row, d], 0.0) / power * (signal_level / level)
                scale = 1 / math.sqrt(power * level)
                for k in range(channels):
                    vectors[p, row, d, k] *= scale
                    patterns[p, row, d, k] *= scale * level
