"""Collecting the quantities that ``Filter.adapt`` is asked to record."""

from collections.abc import Iterable

import numpy as np

from tapwise.core.signals import Array


def recorded_names(record: str | Iterable[str], known: tuple[str, ...], owner: str) -> list[str]:
    """The names in `record`, each of which must be `known`."""
    names = [record] if isinstance(record, str) else list(record)
    for name in names:
        if name not in known:
            raise ValueError(f"{owner} cannot record {name!r}; it has {', '.join(known)}")
    return names


def stack_padded(rows: list[Array], like: Array) -> Array:
    """Stack arrays on a new first axis. Those that are shorter than the rest end in zeros."""
    if not rows:
        return np.empty((0, *like.shape), like.dtype)
    if all(row.shape == rows[0].shape for row in rows):
        return np.array(rows)
    stacked = np.zeros((len(rows), max(map(len, rows)), *rows[0].shape[1:]), rows[0].dtype)
    for place, row in zip(stacked, rows, strict=True):
        place[: len(row)] = row
    return stacked
