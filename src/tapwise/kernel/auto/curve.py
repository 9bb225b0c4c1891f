"""A fitted real function, cut down to what is needed to evaluate it many times over."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tapwise.core.signals import Array
from tapwise.kernel.auto import ring
from tapwise.kernel.auto.regression import Samples, fit
from tapwise.kernel.auto.search import round_metric
from tapwise.kernel.auto.state import FRESH, LONG, MEAN, SPREAD, STEADY, Model, State


@dataclass(slots=True)
class Curve:
    """``level + slopes·v + Σ_j heights[j] exp(−|metric v − centres[:, j]|² / 2)``.

    ``v`` is the regressor less `origin`.
    """

    level: float
    origin: Array
    slopes: Array
    metric: Array
    centres: Array
    heights: Array

    @classmethod
    def flat(cls, level: float, origin: Array, slopes: Array) -> Self:
        """A curve with no Gaussians."""
        return cls(level, origin, slopes, np.zeros((0, len(origin))), np.zeros((0, 0)), np.zeros(0))

    @classmethod
    def of_state(cls, state: State) -> Self:
        """The long model of a filter, with the weights that expect no drift."""
        weights = state.experts[STEADY].weights[FRESH].real * state.levels[SPREAD].real
        level = state.levels[MEAN].real
        return cls._of(state.models[LONG], weights, level, state.origin, state.gain)

    @classmethod
    def fitted(cls, rows: Array, targets: Array, reach: float, budget: int) -> Self:
        """One fit, with a round kernel of which the rows span about `reach` widths."""
        shares = np.full(len(rows), 1 / len(rows))
        origin, deviations = ring.moments(rows.T, shares)
        gain, varying = ring.gains(deviations), deviations > 0
        (level,), (spread,) = ring.moments(targets[np.newaxis], shares)
        inputs = np.ascontiguousarray(((rows - origin) * gain).T)
        scaled = (targets[np.newaxis] - level) / (spread or 1)
        samples = Samples.of(inputs, scaled, np.ones(len(rows)), varying)
        metric = round_metric(varying, reach)
        best = fit(samples, metric, budget)
        return cls._of(best.model, spread * best.weights[0], level, origin, gain)

    @classmethod
    def _of(cls, model: Model, weights: Array, level: float, origin: Array, gain: Array) -> Self:
        (constant,), slopes, heights = np.split(weights @ model.transform, [1, 1 + len(origin)])
        level, metric = float(level + constant), model.metric * gain
        return cls(level, origin, slopes * gain, metric, model.centres, heights)
