"""``tapwise enhance``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tapwise.cli import _options as shared
from tapwise.cli._terminal import run

EXAMPLES = (
    "enhance whistle.wav -o tones.wav",
    "enhance gearbox.csv --column vibration --broadband rest.csv --report report.html",
)


def command(
    recording: Annotated[Path, Argument(metavar="RECORDING", help="Tones in noise.")],
    column: shared.Column = None,
    rate: shared.Rate = None,
    output: shared.Output = None,
    broadband: Annotated[
        Path | None,
        Option(metavar="FILE", rich_help_panel="Results", help="Write what is left without them."),
    ] = None,
    report: shared.Report = None,
    save_model: shared.SaveModel = None,
    force: shared.Force = False,
    as_json: shared.Json = False,
) -> None:
    """Split tones, steady or gliding, from broadband noise.

    -o writes the tones.
    """
    from tapwise.jobs.enhance import enhance_files

    run(
        enhance_files,
        recording,
        column=column,
        rate=rate,
        output=output,
        broadband=broadband,
        report=report,
        save_model=save_model,
        force=force,
        as_json=as_json,
    )
