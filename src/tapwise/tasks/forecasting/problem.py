"""Between the caller's series, of any type and shape, and the real rows that are predicted."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapwise.core import signals
from tapwise.core.signals import Array
from tapwise.tasks.estimate import as_recording
from tapwise.tasks.forecasting import calendar
from tapwise.tasks.forecasting.past import Past

MAX_HORIZON = 1_000_000
MAX_SERIES = 1024
MAX_INPUTS = 64
MAX_SIZE = 1e150
"""Squares of larger numbers would overflow."""


class Problem:
    """A checked series with its inputs. A complex series counts as two, each the other's input."""

    def __init__(self, series: Any, inputs: Any) -> None:
        self._labelled: Any = series if _is_pandas(series) else None
        if self._labelled is not None:
            calendar.check_order(self._labelled.index)
        self.series = _checked(series, "series", MAX_SERIES)
        self._rows = _real_rows(self.series)
        if (empty := np.isnan(self._rows).all(axis=1)).any():
            column = np.argmax(empty) // (2 if self._is_complex else 1)
            name = f"series[:, {column}]" if self.series.ndim == 2 else "series"
            raise ValueError(f"{name} holds only gaps (NaN); there is nothing to predict from")
        self._inputs = np.empty((0, len(self.series)))
        if inputs is not None:
            given = _checked(inputs, "inputs", MAX_INPUTS)
            signals.check_same_length(self.series, "series", given, "inputs")
            if self._labelled is not None and _is_pandas(inputs):
                calendar.check_same(self._labelled.index, inputs.index)
            self._inputs = _held(_real_rows(given))

    @property
    def _is_complex(self) -> bool:
        return self.series.dtype.kind == "c"

    def pasts(self) -> list[Past]:
        """Each real series from its first value on, with its inputs."""
        pasts = []
        for k, row in enumerate(self._rows):
            inputs, first = self._inputs, int(np.argmax(~np.isnan(row)))
            if self._is_complex:
                inputs = np.vstack([inputs, _held(self._rows[[k ^ 1]])])
            pasts.append(Past(row[first:].copy(), inputs[:, first:]))
        return pasts

    def values(self, rows: Sequence[Array], length: int | None = None) -> Array:
        """One row for each of `pasts` in the form of the series, after NaN up to `length`."""
        table = _columns(rows, length)
        table = table.view(complex) if self._is_complex else table
        return table.reshape(-1, *self.series.shape[1:]).astype(self.series.dtype, copy=False)

    def stds(self, rows: Sequence[Array], length: int | None = None) -> Array:
        """Like `values`, for standard deviations."""
        table = _columns(rows, length)
        table = np.hypot(table[:, ::2], table[:, 1::2]) if self._is_complex else table
        return table.reshape(-1, *self.series.shape[1:]).astype(self.series.real.dtype, copy=False)

    def present(self, values: Array) -> Any:
        """`values` with the labels of the series, if it had any."""
        return values if self._labelled is None else self._like(values, self._labelled.index)

    def future(self, values: Array) -> Any:
        """`values` with labels that follow those of the series, if it had any."""
        if self._labelled is None:
            return values
        return self._like(values, calendar.following(self._labelled.index, len(values)))

    def _like(self, values: Array, index: Any) -> Any:
        pandas, given = sys.modules["pandas"], self._labelled
        if values.ndim == 1:
            return pandas.Series(values, index, name=given.name)
        return pandas.DataFrame(values, index, given.columns)


def _is_pandas(values: object) -> bool:
    pandas = sys.modules.get("pandas")  # whoever holds a Series has imported it
    return pandas is not None and isinstance(values, pandas.Series | pandas.DataFrame)


def _checked(values: Any, name: str, most: int) -> Array:
    signal = as_recording(values, name)
    if signals.channel_count(signal) > most:
        raise ValueError(f"{name} has {signal.shape[1]:,} columns; pick at most {most:,}")
    if (np.abs(signal).astype(float) > MAX_SIZE).any():
        raise ValueError(
            f"{name} has values beyond {MAX_SIZE:g}; use larger units, or NaN for gaps"
        )
    return signal


def _real_rows(signal: Array) -> Array:
    """Columns as rows of float64, with imaginary parts in rows of their own."""
    table = signal.reshape(len(signal), -1)
    if table.dtype.kind == "c":
        table = np.where(np.isnan(table), complex(np.nan, np.nan), table.astype(complex))
        table = np.ascontiguousarray(table).view(float)
    return table.T.astype(float)


def _held(rows: Array) -> Array:
    """Rows with each gap at the value before it.

    A gap at the start takes the first value. That tells no model anything early, as a row that
    has been constant so far is never used.
    """
    present = ~np.isnan(rows)
    places = np.where(present, np.arange(rows.shape[1]), present.argmax(axis=1, keepdims=True))
    return np.nan_to_num(np.take_along_axis(rows, np.maximum.accumulate(places, axis=1), axis=1))


def _columns(rows: Sequence[Array], length: int | None) -> Array:
    table = np.full((length or len(rows[0]), len(rows)), np.nan)
    for k, row in enumerate(rows):
        table[-len(row) :, k] = row
    return table
