"""Range checks for settings. Each returns the value as a plain Python number."""

import math
from numbers import Integral, Real


def whole(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    """A whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    number = int(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most:,}, not {number:,}")
    return number


def positive(name: str, value: object) -> float:
    """A finite number above 0."""
    number = _finite(name, value)
    if number <= 0:
        raise ValueError(f"{name} must be above 0, not {number}")
    return number


def nonnegative(name: str, value: object) -> float:
    """A finite number that is 0 or more."""
    number = _finite(name, value)
    if number < 0:
        raise ValueError(f"{name} must be 0 or more, not {number}")
    return number


def fraction(name: str, value: object) -> float:
    """A number above 0 and at most 1, such as a forgetting factor."""
    number = _finite(name, value)
    if not 0 < number <= 1:
        raise ValueError(f"{name} must be above 0 and at most 1, not {number}")
    return number


def _finite(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)
