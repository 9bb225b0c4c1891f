"""`tapwise.identify` on files."""

from itertools import product
from pathlib import Path

import numpy as np

from tapwise.files import formats
from tapwise.files.recording import Array, Signals
from tapwise.files.selection import Wanted
from tapwise.jobs.hints import pairing_hints
from tapwise.jobs.run import FileRun, Progress, keywords
from tapwise.report.summary import Summary
from tapwise.tasks.identification import Identification, NonlinearIdentification, identify

_POOR_DB = 3.0


def identify_files(
    measured: Path,
    *,
    column: Wanted = None,
    reference: Path | None = None,
    reference_column: Wanted = None,
    rate: float | None = None,
    nonlinear: bool = False,
    output: Path | None = None,
    simulated: Path | None = None,
    report: Path | None = None,
    save_model: Path | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Do what ``tapwise identify`` does. The reference is the system's input."""
    inputs, outputs, others = [measured, reference], [output, simulated], [report, save_model]
    with FileRun("identify", inputs, outputs, others, force=force, progress=progress) as run:
        y, x = run.read_pair(measured, column, reference, reference_column, rate)
        _check_simultaneous(run, y, x)
        run.tell("Identifying")
        result = identify(x[:], y[:], nonlinear=nonlinear)

        run.summary.add(fit_db=result.fit_db, delay=result.delay)
        if isinstance(result, NonlinearIdentification):
            run.summary.add(linear_fit_db=result.linear_fit_db)
            run.summary.notes += [
                f"The model of {name} is {system}."
                for name, system in zip(y.names, result.model.systems, strict=True)
                if np.any(result.found)
            ]
        else:
            run.summary.add(
                taps=len(result.weights), first_lag=result.first_lag, offset=result.offset
            )
        run.summary.notes += pairing_hints(
            y.names, result.fit_db, result, first="output", second="input"
        )
        if not nonlinear and np.min(result.fit_db) < _POOR_DB:
            run.summary.notes.append(
                "If the system is not linear, or never comes to rest, try --nonlinear."
            )
        if output and nonlinear:
            run.summary.notes.append(
                f"A nonlinear model has no impulse response, so {output} holds its output."
            )
        elif output:
            run.write_new(output, _response(result, y, x, with_lags=formats.has_names(output)))
        run.save_model(save_model, result.model, y, x)
        if simulated or report or nonlinear:
            model_output = result.simulate(x[:])
            run.write(simulated, y, model_output)
            run.write(output if nonlinear else None, y, model_output)
        if report:
            from tapwise.report.figures import fit_figures, response_figures

            figures = response_figures(result, x.names, y.names, run.rate)
            if nonlinear and figures:
                figures = {"Linear response": figures["Learned response"]}
            run.report(
                report,
                figures | fit_figures(y[:], model_output, y.names, run.rate),
                signals={"x": x, "y": y},
                call=f"tw.identify(x, y{keywords(nonlinear=nonlinear)})",
                sounds={"Measured": y, "Simulated": model_output},
            )
    return run.summary


def _check_simultaneous(run: FileRun, y: Signals, x: Signals) -> None:
    """Refuse two files whose samples cannot belong together one for one."""
    first, second = y.recording.path, x.recording.path
    if run.reference_rate:
        raise ValueError(
            f"{first} is at {run.rate:g} Hz and {second} at {run.reference_rate:g} Hz; "
            "resample one to the rate of the other"
        )
    if len(y) != len(x):
        raise ValueError(
            f"{first} has {len(y):,} samples and {second} has {len(x):,}; "
            "cut them to the same length"
        )


def _response(
    result: Identification, y: Signals, x: Signals, *, with_lags: bool
) -> dict[str, Array]:
    taps = len(result.weights)
    names = [f"{source}_to_{target}" for source, target in product(x.names, y.names)]
    names = ["weight"] if len(names) == 1 else names
    lags = {"lag": result.first_lag + np.arange(taps)} if with_lags else {}
    return lags | dict(zip(names, result.weights.reshape(taps, -1).T, strict=True))
