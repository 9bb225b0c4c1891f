"""Following a delay that creeps, as it does when two clocks differ."""

from dataclasses import dataclass

MOST_DRIFT = 2e-3

_USUAL_DRIFT, _SLIGHT_DRIFT = 1e-4, 3e-6
_DRIFT_WANDER = 2e-9  # variance a second
_DELAY_WANDER = 3e-11  # seconds² a second
_MOST_DOUBT = 4e-9  # seconds²
_ROUGHNESS = 3.0  # the bins of a block are not independent
_FILTER_ERROR = 1e-10  # seconds²: the filter's own phase is no perfect ruler


@dataclass(slots=True)
class Clock:
    """A Kalman filter for how late to read the reference, in samples, and for its drift."""

    shift: float = 0.0
    drift: float = 0.0
    pace: float = 0.0
    """The drift that is acted on: none, unless it stands clear of its uncertainty."""
    shift_variance: float = 0.0
    covariance: float = 0.0
    drift_variance: float = _USUAL_DRIFT**2

    def correct(self, lag: float, weight: float, rate: float) -> None:
        """Take in that the echo came ``lag / weight`` samples late, with precision `weight`."""
        share = 1 / (weight * (self.shift_variance + _FILTER_ERROR * rate * rate) + _ROUGHNESS)
        variance, covariance = self.shift_variance, self.covariance
        self.shift += share * variance * lag
        if abs(drift := self.drift + share * covariance * lag) < MOST_DRIFT:
            self.drift = drift
        share *= weight
        self.shift_variance -= share * variance * variance
        self.covariance -= share * variance * covariance
        self.drift_variance -= share * covariance * covariance
        square = self.drift * self.drift
        self.pace = self.drift * square / (square + 4 * self.drift_variance + _SLIGHT_DRIFT**2)

    def advance(self, samples: int, rate: float) -> None:
        """Let time pass. Doubt stops growing at a sample or so, beyond which phase misleads."""
        self.shift += samples * self.pace
        if self.shift_variance < _MOST_DOUBT * rate * rate:
            growth = samples * self.drift_variance
            self.shift_variance += samples * (2 * self.covariance + growth + _DELAY_WANDER * rate)
            self.covariance += growth
            self.drift_variance += _DRIFT_WANDER * samples / rate
