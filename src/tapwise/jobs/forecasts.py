"""A forecast as a table and as lines of a summary, labelled with the times that follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tapwise.files.recording import Array, Recording
from tapwise.report.summary import Summary
from tapwise.tasks.forecasting import calendar
from tapwise.tasks.forecasting.blend import BAND

_MOST_SHOWN, _MOST_NAMED = 6, 8


@dataclass
class Forecast:
    """The next values of some signals and their deviations, each ``(horizon[, signals])``."""

    names: list[str]
    values: Array
    stds: Array
    labels: Any
    """From `next_times`."""

    def tell(self, summary: Summary) -> None:
        """Put the forecast in a summary."""
        summary.details |= {
            "forecast": self.values,
            "forecast_std": self.stds,
            "forecast_times": None if self.labels is None else _cells(self.labels),
        }
        for name, values, stds in self._columns()[:_MOST_NAMED]:
            shown = [f"{v:.6g} ± {BAND * std:.3g}" for v, std in zip(values, stds, strict=True)]
            if len(shown) > _MOST_SHOWN:
                shown[_MOST_SHOWN - 1 : -1] = ["..."]
            summary.notes.append(f"Forecast of {name}, with 90% bands: {', '.join(shown)}")

    def table(self, *, has_names: bool) -> dict[str, Array]:
        """The columns to write. A format with no names for them gets the values alone."""
        table: dict[str, Array] = {}
        if has_names and self.labels is None:
            table["step"] = np.arange(1, len(self.values) + 1)
        elif has_names:
            table[self.labels.name] = _cells(self.labels)
        for name, values, stds in self._columns():
            band = {"_std": stds, "_low": values - BAND * stds, "_high": values + BAND * stds}
            for suffix, cells in ({"": values} | (band if has_names else {})).items():
                heading = name + suffix
                while heading in table:
                    heading += "_"
                table[heading] = cells
        return table

    def _columns(self) -> list[tuple[str, Array, Array]]:
        parts = (part.reshape(len(part), -1).T for part in (self.values, self.stds))
        return list(zip(self.names, *parts, strict=True))


def next_times(recording: Recording, horizon: int) -> Any:
    """How the first column that tells the time goes on, as a pandas index, or None."""
    texts = [n for n in range(len(recording.names)) if n not in recording.numeric]
    for place in (*recording.clocks, *texts):
        cells = recording.cells(place)
        times = pd.Index(cells if isinstance(cells, np.ndarray) else cells.to_pandas())
        try:
            calendar.check_order(times)
        except ValueError as problem:
            raise ValueError(f"{recording.path}: {problem}") from None
        if times.dtype.kind in "iuf" and not times.dropna().is_monotonic_increasing:
            continue  # such as the months of each year
        if (labels := calendar.continued(times, horizon)) is not None:
            return labels.rename(recording.names[place])
    return None


def _cells(labels: Any) -> Array:
    if labels.dtype.kind == "f":  # without the rounding errors of adding up steps
        return np.array([float(f"{label:.14g}") for label in labels])
    return np.array(labels if labels.dtype.kind in "iu" else labels.astype(str).tolist())
