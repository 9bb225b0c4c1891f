"""What a summary says when a result suggests that the wrong signals were given."""

from typing import Any

import numpy as np

# Filters and sensors that sit side by side can lead each other by a sample or two.
_LEAST_LEAD = 3
_NOTHING_DB = 0.1


def pairing_hints(
    names: list[str], gain_db: Any, delay: Any, *, first: str, second: str
) -> list[str]:
    """Hints about the signals `names`, called `first`, which `second` was to explain."""
    explained = np.atleast_1d(gain_db) >= _NOTHING_DB
    delays = np.atleast_1d(delay)[explained]
    hints = []
    if not explained.any():
        hints.append(
            f"The {second} explains nothing in the {first}. Check that they were recorded "
            "together, that the right columns are picked, and that the two are not swapped."
        )
    elif not explained.all():
        unexplained = ", ".join(name for name, ok in zip(names, explained, strict=True) if not ok)
        hints.append(f"The {second} explains nothing in {unexplained}.")
    if len(delays) and delays.max() <= -_LEAST_LEAD:
        hints.append(
            f"The {first} comes {-delays.max()} samples before the {second}, so the two are "
            "probably swapped, unless their recorders started at different times."
        )
    return hints
