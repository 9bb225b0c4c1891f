"""Choosing the parts of long records that a costly fit gets to see."""

import numpy as np

from tapwise.core.signals import Array
from tapwise.tasks.estimate import variance

# How much a silent stretch counts, beside an average one.
_QUIET = 0.25


def stretches(outputs: list[Array], budget: int, length: int) -> list[tuple[int, Array]]:
    """About `budget` samples in all, as the index of a record and some times in it.

    They are spread over the records, and lie closer together where the output is lively.
    """
    if sum(map(len, outputs)) <= budget:
        return [(index, np.arange(len(y))) for index, y in enumerate(outputs)]
    pieces = [
        (index, times)
        for index, y in enumerate(outputs)
        for times in np.array_split(np.arange(len(y)), -(-len(y) // length))
    ]
    levels = np.sqrt([variance(outputs[i][times], outputs[i][times]) for i, times in pieces])
    sizes = np.array([len(times) for _, times in pieces])
    worth = np.cumsum(sizes * (levels / (levels.mean() or 1) + _QUIET))
    count = int(np.ceil(budget / sizes.mean()))
    chosen = np.searchsorted(worth, (np.arange(count) + 0.5) / count * worth[-1])
    return [pieces[index] for index in np.unique(chosen)]
