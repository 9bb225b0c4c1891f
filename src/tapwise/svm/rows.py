"""The rows of a fit, whether they are in memory or spread over a cluster."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tapwise.core.signals import Array
from tapwise.svm import screening
from tapwise.svm.chunks import Moments, Refit

if TYPE_CHECKING:
    from tapwise.svm.distributed import PartitionedRows


class Rows:
    """Features and targets in memory, with copied rows counted once."""

    def __init__(self, x: Array, y: Array) -> None:
        kept = screening.without_copies(x, y)
        self._x, self._y = (x[kept], y[kept]) if len(kept) < len(x) else (x, y)

    def __len__(self) -> int:
        return len(self._x)

    def take(self, rows: Array) -> tuple[Array, Array]:
        """The features and targets of some rows, in the order given."""
        return self._x[rows], self._y[rows]

    def moments(self, refit: Refit, standardized: Callable[[Array], Array]) -> Moments:
        """The sums over all the rows."""
        return refit.summed_moments(self._x, standardized(self._y))


def is_lazy(data: object) -> bool:
    """Whether this is a Dask collection, without importing Dask."""
    return hasattr(type(data), "__dask_graph__")


def rows_of(x: Any, y: Any) -> "Rows | PartitionedRows":
    """The rows of two NumPy arrays, or of two Dask arrays."""
    if isinstance(x, np.ndarray):
        return Rows(x, y)
    from tapwise.svm.distributed import PartitionedRows

    return PartitionedRows(x, y)
