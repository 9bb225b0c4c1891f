"""Recursive least squares, with an inverse correlation matrix that cannot wind up.

Choose it for short filters on strongly coloured signals. It costs ``2 · size²`` multiply-adds a
sample and holds ``size²`` numbers, where size is taps times channels.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tapwise.core.compiling import compiled, part
from tapwise.core.settings import Setting, fraction, optional, positive, whole
from tapwise.core.signals import Array
from tapwise.linear.base import LinearFilter

MAX_SIZE = 8192

# The fields of `levels`: samples learned; long-run mean powers of x and d; recent powers of x and
# the error; and the factor by which the stored matrix is to be multiplied to give P.
_HEARD, _MEAN_X, _MEAN_D, _RECENT_X, _RECENT_E, _SCALE = range(6)

_RECENT = 0.01
_GREATEST_RISE = 1000.0  # of a sample over the long-run mean, so that a spike sets no level
_OPENING = 256  # samples
_PRIOR = 100.0  # the path's power over the most that noise may add to the weights' error
_MOST_SHARE = 0.01  # of what the signal itself adds to the correlation matrix
_LEAST_SHARE = 1e-9  # likewise; this bounds the condition number
_LOST_DIGITS = 1e12


@dataclass
class _State:
    weights: Array
    inverse: Array  # 64 bits at any precision: in 32 it soon stops being positive definite
    levels: Array


class RLS(LinearFilter[_State]):
    """Recursive least squares: converges in about ``2 · taps`` samples, whatever the colour of x.

    ::

        g = P conj(u) / (forgetting + uᵀ P conj(u))
        w += g e
        P = (P − g uᵀ P) / forgetting

    In the textbook form, P grows without bound in every direction that x does not excite, and
    silence or a tone ends in NaN. Here a diagonal entry of P that passes a bound is brought back
    by a made-up observation that agrees with the weights. Well-excited input never reaches it.

    Parameters
    ----------
    taps
        Samples of each channel in the regressor ``u``.
    forgetting
        The filter remembers about ``1 / (1 − forgetting)`` samples, which should be several
        times `taps`. At 1 it forgets nothing.
    ridge
        P starts as ``I / ridge``. By default both that and the bound follow the signals'
        levels, so the filter ignores units and keeps its weights when x fades into the noise.
    initial
        Starting weights; zero by default.

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal(100)
    >>> f = RLS(2)
    >>> run = f.adapt(x, np.convolve(x, [0.5, -0.25])[:100])
    >>> f.weights.round(3)
    array([ 0.5 , -0.25])
    """

    self_tuning = True
    forgetting = Setting(fraction)
    ridge = Setting(optional(positive))

    def __init__(
        self,
        taps: int,
        *,
        forgetting: float | None = None,
        ridge: float | None = None,
        initial: ArrayLike | None = None,
    ) -> None:
        super().__init__(whole("taps", taps, most=MAX_SIZE), initial=initial)
        self.forgetting = 1 - 1 / max(1000, 10 * self.taps) if forgetting is None else forgetting
        self.ridge = ridge

    def _new_state(self, channels: int, dtype: np.dtype[Any]) -> _State:
        size = self.taps * channels
        if size > MAX_SIZE:
            raise ValueError(
                f"RLS is limited to {MAX_SIZE:,} weights, and {self.taps} taps of {channels:,} "
                "channels are more; use AutoFilter or NLMS, or transpose x if time runs across it"
            )
        inverse = np.zeros((size, size), np.result_type(dtype, np.float64))
        return _State(np.zeros(size, dtype), inverse, np.zeros(_SCALE + 1))

    def _learn(self, state: _State, line: Array, d: Array, output: Array, trace: Array) -> None:
        arrays = state.weights, state.inverse, state.levels
        _learn(*arrays, line, self._channels, d, output, self.forgetting, self.ridge or 0.0)


@compiled
def _learn(
    weights: Array,
    inverse: Array,
    levels: Array,
    line: Array,
    channels: int,
    d: Array,
    output: Array,
    forgetting: float,
    ridge: float,
) -> None:
    """P is kept as ``levels[_SCALE] · inverse``, so that forgetting changes one number."""
    size = len(weights)
    gain = np.empty(size, inverse.dtype)
    for n in range(len(d)):
        u = line[(len(d) - 1 - n) * channels :]
        y, energy, path_gain = inverse.dtype.type(0), 0.0, 0.0
        for k in range(size):
            y += weights[k] * u[k]
            energy += _power(u[k])
            path_gain += _power(weights[k])
        output[n] = y
        if np.isnan(d[n]) or energy < 1e-280:
            continue
        error = d[n] - y

        _follow_levels(levels, energy / size, _power(d[n]), _power(error))
        bound = 1 / _least_information(levels, path_gain, size, forgetting, ridge)
        if levels[_SCALE] == 0:
            _restart(inverse, levels, 1 / ridge if ridge else bound / 2)
        _hold_down(inverse, bound / levels[_SCALE], gain)

        spread = _project(inverse, u, gain) * levels[_SCALE]
        if not 0 < spread < _LOST_DIGITS:  # x has leapt, and the update would be all rounding
            _restart(inverse, levels, np.sqrt(_LOST_DIGITS) / energy)
            spread = _project(inverse, u, gain) * levels[_SCALE]
        share = levels[_SCALE] / (forgetting + spread)
        for k in range(size):
            weights[k] += gain[k] * (share * error)
        _downdate(inverse, gain, share)

        levels[_SCALE] /= forgetting
        if levels[_SCALE] > 100:
            _fold_scale(inverse, levels)


@part
def _project(inverse: Array, u: Array, gain: Array) -> float:
    """Set ``gain = inverse · conj(u)`` and return ``uᵀ gain``."""
    spread = 0.0
    for i in range(len(gain)):
        total = inverse.dtype.type(0)
        for j in range(len(gain)):
            total += inverse[i, j] * np.conj(u[j])
        gain[i] = total
        spread += (u[i] * total).real
    return spread


@part
def _downdate(inverse: Array, gain: Array, share: float) -> None:
    """``inverse −= share · gain · gainᴴ``."""
    for i in range(len(gain)):
        row = share * gain[i]
        for j in range(len(gain)):
            inverse[i, j] -= row * np.conj(gain[j])


@part
def _follow_levels(levels: Array, power_x: float, power_d: float, power_e: float) -> None:
    levels[_HEARD] += 1
    rate = 1 / levels[_HEARD]
    for mean, power in ((_MEAN_X, power_x), (_MEAN_D, power_d)):
        if levels[_HEARD] < _OPENING and power > 0:  # the spike may have come first
            levels[mean] = min(levels[mean], _GREATEST_RISE * power)
        limit = _GREATEST_RISE * levels[mean]
        levels[mean] += rate * ((min(power, limit) if limit > 0 else power) - levels[mean])
    levels[_RECENT_X] += max(rate, _RECENT) * (power_x - levels[_RECENT_X])
    levels[_RECENT_E] += max(rate, _RECENT) * (power_e - levels[_RECENT_E])


@part
def _least_information(
    levels: Array, path_gain: float, size: int, forgetting: float, ridge: float
) -> float:
    """The least that may be known of any one weight: the inverse of the bound on P."""
    memory = min(levels[_HEARD], 1 / (1 - forgetting))
    least = _LEAST_SHARE * memory * max(levels[_RECENT_X], 1e-24 * levels[_MEAN_X])
    if ridge:  # stay with the textbook for as long as the arithmetic allows
        return min(least, 1e-6 * ridge)
    # Noise scatters each weight by its power times P, which must stay small beside the path.
    most = _MOST_SHARE * memory * levels[_MEAN_X]
    noise = _PRIOR * size * levels[_RECENT_E]
    path_gain = max(path_gain, levels[_MEAN_D] / levels[_MEAN_X])
    return max(least, noise / path_gain if noise < most * path_gain else most)


@part
def _hold_down(inverse: Array, bound: float, column: Array) -> None:
    """Observe each weight whose variance has passed `bound`, to bring it to half of that."""
    for k in range(len(column)):
        variance = inverse[k, k].real
        if variance > bound:
            for i in range(len(column)):
                column[i] = inverse[i, k]
            kept = max(0.5 * bound / variance, 1e-6)  # a larger stride would cancel every digit
            _downdate(inverse, column, (1 - kept) / variance)


@compiled
def _restart(inverse: Array, levels: Array, variance: float) -> None:
    for i in range(len(inverse)):
        for j in range(len(inverse)):
            inverse[i, j] = variance if i == j else 0.0
    levels[_SCALE] = 1.0


@part
def _fold_scale(inverse: Array, levels: Array) -> None:
    """Multiply the scale in, and clear the asymmetry of rounding, which forgetting amplifies."""
    for i in range(len(inverse)):
        for j in range(i + 1):
            mean = (inverse[i, j] + np.conj(inverse[j, i])) * (levels[_SCALE] / 2)
            inverse[i, j], inverse[j, i] = mean, np.conj(mean)
    levels[_SCALE] = 1.0


@part
def _power(value: Any) -> float:
    wide = value * 1.0
    return (wide * np.conj(wide)).real
