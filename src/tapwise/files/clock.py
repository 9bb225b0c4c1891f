"""Finding the columns that tell the time, and the sample rate that they imply."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from tapwise.files.recording import Array, Recording

_TIME = re.compile(
    r"(?:(?:elapsed|relative|rel|sample|unix|epoch)\W*_?)?"
    r"(?:time\W*_?stamps?|date\W*_?time|times?|zeit|temps|tiempo|date|datum|elapsed)"
    r"(?:[\W_]+(?:in[\W_]+)?(?P<unit>.*?)\W*)?"
)
_COUNTERS = {"", "index", "idx", "sample", "samples", "n", "k", "row", "unnamed: 0", "#", "frame"}
_SECONDS = {
    1.0: ("s", "sec", "secs", "second", "seconds"),
    1e-3: ("ms", "msec", "millis", "milliseconds"),
    1e-6: ("us", "µs", "μs", "usec", "micros", "microseconds"),
    1e-9: ("ns", "nanoseconds"),
    60.0: ("min", "minute", "minutes"),
    3600.0: ("h", "hour", "hours"),
    86400.0: ("day", "days"),
}
_UNITS = {name: seconds for seconds, names in _SECONDS.items() for name in names}
# A count since 1970 shows its unit by its size.
_EPOCH_UNITS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3))
# These may be seconds, or the days that spreadsheets count from 1900.
_SERIAL_DAYS = (25_000, 75_000)
_LONGEST_STEP = 1.75  # times the usual one; beyond it, rows are missing
_LEAST_RAMP = 8


def find_clocks(
    recording: Recording,
    *,
    units: Sequence[str] = (),
    stamps: Callable[[int], Array | None] = lambda index: None,
) -> None:
    """Fill in ``recording.clocks`` and, if it has none, ``recording.rate``.

    `units` is the row below the names, and `stamps` gives a column of dates in seconds.
    """
    for index, name in enumerate(recording.names):
        if index in recording.numeric:
            unit = units[index] if index < len(units) else ""
            is_clock, seconds = _numeric_clock(recording, index, name.strip().lower(), unit)
        else:
            seconds = stamps(index)
            is_clock = seconds is not None
        if is_clock:
            recording.clocks.append(index)
        if seconds is not None and recording.rate is None:
            recording.rate = _rate(recording, index, seconds)


def _numeric_clock(
    recording: Recording, index: int, name: str, unit: str
) -> tuple[bool, Array | None]:
    """Whether a column is a clock, and its readings in seconds if their unit can be told."""
    named = _TIME.fullmatch(name)
    # These are also names of signals, such as a temperature.
    maybe = re.fullmatch(r"(?:t|ts)(?:[\W_]+(?P<unit>.*?)\W*)?", name) or name in _UNITS
    if index == 0 and not maybe and unit.strip("()[]").lower() in _UNITS:
        maybe, name = True, unit
    if not (named or maybe or index == 0 or name in _COUNTERS):
        return False, None
    try:
        values = recording.column(index)
    except ValueError:  # a cell is no number, which matters only to a signal
        return bool(named), None
    if np.iscomplexobj(values):
        return False, None
    values = values.astype(np.float64)
    steps = np.diff(values[np.isfinite(values)])
    rises = bool(len(steps) and steps.min() >= 0 and np.count_nonzero(steps) > 1)
    if named or (maybe and rises):
        match = named or maybe
        stated = match["unit"] if isinstance(match, re.Match) else name
        stated = (stated or unit).strip("()[] -").lower()
        if not len(steps):
            return True, None
        if not rises and stated not in ("", *_UNITS):
            return False, None
        scale = _UNITS.get(stated) if stated else _unstated_unit(name, values)
        return True, None if scale is None else (values - np.nanmin(values)) * scale
    is_ramp = rises and len(steps) >= _LEAST_RAMP and np.ptp(steps) < 0.02 * steps.mean()
    if is_ramp and name not in _COUNTERS and len(recording.numeric) > 1:
        recording.notes.append(
            f"Column {recording.names[index]} of {recording.path} rises evenly, "
            "so it was taken for time and not for a signal."
        )
    return bool(is_ramp and len(recording.numeric) > 1), None


def _unstated_unit(name: str, values: Array) -> float | None:
    if re.search("dat|stamp", name) and _SERIAL_DAYS[0] < np.nanmin(values) < _SERIAL_DAYS[1]:
        return None
    return next((unit for size, unit in _EPOCH_UNITS if np.nanmin(values) > size), 1.0)


def _rate(recording: Recording, index: int, seconds: Array) -> float | None:
    rows = np.flatnonzero(np.isfinite(seconds))
    # Coarse stamps repeat, so measure between the rows at which they change.
    changes = rows[1:][np.diff(seconds[rows]) != 0]
    rows = changes if len(changes) < len(rows) - 1 else rows
    if len(rows) < 2:
        return None
    spans, counts = np.diff(seconds[rows]), np.diff(rows)
    steps = spans / counts
    usual = np.median(steps)
    if usual <= 0:
        return None
    # Rounded stamps alternate between two steps, the longer of which may be twice the shorter.
    longest = max(_LONGEST_STEP * usual, 1.01 * np.quantile(steps, 0.95))
    even = (steps > 0) & (steps <= longest)
    if not even.all():
        recording.notes.append(
            f"{recording.path}, {recording.place(rows[1:][~even][0])}: {recording.names[index]} "
            "jumps here, but rows are taken as evenly spaced; a row with empty signals marks a gap."
        )
    rate = counts[even].sum() / spans[even].sum()
    doubt = max(np.ptp(spans[even]) / spans[even].sum(), 1e-9)
    roundings = (float(f"{rate:.{digits}g}") for digits in range(1, 12))
    return next(rounded for rounded in roundings if abs(rounded - rate) <= doubt * rate)
