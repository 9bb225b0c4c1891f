"""`tapwise.predict` on files."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tapwise.files import formats
from tapwise.files.recording import Array, Recording, Signals
from tapwise.files.selection import Wanted
from tapwise.jobs.run import FileRun, Progress, keywords
from tapwise.report.summary import Summary
from tapwise.tasks.forecasting import calendar
from tapwise.tasks.prediction import Prediction, predict

_MOST_SHOWN, _MOST_NAMED = 6, 8
_LEAST_COVERAGE = 0.8


def predict_files(
    file: Path,
    *,
    horizon: int = 1,
    column: Wanted = None,
    inputs: Path | None = None,
    input_column: Wanted = None,
    rate: float | None = None,
    output: Path | None = None,
    forecast: Path | None = None,
    report: Path | None = None,
    save_model: Path | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Do what ``tapwise predict`` does."""
    if horizon < 1:
        raise ValueError(f"--horizon must be at least 1, not {horizon}")
    sources, outputs, others = [file, inputs], [output, forecast], [report, save_model]
    with FileRun("predict", sources, outputs, others, force=force, progress=progress) as run:
        x: Signals | None = None
        if inputs or input_column:
            y, x = run.read_pair(file, column, inputs, input_column, rate)
            _check_row_for_row(run, y, x)
        else:
            y = run.read(file, column, rate)
        times = _times(y.recording)
        result = predict(
            y[:],
            horizon=horizon,
            inputs=None if x is None else x[:],
            progress=lambda share: run.tell("Predicting", share),
        )
        labels = None if times is None else calendar.continued(times, horizon)
        _summarize(run.summary, result, labels)

        is_edf = output is not None and output.suffix.lower() == ".edf"  # which holds no gaps
        run.write(output, y, np.nan_to_num(result.predicted) if is_edf else result.predicted)
        if forecast:
            run.write_new(forecast, _table(result, y.names, labels, formats.has_names(forecast)))
        run.save_model(save_model, result.model, y, x)
        if report:
            options = keywords(horizon=horizon) + (", inputs=inputs" if x else "")
            run.report(
                report,
                {"Predictions and forecast": result.plot()},
                signals={"series": y} | ({"inputs": x} if x else {}),
                call=f"tw.predict(series{options})",
            )
    return run.summary


def _check_row_for_row(run: FileRun, y: Signals, x: Signals) -> None:
    if run.reference_rate or len(y) != len(x):
        raise ValueError(
            f"{x.recording.path} ({len(x):,} samples) must have one row for each of "
            f"{y.recording.path} ({len(y):,} samples), at the same rate; cut or resample it"
        )


def _times(recording: Recording) -> Any:
    """The first column that tells the time, as a pandas index, or None."""
    texts = [n for n in range(len(recording.names)) if n not in recording.numeric]
    for place in (*recording.clocks, *texts):
        cells = recording.cells(place)
        times = pd.Index(cells if isinstance(cells, np.ndarray) else cells.to_pandas())
        try:
            calendar.check_order(times)
        except ValueError as problem:
            raise ValueError(f"{recording.path}: {problem}") from None
        if calendar.continued(times, 1) is not None:
            return times.rename(recording.names[place])
    return None


def _summarize(summary: Summary, result: Prediction, labels: Any) -> None:
    summary.add(
        horizon=result.horizon,
        gain_over_persistence_db=result.gain_over_persistence_db,
        gain_over_linear_db=result.gain_over_linear_db,
        coverage=np.round(result.coverage, 3),
    )
    summary.details |= {
        "forecast": result.forecast,
        "forecast_std": result.forecast_std,
        "forecast_times": None if labels is None else _cells(labels),
        "lags": result.lags,
    }
    edges = (part.reshape(result.horizon, -1).T for part in (result.forecast, result.band()[1]))
    for name, values, highs in list(zip(summary.columns, *edges, strict=True))[:_MOST_NAMED]:
        shown = [f"{v:.6g} ± {abs(high - v):.3g}" for v, high in zip(values, highs, strict=True)]
        if len(shown) > _MOST_SHOWN:
            shown[_MOST_SHOWN - 1 : -1] = ["..."]
        summary.notes.append(f"Forecast of {name}, with 90% bands: {', '.join(shown)}")
    if not np.all(result.coverage >= _LEAST_COVERAGE):
        summary.notes.append(
            "The bands are a rough guide: the series is short for this horizon, or has changed."
        )


def _table(result: Prediction, names: list[str], labels: Any, has_names: bool) -> dict[str, Array]:
    """The forecast's columns. A format with no names for them gets the values alone."""
    parts = {"": result.forecast}
    table: dict[str, Array] = {}
    if has_names:
        parts |= dict(
            zip(("_std", "_low", "_high"), (result.forecast_std, *result.band()), strict=True)
        )
        steps = np.arange(1, result.horizon + 1)
        table = {"step": steps} if labels is None else {labels.name: _cells(labels)}
    for k, name in enumerate(names):
        for suffix, values in parts.items():
            heading = name + suffix
            while heading in table:
                heading += "_"
            table[heading] = values.reshape(result.horizon, -1)[:, k]
    return table


def _cells(labels: Any) -> Array:
    if labels.dtype.kind == "f":  # without the rounding errors of adding up steps
        return np.array([float(f"{label:.14g}") for label in labels])
    return np.array(labels if labels.dtype.kind in "iu" else labels.astype(str).tolist())
