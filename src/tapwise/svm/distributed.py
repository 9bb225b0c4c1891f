"""Fitting on Dask collections. The rows stay where they are, and the model is the local one.

There are three passes for each target: a hash of every row, to find copies; the sample on which
the atoms are chosen; and the sum of every partition's `Moments`. Each is a graph of pure
functions, so Dask can repeat any part that is lost with a worker.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from tapwise.core.signals import Array
from tapwise.svm import screening
from tapwise.svm.chunks import Moments, Refit

# How many sums one task adds. The order is fixed, so rounding does not depend on the cluster.
_FAN_IN = 8


def in_row_blocks(estimator: BaseEstimator, X: Any, y: Any) -> tuple[da.Array, da.Array]:
    """Features and targets in the same blocks of whole rows, each checked when it is computed.

    The estimator is told the number of features, and their names if they have any.
    """
    x, y = _sized(X), _sized(y)
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y) or not (x.size and y.size):
        raise ValueError(
            f"X has shape {x.shape} and y has shape {y.shape}; "
            "give X as (n, features), and y as (n,) or (n, targets)"
        )
    columns = pd.DataFrame(columns=getattr(X, "columns", range(x.shape[1])), index=[0])
    validate_data(estimator, columns, skip_check_array=True)
    rows = (x if dask.is_dask_collection(X) else y).chunks[0]
    x, y = (
        array.rechunk((rows, -1)[: array.ndim]).map_blocks(
            _checked, name_in_errors, meta=np.empty((0,) * array.ndim)
        )
        for array, name_in_errors in ((x, "X"), (y, "y"))
    )
    return x, y


def _sized(data: Any) -> da.Array:
    if hasattr(data, "to_dask_array"):
        return data.to_dask_array(lengths=True)
    array = data if isinstance(data, da.Array) else da.from_array(np.asarray(data))
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _checked(block: Any, name: str) -> Array:
    return check_array(
        block, dtype=np.float64, ensure_2d=False, ensure_min_samples=0, input_name=name
    )


class PartitionedRows:
    """What `tapwise.svm.rows.Rows` does, for arrays from `in_row_blocks`."""

    def __init__(self, x: da.Array, y: da.Array) -> None:
        self._x, self._y = x, y
        keys = x.map_blocks(screening.row_keys, drop_axis=1, meta=np.empty(0, np.uint64))
        keys, targets = dask.compute(keys, y)
        # Two halves of a row's hash stand in for the row.
        halves = keys.view(np.uint32).reshape(-1, 2).astype(np.float64)
        self._kept = screening.without_copies(halves, targets)
        self._targets = targets
        self._starts = np.cumsum([0, *x.chunks[0]])

    def __len__(self) -> int:
        return len(self._kept)

    def take(self, rows: Array) -> tuple[Array, Array]:
        """The features and targets of some rows, in the order given."""
        wanted = self._kept[rows]
        parts = dask.compute(*self._picked(self._x, np.sort(wanted)))
        return np.vstack(parts)[wanted.argsort().argsort()], self._targets[wanted]

    def moments(self, refit: Refit, standardized: Callable[[Any], Any]) -> Moments:
        """The sums over all the rows."""
        shared = dask.delayed(refit, traverse=False)
        blocks = (self._picked(array, self._kept) for array in (self._x, standardized(self._y)))
        sums = [dask.delayed(Refit.moments)(shared, *pair) for pair in zip(*blocks, strict=True)]
        while len(sums) > 1:
            groups = (sums[start : start + _FAN_IN] for start in range(0, len(sums), _FAN_IN))
            sums = [dask.delayed(reduce)(operator.add, group) for group in groups]
        return sums[0].compute()

    def _picked(self, array: da.Array, rows: Array) -> list[Any]:
        """The blocks that hold any of the sorted `rows`, each cut down to them."""
        shares = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        blocks = zip(
            array.to_delayed().ravel(), self._starts, array.chunks[0], shares, strict=False
        )
        return [
            block if len(share) == size else block[share - start]
            for block, start, size, share in blocks
            if len(share)
        ]
