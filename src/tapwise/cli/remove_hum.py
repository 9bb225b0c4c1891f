"""``tapwise remove-hum``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tapwise.cli import _options as shared
from tapwise.cli._terminal import run

EXAMPLES = (
    "remove-hum interview.wav -o clean.wav",
    "remove-hum ecg.csv --rate 1000 -o clean.csv --report report.html",
)


def command(
    recording: Annotated[Path, Argument(metavar="RECORDING", help="The recording with hum.")],
    column: shared.Column = None,
    rate: shared.Rate = None,
    frequency: Annotated[
        float | None,
        Option(metavar="HZ", help="The nominal mains frequency. By default, 50 or 60."),
    ] = None,
    output: shared.Output = None,
    report: shared.Report = None,
    save_model: shared.SaveModel = None,
    force: shared.Force = False,
    as_json: shared.Json = False,
) -> None:
    """Remove mains hum and its harmonics.

    A recording with no hum is left as it is.
    """
    from tapwise.jobs.remove_hum import remove_hum_files

    run(
        remove_hum_files,
        recording,
        column=column,
        rate=rate,
        frequency=frequency,
        output=output,
        report=report,
        save_model=save_model,
        force=force,
        as_json=as_json,
    )
