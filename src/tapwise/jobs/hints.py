"""What a summary says when a result suggests that the wrong signals were given."""

from typing import Any

import numpy as np

# Filters and sensors that sit side by side can lead each other by a sample or two.
_LEAST_LEAD = 3
# The response to a smooth reference spreads to both sides of lag 0 without any lead.
_LEADING_SHARE = 0.7
_NOTHING_DB = 0.1


def pairing_hints(
    names: list[str],
    gain_db: Any,
    result: Any = None,
    *,
    first: str = "primary",
    second: str = "reference",
) -> list[str]:
    """Hints about the signals `names`, called `first`, which `second` was to explain.

    `result` is the task's, with a ``delay`` and a ``model``.
    """
    explained = np.atleast_1d(gain_db) >= _NOTHING_DB
    if not explained.any():
        return [
            f"The {second} explains nothing in the {first}. Check that they were recorded "
            "together, that the right columns are picked, and that the two are not swapped."
        ]
    hints = []
    if not explained.all():
        unexplained = ", ".join(name for name, ok in zip(names, explained, strict=True) if not ok)
        hints.append(f"The {second} explains nothing in {unexplained}.")
    if result is not None and result.delay is not None:
        lead = -np.broadcast_to(result.delay, explained.shape)[explained].max()
        if lead >= _LEAST_LEAD and (lead := _clear_lead(result.model, lead)):
            hints.append(
                f"The {first} comes {lead} samples before the {second}, so the two are probably "
                "swapped, unless their recorders started at different times."
            )
    return hints


def _clear_lead(model: Any, lead: int) -> int:
    """The lead that the response bears out, or 0. With no response to look at, `lead` stands."""
    if getattr(model, "weights", None) is None or getattr(model, "first_lag", 0) >= 0:
        return lead
    lags = model.first_lag + np.arange(len(model.weights))
    energies = (np.abs(model.weights) ** 2).reshape(len(lags), -1).sum(axis=1)
    # The inverse of a path rings for long on both sides, so its first arrival may be far too early.
    for each in (-int(lags[np.argmax(energies)]), lead):
        near = energies * (abs(lags) <= 2 * each)
        if _LEAST_LEAD <= each <= lead and near[lags < 0].sum() >= _LEADING_SHARE * near.sum():
            return each
    return 0
