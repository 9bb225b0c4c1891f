"""Constellations, by name or as points."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tapwise.core import signals
from tapwise.core.signals import Array

MOST_POINTS = 4096

_ALIASES = {"bpsk": "pam2", "qpsk": "qam4", "psk4": "qam4", "psk2": "pam2", "nrz": "pam2"}
_SAME = 1e-3  # points this close, in units of their deviation, are one point
_MOST_COMPARED = 256


@dataclass
class Constellation:
    """Distinct points. The engine works on them centred and scaled to unit power."""

    given: Array

    @cached_property
    def centre(self) -> complex:
        return complex(self.given.mean())

    @cached_property
    def size(self) -> float:
        return float(self.given.std())

    @cached_property
    def points(self) -> Array:
        return (self.given - self.centre) / self.size

    @cached_property
    def is_real(self) -> bool:
        return not np.iscomplexobj(self.given)

    @cached_property
    def spacing(self) -> float:
        """The least distance between two points."""
        return min(abs(self.points[k + 1 :] - p).min() for k, p in enumerate(self.points[:-1]))

    @cached_property
    def symmetry(self) -> int:
        """How many turns map the points onto themselves."""
        ring = np.count_nonzero(abs(abs(self.points) - abs(self.points).max()) < _SAME)
        orders = (order for order in range(ring, 0, -1) if ring % order == 0)
        return next(n for n in orders if _holds(self.points, self.points * np.exp(2j * np.pi / n)))

    def nearest_turn(self, direction: complex) -> complex:
        """Of the turns that map the points onto themselves, the nearest to `direction`."""
        share = 2 * np.pi / self.symmetry
        return complex(np.exp(1j * share * np.round(np.angle(direction) / share)))

    @cached_property
    def grid(self) -> Array:
        """The corner, pitch and last column and row, if the points fill a grid; else nothing."""
        corner = complex(self.points.real.min(), self.points.imag.min())
        cells = (self.points - corner) / self.spacing
        last = np.round([cells.real.max(), cells.imag.max()])
        if abs(cells - cells.round()).max() > 1e-9 or (last + 1).prod() != len(cells):
            return np.empty(0)
        return np.array([corner.real, corner.imag, self.spacing, *last])


def constellation_of(wanted: str | ArrayLike, training: Array | None = None) -> Constellation:
    """The points of a name, in the units of `training` if it has any; or the points given."""
    if isinstance(wanted, str):
        points = named_points(wanted)
        points = points if training is None else _in_units_of(training, points)
    else:
        points = signals.as_numbers(wanted, "constellation")
        signals.check_finite(points, "constellation")
        if points.ndim != 1:
            raise ValueError(
                f"constellation must be a name or a list of points, not of shape {points.shape}; "
                "write a point as a complex number"
            )
        points = np.unique(points.astype(complex))
        if not 2 <= len(points) <= MOST_POINTS:
            raise ValueError(
                f"constellation must have 2 to {MOST_POINTS:,} distinct points, not {len(points):,}"
            )
    is_real = abs(points.imag).max() < 1e-9 * abs(points).max()
    return Constellation(np.sort(points.real if is_real else points))


def named_points(name: str) -> Array:
    """The points of bpsk, qpsk, 8psk, 16qam, pam4 and the like, with unit mean power."""
    plain = re.sub(r"[\s_-]", "", name).casefold()
    plain = re.sub(r"^(\d+)(\D+)$", r"\2\1", plain)
    match = re.fullmatch(r"(psk|qam|pam)(\d{1,4})", _ALIASES.get(plain, plain))
    count = int(match[2]) if match else 0
    bits = count.bit_length() - 1
    if (
        not match
        or not 2 <= count <= MOST_POINTS
        or (match[1] == "qam" and (count != 2**bits or bits in (1, 3)))
    ):
        raise ValueError(
            f"there is no constellation called {name!r}; use bpsk, qpsk, 8psk, 16qam, 32qam, "
            "64qam, 256qam, pam4 or the like, or give the points"
        )
    if match[1] == "psk":
        return np.exp(2j * np.pi * np.arange(count) / count)
    if match[1] == "pam":
        points = np.arange(1.0 - count, count, 2)
    else:  # a square, or for an odd number of bits a larger square less its corners
        side = math.isqrt(count) if bits % 2 == 0 else 3 * math.isqrt(count // 8)
        levels = np.arange(1.0 - side, side, 2)
        points = np.add.outer(levels, 1j * levels).ravel()
        points = points[np.argsort(np.minimum(abs(points.real), abs(points.imag)))[:count]]
    return points / np.sqrt(np.mean(abs(points) ** 2))


def _in_units_of(training: Array, points: Array) -> Array:
    """Scale and turn named points so that they hold the training symbols, such as ±1 and ±3."""
    known = training[~np.isnan(training)][:_MOST_COMPARED]
    level = np.sqrt(np.mean(abs(known) ** 2)) if len(known) else 0.0
    if not level:
        return points
    # A preamble that uses a few of the points, or none, does not show how they all lie.
    if len(np.unique(np.round(known / level, 2))) > min(len(points), len(known)) / 2:
        factors = known[np.argmax(abs(known))] / points[abs(points) > 0]
        oddness = abs(np.log(abs(factors) / level)).round(6) + 1e-3 * abs(np.angle(factors))
        for factor in (1, *factors[np.argsort(oddness)[:64]]):
            if _holds(points, known / factor):
                return points * factor
    return points if 0.7 < level < 1.4 else points * level


def _holds(points: Array, values: Array) -> bool:
    return bool(abs(values[:_MOST_COMPARED, np.newaxis] - points).min(axis=1).max() < 10 * _SAME)
