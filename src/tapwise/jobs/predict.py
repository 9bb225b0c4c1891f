"""`tapwise.predict` on files."""

from pathlib import Path

import numpy as np

from tapwise.files import formats
from tapwise.files.recording import Signals
from tapwise.files.selection import Wanted
from tapwise.jobs.forecasts import Forecast, next_times
from tapwise.jobs.run import FileRun, Progress, keywords
from tapwise.report.summary import Summary
from tapwise.tasks.prediction import Prediction, predict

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
        labels = next_times(y.recording, horizon)
        result = predict(
            y[:],
            horizon=horizon,
            inputs=None if x is None else x[:],
            progress=lambda share: run.tell("Predicting", share),
        )
        ahead = Forecast(y.names, result.forecast, result.forecast_std, labels)
        _summarize(run.summary, result, ahead)

        is_edf = output is not None and output.suffix.lower() == ".edf"  # which holds no gaps
        run.write(output, y, np.nan_to_num(result.predicted) if is_edf else result.predicted)
        if forecast:
            run.write_new(forecast, ahead.table(has_names=formats.has_names(forecast)))
        run.save_model(save_model, result.model, y, x)
        if report:
            from tapwise.plots.parts import name_rows
            from tapwise.report.figures import prediction_figures

            overview = result.plot()
            name_rows(overview.axes[::2], y.names)
            options = keywords(horizon=horizon) + (", inputs=inputs" if x else "")
            run.report(
                report,
                {"Predictions and forecast": overview}
                | prediction_figures(y[:], result.predicted, horizon, y.names, run.rate),
                signals={"series": y} | ({"inputs": x} if x else {}),
                call=f"tw.predict(series{options})",
                sounds={"Series": y, "Predicted": result.predicted},
            )
    return run.summary


def _check_row_for_row(run: FileRun, y: Signals, x: Signals) -> None:
    if run.reference_rate or len(y) != len(x):
        raise ValueError(
            f"{x.recording.path} ({len(x):,} samples) must have one row for each of "
            f"{y.recording.path} ({len(y):,} samples), at the same rate; cut or resample it"
        )


def _summarize(summary: Summary, result: Prediction, ahead: Forecast) -> None:
    summary.add(
        horizon=result.horizon,
        gain_over_persistence_db=result.gain_over_persistence_db,
        gain_over_linear_db=result.gain_over_linear_db,
        coverage=np.round(result.coverage, 3),
    )
    ahead.tell(summary)
    summary.details["lags"] = result.lags
    if not np.all(result.coverage >= _LEAST_COVERAGE):
        summary.notes.append(
            "The bands are a rough guide: the series is short for this horizon, or has changed."
        )
