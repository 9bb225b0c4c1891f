"""What text and Parquet tables share: their columns are Arrow arrays."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tapwise.files.recording import Array

_TIME_OF_DAY = r"^\s*(?:[\d./-]+[ T])?(?P<h>\d{1,2}):(?P<m>\d\d):(?P<s>\d\d(?:\.\d+)?)\s*$"


def seconds_of(cells: pa.ChunkedArray) -> Array | None:
    """Dates or times of day as seconds from the first, or None if the cells are something else."""
    if pa.types.is_temporal(cells.type) and not pa.types.is_time(cells.type):
        stamps = cells.to_numpy()
        return (stamps - stamps[0]) / np.timedelta64(1, "s")
    first = str(cells[0]).strip()
    if not re.match(r"\d+[-:./]\d+[-:./]\d", first):
        return None
    text = pc.replace_substring(pc.utf8_trim_whitespace(pc.cast(cells, "string")), ",", ".")
    for zone in (None, "UTC"):
        try:
            return seconds_of(pc.cast(text, pa.timestamp("ns", zone)))
        except pa.ArrowInvalid:
            pass
    # The order of day and month is unknown, but the time of day is enough for a rate.
    parts = pc.extract_regex(text, _TIME_OF_DAY)
    if parts.null_count:
        return None
    hours, minutes, seconds = (pc.cast(part, "float64").to_numpy() for part in parts.flatten())
    return np.unwrap(3600 * hours + 60 * minutes + seconds, period=86_400)
