"""``tapwise identify``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tapwise.cli import _options as shared
from tapwise.cli._terminal import run

EXAMPLES = (
    "identify dryer.csv --column y --reference-column u -o response.csv",
    "identify room.wav --reference sweep.wav -o response.wav --save-model room.npz",
)


def command(
    measured: Annotated[
        Path, Argument(metavar="MEASURED", help="The recording of the system's output.")
    ],
    column: shared.Column = None,
    reference: shared.Reference = None,
    reference_column: shared.ReferenceColumn = None,
    rate: shared.Rate = None,
    nonlinear: shared.Nonlinear = False,
    output: shared.Output = None,
    simulated: Annotated[
        Path | None,
        Option(
            "--simulated",
            metavar="FILE",
            rich_help_panel="Results",
            help="Write the recording with the model's output in place of the measured one.",
        ),
    ] = None,
    report: shared.Report = None,
    save_model: shared.SaveModel = None,
    force: shared.Force = False,
    as_json: shared.Json = False,
) -> None:
    """Learn a system from its input and output.

    The reference is the system's input, and -o writes the impulse response.
    """
    from tapwise.jobs.identify import identify_files

    run(
        identify_files,
        measured,
        column=column,
        reference=reference,
        reference_column=reference_column,
        rate=rate,
        nonlinear=nonlinear,
        output=output,
        simulated=simulated,
        report=report,
        save_model=save_model,
        force=force,
        as_json=as_json,
    )
