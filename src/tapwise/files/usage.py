"""How a command used a model, kept in the model's file so that it can be used that way again."""

import json
import zipfile
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np

_ENTRY = "usage"


@dataclass
class Usage:
    """The task that learned a model, and the columns and rate that it was given."""

    task: str
    columns: list[str]
    reference_columns: list[str]
    same_file: bool
    """Whether the reference was in the file of the primary."""
    rate: float | None
    lead_column: int | None = 0
    """The place among the signals of the first that the summary names: a beam's reference."""


def add_usage(path: Path, usage: Usage) -> None:
    """Add an entry to a saved model, which ``tapwise.load`` passes over."""
    with zipfile.ZipFile(path, "a") as archive, archive.open(f"{_ENTRY}.npy", "w") as entry:
        np.save(entry, json.dumps(asdict(usage)))


def read_usage(path: Path) -> Usage | None:
    """The usage of a model that has been loaded, or None if no command saved it."""
    with np.load(path) as archive:
        if _ENTRY not in archive:
            return None
        stored = json.loads(str(archive[_ENTRY]))
    return Usage(**{field.name: stored.get(field.name) for field in fields(Usage)})
