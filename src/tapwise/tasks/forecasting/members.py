"""The five predictors that are blended, as they stand at one moment."""

import math
from dataclasses import dataclass

import numpy as np

from tapwise.core.compiling import compiled
from tapwise.core.signals import Array
from tapwise.tasks.forecasting.blend import GAP_GROWTH
from tapwise.tasks.forecasting.nonlinear import Learner
from tapwise.tasks.forecasting.past import Autoregression, Extent, Past

ALL = PERSISTENCE, DIRECT_LINEAR, ITERATED_LINEAR, DIRECT_KERNEL, ITERATED_KERNEL = range(5)
"""A direct member leaps over the whole horizon; an iterated one takes a sample at a time."""
LINEAR = slice(DIRECT_KERNEL)
DIRECT = slice(DIRECT_LINEAR, None, 2)

RESPONSE = 512
"""For how many samples the effect of a surprise is followed."""


@dataclass(slots=True)
class Members:
    """The models behind the predictors. Linear ones stand in until there are kernel ones."""

    direct_linear: Autoregression
    iterated_linear: Autoregression
    direct_kernel: Learner | None
    iterated_kernel: Autoregression
    extent: Extent
    linear_power: float
    """The power of the linear model's errors one sample ahead."""
    kernel_share: float
    """That of the kernel model, as a share of it."""

    def bridge(self, past: Past, start: int, stop: int) -> None:
        """Take in the samples from `start` to before `stop`, and fill their gaps."""
        models = (self.iterated_kernel, self.iterated_linear)
        past.bridge(start, stop, models, self._kernel_steps(), self.response(), self.extent)

    def withdraw_kernels(self, guesses: Array, past: Past, origins: Array) -> None:
        """Deep in a gap, let linear members stand in. `guesses` is by origin, lead and member.

        The bridge fades to the mean there, which may be a state that a kernel has never seen.
        """
        deep = origins - past.last_seen[origins] > self._kernel_steps()
        guesses[deep, :, DIRECT_KERNEL:] = guesses[deep, :, DIRECT_LINEAR:DIRECT_KERNEL]

    def _kernel_steps(self) -> int:
        """For how many samples of a gap the kernel model stays ahead of the linear one."""
        return max(math.floor(0.75 - math.log(self.kernel_share, GAP_GROWTH)), 0)

    def response(self) -> Array:
        """How a surprise of 1 carries on through the linear model."""
        terms, curve = self.iterated_linear.terms, self.iterated_linear.curve
        own = terms.columns == 0
        return _response(terms.lags[own], curve.slopes[own])

    def gaps(self, past: Past, origins: Array, leads: Array) -> Array:
        """What `blend.widened` needs, on a last axis after those of origins and leads."""
        missed = (origins - past.last_seen[origins])[:, np.newaxis]
        gaps = np.zeros((len(origins), len(leads), 3))
        if missed.any():
            squares = self.response() ** 2
            sums, late = np.cumsum(squares), squares[RESPONSE // 2 :].mean()
            gaps[..., 0] = missed
            for place, steps in ((1, leads), (2, leads + missed)):
                variances = sums[steps.clip(max=RESPONSE) - 1] + late * (steps - RESPONSE).clip(0)
                gaps[..., place] = np.sqrt(self.linear_power * variances)
        return gaps


@compiled
def _response(lags: Array, slopes: Array) -> Array:
    response = np.zeros(RESPONSE)
    response[0] = 1.0
    for n in range(1, RESPONSE):
        total = 0.0
        for k in range(len(lags)):
            if lags[k] <= n:
                total += slopes[k] * response[n - lags[k]]
        # A fit to few samples may be unstable, which the series is unlikely to be.
        response[n] = min(max(total, -((n + 1.0) ** 3)), (n + 1.0) ** 3)
    return response
