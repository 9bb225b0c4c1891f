"""A saved model on a new recording. Nothing is learned."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from tapwise.core.filter import Filter
from tapwise.files import formats
from tapwise.files.models import load
from tapwise.files.recording import Array, Recording, Signals
from tapwise.files.selection import Wanted, pick
from tapwise.files.usage import Usage, read_usage
from tapwise.jobs.run import FileRun, Progress
from tapwise.report.summary import Summary
from tapwise.tasks.cancellation import _resampled
from tapwise.tasks.estimate import decibels, variance

# A mean counts as an offset beyond this share of the standard deviation.
_OFFSET = 0.25
# For a model saved from Python.
_UNKNOWN = Usage(task="", columns=[], reference_columns=[], same_file=False, rate=None)


def apply_files(
    model_file: Path,
    file: Path,
    *,
    column: Wanted = None,
    reference: Path | None = None,
    reference_column: Wanted = None,
    rate: float | None = None,
    reference_rate: float | None = None,
    output: Path | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Do what ``tapwise apply`` does: clean `file`, or simulate a system whose input it holds."""
    if not model_file.is_file():
        raise ValueError(f"{model_file} does not exist; make a model with --save-model")
    model = load(model_file)
    usage = read_usage(model_file) or _UNKNOWN
    if not hasattr(model, "apply") or usage.task not in ("", "cancel", "identify"):
        raise ValueError(
            f"{model_file} holds a {type(model).__name__}, and tapwise apply takes filters and the "
            "models of cancel and identify; open it in Python with tapwise.load"
        )
    inputs = [file, reference]
    with FileRun(
        "apply", inputs, [output], force=force, progress=progress, keep=[model_file]
    ) as run:
        own = run.open(file)
        d: Signals | None
        if usage.task == "cancel" or reference or reference_column:
            if usage.same_file and not reference:
                column = column or usage.columns
                reference_column = reference_column or usage.reference_columns
            elif reference and not usage.same_file:
                column = column or _remembered(own, usage.columns)
                other = run.open(reference)
                reference_column = reference_column or _remembered(other, usage.reference_columns)
            d, x = run.read_pair(file, column, reference, reference_column, rate, reference_rate)
        else:
            x = run.read(file, column or _remembered(own, usage.reference_columns), rate)
            d = _measured(x, usage)
        _check_rate(model_file, usage, run.rate)
        run.tell("Filtering")
        if d is None:
            _write_simulated(run, output, _output(model, x[:], len(x)), x, usage)
        else:
            _compare(run, output, model, d, x, usage)
        run.note_if_unwritten()
    return run.summary


def _remembered(recording: Recording, names: list[str]) -> list[str] | None:
    """The columns that the model was learned on, if the recording has them."""
    try:
        return names if names and pick(recording, names) else None
    except ValueError:
        return None


def _measured(x: Signals, usage: Usage) -> Signals | None:
    """The system's true output, if it is in the file of its input again."""
    if not (usage.same_file and _remembered(x.recording, usage.columns)):
        return None
    y = pick(x.recording, usage.columns)
    return None if {*y.columns} & {*x.columns} else y


def _check_rate(model_file: Path, usage: Usage, rate: float | None) -> None:
    if usage.rate and rate and not math.isclose(usage.rate, rate, rel_tol=1e-3):
        raise ValueError(
            f"{model_file} was learned at {usage.rate:g} Hz and the recording is at {rate:g} Hz; "
            "resample the recording, or learn a model at its rate"
        )


def _filter_in(model: Any) -> Filter[Any] | None:
    """The streaming filter that a model is, or is built around."""
    inner = getattr(model, "linear", model)
    return inner if isinstance(inner, Filter) else None


def _output(model: Any, x: Array, length: int) -> Array:
    """The model's output as ``(length, outputs)``. The input rests after its end."""
    latency = getattr(model, "latency", 0)
    missing = max(0, length + latency - len(x))
    x = np.concatenate([x, np.full((missing, *x.shape[1:]), np.nanmean(x, axis=0), x.dtype)])
    try:
        if live := _filter_in(model):  # its delay line still holds the end of the old recording
            model.apply(np.repeat(x[:1], live.taps, axis=0))
        return model.apply(x)[latency : latency + length].reshape(length, -1)
    except ValueError as problem:
        raise ValueError(
            f"the model cannot take the signals picked as its input x: {problem}"
        ) from problem


def _compare(
    run: FileRun, output: Path | None, model: Any, d: Signals, x: Signals, usage: Usage
) -> None:
    """Write `d` less the model's output, or that output in its place, and say how much it fits."""
    subtract = usage.task != "identify"
    # A causal run takes offsets out before its filter learns, so the filter knows of none.
    centre = usage.task == "cancel" and _filter_in(model) is not None
    reference = x[:]
    if run.rate and run.reference_rate:
        reference = _resampled(reference, run.reference_rate, run.rate, len(d))
    if centre:
        offsets = np.nanmean(reference, axis=0)
        reference = reference - offsets * (abs(offsets) > _OFFSET * np.nanstd(reference, axis=0))
    estimate, measured = _output(model, reference, len(d)), d[:].reshape(len(d), -1)
    if estimate.shape != measured.shape:
        raise ValueError(
            f"the model has {estimate.shape[1]} output(s) for {len(d.names)} signal(s) "
            f"({', '.join(d.names)}); pick as many with --column"
        )
    errors = measured - estimate
    gains = [
        decibels(variance(before, error), variance(error, error))
        for before, error in zip(measured.T, errors.T, strict=True)
    ]
    run.summary.describe(d.recording.path, d.names, len(d), run.rate)
    run.summary.reference_file, run.summary.reference_columns = x.recording.path, x.names
    run.summary.add(**{"reduction_db" if subtract else "fit_db": gains})
    if min(gains) <= 0:
        run.summary.notes.append(
            "The model does not suit this recording. Check the columns, or learn a new model."
        )
    run.write(output, d, errors if subtract else estimate)


def _write_simulated(
    run: FileRun, output: Path | None, values: Array, x: Signals, usage: Usage
) -> None:
    count, source = values.shape[1], x.recording
    names = ["output"] if count == 1 else [f"output{n + 1}" for n in range(count)]
    if len(usage.columns) == count and not any(map(str.isdigit, usage.columns)):
        names = usage.columns
    clocks = source.clocks if output and formats.has_names(output) else []
    times = {source.names[index]: source.cells(index) for index in clocks}
    run.write_new(output, times | dict(zip(names, values.T, strict=True)))
