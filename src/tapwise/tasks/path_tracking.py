"""Following a path that changes too quickly for blocks, sample by sample from both ends."""

from dataclasses import dataclass

import numpy as np

from tapwise.core.compiling import compiled
from tapwise.core.signals import Array
from tapwise.tasks.lags import lagged, moving_sum, power
from tapwise.tasks.regression import Regression
from tapwise.tasks.trust import trust_in

_STEPS = (2.0, 0.6, 0.2, 0.06, 0.02, 0.006)
_TRIAL_STEPS = (0.2, 0.02)
# The ages of the weights that make the output, in samples: the youngest that is safe is used.
_AGES = (2, 32, 256, 2048)
_CELL = 16
# Standard errors by which the output of a trial must be correlated with the error.
_PROMISING = 4.0
# Tracking must cut the error's power by this share...
_WORTHWHILE = 0.05
# ...and a decoy reference may achieve this share of its gain at most.
_DECOY_SHARE = 0.2


@dataclass(eq=False)
class Tracked:
    """What tracking adds to the path."""

    output: Array
    weights: Array
    """The addition at the end of the recording, ``(taps, channels)``."""
    gain: float
    """The natural logarithm of the factor by which the error's power falls."""


def track(problem: Regression, lags: range, error: Array) -> Tracked | None:
    """The part of `error` that a quickly changing path explains, or None if there is none.

    A quick filter can also predict a coloured wanted signal from its own latest updates. So the
    output comes from old weights, old enough that a decoy reference achieves next to nothing.
    """
    trust = trust_in(error, problem.usable(lags), unexplained=True)
    if np.count_nonzero(trust) < 16 * _CELL or trust.max() > 1e12:
        return None
    real = _Tracker(problem.rows, lags, error, trust)
    decoy = None
    for age in _AGES:
        if not real.is_promising(age):
            return None
        step, tracked = real.best(age)
        if tracked.gain < _WORTHWHILE:
            return None
        decoy = decoy or _Tracker(_decoy(problem.rows), lags, error, trust)
        if decoy.two_sided(step, age).gain < _DECOY_SHARE * tracked.gain:
            return tracked
    return None


def _decoy(rows: Array) -> Array:
    """A reference of the same kind that is unrelated to the primary, even if it is a tone."""
    count = rows.shape[1]
    return rows[:, (np.arange(count) * 16 // 15 + count * 3 // 8) % count]


class _Tracker:
    def __init__(self, rows: Array, lags: range, error: Array, trust: Array) -> None:
        kind = np.complex64 if np.iscomplexobj(error) else np.float32
        past = lagged(rows, lags, 0, len(error))
        self.shape = (len(lags), len(rows))
        self.line = past.T.astype(kind, order="C").ravel()
        self.energy = moving_sum(power(past).sum(axis=0), len(lags)).clip(0)
        self.error = np.where(trust > 0, error, 0).astype(kind)
        self.trust = trust
        self.usual = float(trust @ self.energy / np.count_nonzero(trust)) or 1.0
        self.weight = trust.astype(np.float32)
        self.starts = np.arange(0, len(error), _CELL)
        self.before = self._cells(power(self.error))

    def one_sided(self, step: float, age: int, backwards: bool) -> tuple[Array, Array]:
        # The Kalman gain for weights whose uncertainty is fixed and the same in all directions.
        gains = step * self.trust / (self.usual + step * self.trust * self.energy)
        output = np.empty_like(self.error)
        weights = np.zeros((3, self.shape[0] * self.shape[1]), output.dtype)
        _run(
            self.line,
            self.shape[1],
            self.error,
            gains.astype(np.float32),
            age,
            backwards,
            weights,
            output,
        )
        return output, weights[0].reshape(self.shape)[::-1]

    def is_promising(self, age: int) -> bool:
        """Whether a cheap trial's output is correlated with the error beyond chance."""
        for step in _TRIAL_STEPS:
            output, _ = self.one_sided(step, age, backwards=False)
            products = self._cells((output.conj() * self.error).real)
            if products.sum() > _PROMISING * np.linalg.norm(products):
                return True
        return False

    def best(self, age: int) -> tuple[float, Tracked]:
        """Walk from a middle step to the one that gains most."""
        middle = len(_STEPS) // 2
        best, tracked = middle, self.two_sided(_STEPS[middle], age)
        for direction in (-1, 1):
            while 0 <= best + direction < len(_STEPS):
                trial = self.two_sided(_STEPS[best + direction], age)
                if trial.gain <= tracked.gain:
                    break
                best, tracked = best + direction, trial
            if best != middle:
                break
        return _STEPS[best], tracked

    def two_sided(self, step: float, age: int) -> Tracked:
        """Mix a pass from each end by their local errors: their lags cancel, a switch is sharp."""
        (forward, weights), (backward, _) = (
            self.one_sided(step, age, way) for way in (False, True)
        )
        first, second = (
            _smoothed(self._cells(power(self.error - output)), 9) ** 2 + 1e-30
            for output in (forward, backward)
        )
        output = backward + self._spread(second / (first + second)) * (forward - backward)
        # Where the path stands still, the passes add only noise; regression finds those places.
        agreement = _smoothed(self._cells((output.conj() * self.error).real), 129)
        size = _smoothed(self._cells(power(output)), 129)
        output *= self._spread((agreement / (size + 1e-30)).clip(0, 1.5))
        after = self._cells(power(self.error - output))
        floor = 0.01 * _CELL
        gain = np.log((self.before + floor) / (after + floor)).sum() * _CELL
        return Tracked(output, weights, float(gain / np.count_nonzero(self.trust)))

    def _cells(self, values: Array) -> Array:
        return np.add.reduceat(self.weight * values, self.starts).astype(float)

    def _spread(self, cells: Array) -> Array:
        return np.repeat(cells.astype(np.float32), _CELL)[: len(self.error)]


def _smoothed(cells: Array, width: int) -> Array:
    half = width // 2
    return np.convolve(cells, np.hanning(width + 2)[1:-1])[half : half + len(cells)]


@compiled
def _run(
    line: Array,
    channels: int,
    d: Array,
    gains: Array,
    age: int,
    backwards: bool,
    weights: Array,
    output: Array,
) -> None:
    """LMS with a given gain for each sample. The output uses weights `age` to 2·`age` old."""
    current, recent, old = weights[0], weights[1], weights[2]
    size = len(current)
    for step in range(len(d)):
        n = len(d) - 1 - step if backwards else step
        if step % age == 0:
            for k in range(size):
                old[k] = recent[k]
                recent[k] = current[k]
        u = line[n * channels : n * channels + size]
        estimate = aged = output.dtype.type(0)
        for k in range(size):
            estimate += current[k] * u[k]
            aged += old[k] * u[k]
        output[n] = aged
        change = gains[n] * (d[n] - estimate)
        for k in range(size):
            current[k] += change * u[k].conjugate()
