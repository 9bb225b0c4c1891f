"""The kernel RLS tracker: a Gaussian process that forgets, on a fixed budget."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tapwise.core.compiling import compiled, part
from tapwise.core.settings import fraction
from tapwise.core.signals import Array
from tapwise.kernel.algebra import (
    aligned_zeros,
    dot,
    multiply,
    pad,
    padded,
    scale,
    split_add,
    split_dot,
    split_get,
    split_set,
    squared,
    subtract_outer,
)
from tapwise.kernel.basis import (
    Basis,
    BasisFilter,
    append,
    find_coefficients,
    find_diagonal,
    least_useful,
    project,
    replace,
)
from tapwise.kernel.expansion import checked_ridge


@dataclass(eq=False)
class _Posterior(Basis):
    covariance: Array
    """Of the weights, in units of `power`. The prior is the identity."""
    power: float = 1.0
    evidence: float = 0.0
    """How many samples `power` rests on, after forgetting."""


class KRLST(BasisFilter[_Posterior]):
    """Kernel RLS tracker: follows a noisy, changing system on few centres, with error bars.

    It holds the mean ``μ`` and covariance ``Σ`` of a Gaussian process at its centres, with
    ``κ(u, c) = exp(−|u − c|² / (2 width²))``. Each sample it forgets towards the prior,

        μ ← √forgetting · μ          Σ ← forgetting · Σ + (1 − forgetting) · K

    adds ``u`` as a centre by Bayes' rule, and beyond `budget` drops the centre with the least
    ``|K⁻¹μ| / diag(K⁻¹)``. A sample costs O(budget²).

    Record ``"std"`` for the predicted standard deviation of each error, gaps included. It scales
    with a running estimate of the signal's power, which starts at 1.

    Parameters
    ----------
    width
        By default ``√(taps · channels)``, which suits signals of unit power.
    forgetting
        1 for a system that does not change.
    noise
        The power of the noise over that of the signal.
    jitter
        Added to the diagonal of ``K``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.standard_normal(2000)
    >>> run = KRLST(1).adapt(x, np.tanh(x) + 0.1 * rng.standard_normal(2000), record="std")
    >>> round(float(run.history["std"][-500:].mean()), 1)
    0.1

    References
    ----------
    Van Vaerenbergh, Lázaro-Gredilla and Santamaría, "Kernel recursive least-squares tracker for
    time-varying regression", IEEE Transactions on Neural Networks and Learning Systems 23(8), 2012.
    """

    _traced: ClassVar[dict[str, type]] = {"size": int, "std": float}
    _remedy: ClassVar[tuple[str, float]] = ("jitter", 1e-6)

    def __init__(
        self,
        taps: int,
        *,
        width: float | None = None,
        budget: int = 100,
        forgetting: float = 0.999,
        noise: float = 0.01,
        jitter: float = 1e-6,
    ) -> None:
        super().__init__(taps, width=width, budget=budget)
        self.forgetting = fraction("forgetting", forgetting)
        self.noise = checked_ridge("noise", noise)
        self.jitter = checked_ridge("jitter", jitter)

    def _new_state(self, channels: int, dtype: np.dtype[Any]) -> _Posterior:
        return _Posterior(*self._basis(channels, dtype), self._square())

    def _loop(
        self, state: _Posterior, line: Array, stride: int, d: Array, output: Array, trace: Array
    ) -> None:
        state.size, state.power, state.evidence = _adapt(
            state.centres, state.coefficients, state.weights, state.root, state.covariance,
            state.size, state.power, state.evidence,
            self.budget, self._rate, self.forgetting, self.noise, self.jitter,
            line, stride, d, output, trace,
        )  # fmt: skip


@part
def _reflect(covariance: Array, size: int, normal: Array, scratch: Array) -> None:
    """``covariance = R covariance R`` with ``R = I − normal normalᵀ``."""
    multiply(covariance, size, normal, scratch, False)
    half = 0.5 * dot(normal, scratch, size)
    for j in range(size):
        scratch[j] -= half * normal[j]
    pad(scratch, size)
    for i in range(size):
        a, b = normal[i], scratch[i]
        for j in range(padded(size)):
            covariance[i, j] -= a * scratch[j] + b * normal[j]


@compiled
def _adapt(
    centres: Array,
    coefficients: Array,
    weights: Array,
    root: Array,
    covariance: Array,
    size: int,
    power: float,
    evidence: float,
    budget: int,
    rate: float,
    forgetting: float,
    noise: float,
    jitter: float,
    line: Array,
    stride: int,
    d: Array,
    output: Array,
    trace: Array,
) -> tuple[int, float, float]:
    features, gain = aligned_zeros(len(root)), aligned_zeros(len(root))
    normal, diagonal, is_stale = aligned_zeros(len(root)), aligned_zeros(len(root)), True
    fade = math.sqrt(forgetting)
    for n in range(len(d)):
        u = line[(len(d) - 1 - n) * stride :]
        novelty = jitter + max(project(centres, root, size, rate, u, features, gain, False), 0.0)
        output[n] = split_dot(weights, features, size)
        multiply(covariance, size, features, gain, False)
        if len(trace):
            doubt = max(dot(features, gain, size), 0.0)
            trace[n, 1] = math.sqrt(power * (noise + novelty + doubt))

        if d[n] == d[n]:
            # Forget. The covariance follows below, in the same pass as its update.
            for row in range(len(weights)):
                scale(weights[row], size, fade)
            for j in range(size):
                gain[j] = forgetting * gain[j] + (1.0 - forgetting) * features[j]
            error = d[n] - fade * output[n]
            variance = noise + novelty + max(dot(features, gain, size), 0.0)

            # Add the coordinate of a centre at u, which starts from the prior.
            gain[size] = gap = math.sqrt(novelty)
            split_set(weights, size, 0j)
            for j in range(size):
                covariance[size, j] = covariance[j, size] = 0.0
            covariance[size, size] = 1.0

            # Observe the target.
            deviation = math.sqrt(variance)
            scale(gain, size + 1, 1.0 / deviation)
            split_add(weights, error * (1.0 / deviation), gain, size + 1)
            subtract_outer(covariance, size + 1, forgetting, gain, gain)
            for j in range(size + 1):
                covariance[j, j] += 1.0 - forgetting
            evidence = forgetting * evidence + 1.0
            power += (squared(error) / variance - power) / evidence

            # Keep the centre if there is room, or if another is less useful.
            if size < budget:
                append(centres, root, size, u, features, gap)
                size += 1
            else:
                find_coefficients(root, weights, size, coefficients)
                if is_stale:
                    find_diagonal(root, size, diagonal)
                weight = split_get(weights, size)
                index = least_useful(
                    root, coefficients, diagonal, size, features, gap, weight, gain
                )
                is_stale = index < size
                if index < size:
                    replace(centres, root, weights, size, index, u, features, gap, normal, gain)
                    _reflect(covariance, size + 1, normal, gain)
        if len(trace):
            trace[n, 0] = size
    find_coefficients(root, weights, size, coefficients)
    return size, power, evidence
