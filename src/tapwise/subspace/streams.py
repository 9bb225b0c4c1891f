"""The two streams of a tracker: checking blocks, and weighing their samples.

Each covariance is held at unit level (its trace equals its channel count) with the true level
beside it, so the arithmetic is the same in any units. `weigh` turns a sample into what the
methods need for that: ``R ← keep · R + scaled scaled^H``.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tapwise.core import signals
from tapwise.core.compiling import compiled
from tapwise.core.signals import Array

# Powers are sums of squares, which must stay within the range of 64 bits.
MAX_AMPLITUDE = 1e140
_SILENT_POWER = 1e-290
# Added to every scaled sample, so that a dead channel does not decay into slow denormal numbers.
_TRICKLE = 1e-50

# The columns of `Weighed.steps`. A gain of 0 marks a sample that is skipped.
KEEP, GAIN, LEVEL = range(3)


class Sums(NamedTuple):
    """The running sums of one stream, with a row for each problem of the batch."""

    weight: Array
    """The weights so far, each faded by those that came after it."""
    level: Array
    """The mean power of a channel."""
    mean: Array


class Weighed(NamedTuple):
    """A block of one stream, ready to be added to its covariance."""

    scaled: Array
    """``(problems, n, channels)``"""
    steps: Array
    """``(problems, n, 3)``: the share of R to keep, the sample's gain, and the level after it."""


def as_block(values: ArrayLike, name: str) -> Array:
    """Return finite numbers of shape ``(n, *batch, channels)``."""
    block = signals.as_numbers(values, name)
    if block.ndim < 2 or 0 in block.shape[1:]:
        raise ValueError(
            f"{name} must have shape (n, *batch, channels), not {block.shape}; "
            f"a single sample is {name}[None]"
        )
    flat = block.ravel("K")
    if not float(np.vdot(flat, flat).real) < MAX_AMPLITUDE**2:  # one quick pass for good blocks
        signals.check_finite(block, name)
        if (peak := float(np.abs(block).max())) > MAX_AMPLITUDE:
            raise ValueError(f"{name} reaches {peak:.3g}; scale it to below {MAX_AMPLITUDE:g}")
    return block


def as_weights(values: ArrayLike | None, name: str, shape: tuple[int, ...]) -> Array:
    """Return weights from 0 to 1, ``(n, problems)``, for samples of `shape`, ``(n, *batch)``."""
    flat = (shape[0], math.prod(shape[1:]))
    if values is None:
        return np.ones(flat)
    weights = signals.as_numbers(values, name)
    check_weights(weights, name)
    if weights.shape in ((), shape[:1]):
        return np.full(flat, weights[..., np.newaxis])
    if weights.ndim != len(shape) or any(
        given not in (1, size) for given, size in zip(weights.shape, shape, strict=True)
    ):
        shapes = f"{shape[:1]} or {shape}" if len(shape) > 1 else f"{shape}"
        raise ValueError(f"{name} must be a number or have shape {shapes}, not {weights.shape}")
    return np.broadcast_to(weights, shape).reshape(flat)


def check_weights(weights: Array, name: str) -> None:
    """Raise a ``ValueError`` unless every weight is from 0 to 1."""
    if weights.dtype.kind == "c":
        raise ValueError(f"{name} must be real, from 0 to 1; take its magnitude")
    if weights.size and not (weights.min() >= 0 and weights.max() <= 1):
        signals.check_finite(weights, name)
        raise ValueError(
            f"{name} must be from 0 to 1, but runs from {weights.min():g} to {weights.max():g}; "
            "clip or rescale it"
        )


def weigh(block: Array, weights: Array, sums: Sums, forgetting: float, center: bool) -> Weighed:
    """Advance the running sums over a block ``(n, problems, channels)``.

    A silent or unweighted sample is skipped, and nothing is forgotten for it.
    """
    count, problems, channels = block.shape
    scaled = np.zeros((problems, count, channels), sums.mean.dtype)
    steps = np.empty((problems, count, 3))
    block, weights = np.ascontiguousarray(block, scaled.dtype), np.array(weights, float, order="C")
    _weigh(block, weights, *sums, forgetting, center, scaled, steps)
    return Weighed(scaled, steps)


@compiled
def _weigh(
    block: Array,
    weights: Array,
    total_weight: Array,
    level: Array,
    mean: Array,
    forgetting: float,
    center: bool,
    scaled: Array,
    steps: Array,
) -> None:
    count, problems, channels = block.shape
    for p in range(problems):
        for t in range(count):
            steps[p, t, KEEP], steps[p, t, GAIN], steps[p, t, LEVEL] = 1.0, 0.0, level[p]
            weight = weights[t, p]
            if weight == 0:
                continue
            power = 0.0
            for k in range(channels):
                scaled[p, t, k] = sample = block[t, p, k]
                power += sample.real**2 + sample.imag**2
            if power < _SILENT_POWER:
                continue
            past = (1 - (1 - forgetting) * weight) * total_weight[p]
            total_weight[p] = past + weight
            gain = share = weight / total_weight[p]
            if center:  # Welford's recursion
                power, share = 0.0, gain * (1 - gain)
                for k in range(channels):
                    scaled[p, t, k] = deviation = block[t, p, k] - mean[p, k]
                    mean[p, k] += gain * deviation
                    power += deviation.real**2 + deviation.imag**2
            if share * power < _SILENT_POWER:
                continue
            kept = (1 - gain) * level[p]
            level[p] = kept + share * power / channels
            scale = math.sqrt(share / level[p])
            for k in range(channels):
                scaled[p, t, k] = scale * scaled[p, t, k] + _TRICKLE
            steps[p, t, KEEP], steps[p, t, GAIN] = kept / level[p], gain
            steps[p, t, LEVEL] = level[p]
