"""A loudspeaker's distortion, as a broken line applied to the reference before the room."""

import numpy as np

from tapwise.core.signals import Array
from tapwise.linear.echo.arrivals import through

KNOTS = (-0.6, -0.35, -0.18, -0.07, 0.0, 0.07, 0.18, 0.35, 0.6)  # shares of the peak
STRAIGHT = np.eye(len(KNOTS) + 1)[0]
"""The sizes of the `terms` when there is no distortion."""

_MEMORY = 0.9
_STIFFNESS = 30.0  # samples' worth of belief that there is no bend
_OUTGROWN = 1.3


def terms(x: Array, peak: float) -> Array:
    """`x`, then its parts beyond each knot, on a new first axis."""
    bends = [(np.maximum if knot > 0 else np.minimum)(x - knot * peak, 0) for knot in KNOTS]
    return np.array([x, *bends])


class LiveCurve:
    """The curve that best explained the past, given the path as it was then known."""

    def __init__(self) -> None:
        self._peak = 0.0
        self._sizes = STRAIGHT.copy()
        self._products = np.zeros((len(self._sizes), len(self._sizes) + 1))

    def __call__(self, x: Array) -> Array:
        return np.tensordot(self._sizes, terms(x, self._peak), 1).astype(x.dtype)

    def learn(self, x: Array, d: Array, response: Array) -> None:
        """`x`, ``(channels, n)``, starts ``len(response)`` samples before `d`."""
        if (peak := float(abs(x).max())) > _OUTGROWN * self._peak:
            self._peak, self._products[:] = peak, 0
            self._sizes[:] = STRAIGHT
        shapes = terms(x.astype(float), self._peak)
        rows = np.diff(np.vstack([through(shapes, response), d]))
        rows = rows[:, ~np.isnan(rows[-1])]
        error = np.sum((rows[-1] - self._sizes @ rows[:-1]) ** 2)
        if not error > 0:
            return
        self._products = _MEMORY * self._products + rows[:-1] @ rows.T * (rows.shape[1] / error)
        ridge = np.diag([1e-9, *[_STIFFNESS] * len(KNOTS)])
        sizes = np.linalg.solve(self._products[:, :-1] + ridge, self._products[:, -1])
        # The path keeps the overall gain: the new curve's echo is as strong as the old one's.
        old, new = (each @ self._products[:, :-1] @ self._sizes for each in (self._sizes, sizes))
        if new > 0.5 * old > 0:
            self._sizes = sizes * (old / new)
