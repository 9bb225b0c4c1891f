"""The facts of one run, for the terminal, for JSON and for the page."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

_UNITS = {"db": "dB", "ppm": "ppm", "hz": "Hz"}
_IN_SAMPLES = ("delay", "first_lag", "horizon")
_MOST_NAMED = 8
_LONG_STEPS = {"day": 86400, "hour": 3600, "minute": 60}


@dataclass
class Summary:
    """What a task did to which signals."""

    task: str
    file: Path = Path()
    columns: list[str] = field(default_factory=list)
    samples: int = 0
    rate: float | None = None
    reference_file: Path | None = None
    reference_columns: list[str] = field(default_factory=list)
    figures: dict[str, list[Any]] = field(default_factory=dict)
    """Each figure by its Python name, with one value for each column."""
    details: dict[str, Any] = field(default_factory=dict)
    """Further plain values, which only JSON shows."""
    notes: list[str] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)

    def describe(self, file: Path, columns: list[str], samples: int, rate: float | None) -> None:
        """Say which signals the task worked on."""
        self.file, self.columns, self.samples, self.rate = file, columns, samples, rate

    def add(self, **figures: Any) -> None:
        """Add figures: each is one number, or one for each column."""
        for name, values in figures.items():
            self.figures[name] = np.broadcast_to(values, len(self.columns)).tolist()

    def as_dict(self) -> dict[str, Any]:
        """Plain values. As in Python, a figure is a number for one column and a list for more."""
        facts = {
            "task": self.task,
            "file": self.file,
            "columns": self.columns,
            "reference_file": self.reference_file,
            "reference_columns": self.reference_columns,
            "samples": self.samples,
            "rate": self.rate,
            **{name: v[0] if len(v) == 1 else v for name, v in self.figures.items()},
            **self.details,
            "notes": self.notes,
            "written": self.written,
        }
        return {name: _plain(value) for name, value in facts.items()}

    def headline(self) -> str:
        """The inputs in one line."""
        line = f"{self.file}: {self.samples:,} samples"
        line += _pace(self.rate) if self.rate else ""
        if self.reference_file is None:
            return line
        names = ", ".join(self.reference_columns[:_MOST_NAMED])
        names += ", ..." * (len(self.reference_columns) > _MOST_NAMED)
        label = "columns" if len(self.reference_columns) > 1 else "column"
        source = "" if self.reference_file == self.file else f" of {self.reference_file}"
        return f"{line}, against {label} {names}{source}"

    def table(self) -> list[list[str]]:
        """A row of headings, then a row for each column."""
        cells = [[_shown(name, value) for value in v] for name, v in self.figures.items()]
        rows = [list(row) for row in zip(self.columns, *cells, strict=True)]
        return [["column", *map(_heading, self.figures)], *rows]


def _pace(rate: float) -> str:
    for unit, seconds in _LONG_STEPS.items():
        if (step := round(1 / rate / seconds, 2)) >= 1:
            return f", one every {step:g} {unit}s" if step > 1 else f", one every {unit}"
    return f" at {rate:,.10g} Hz"


def _heading(name: str) -> str:
    stem, _, unit = name.rpartition("_")
    if unit in _UNITS:
        return f"{stem.replace('_', ' ')} ({_UNITS[unit]})"
    return name.replace("_", " ") + " (samples)" * (name in _IN_SAMPLES)


def _shown(name: str, value: Any) -> str:
    if not isinstance(value, float | complex):
        return "-" if value is None else str(value)
    return f"{value:z.1f}" if name.endswith(("_db", "_ppm")) else f"{value:.4g}"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, complex):
        return {"re": _plain(value.real), "im": _plain(value.imag)}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
