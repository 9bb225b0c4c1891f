"""``tapwise cancel``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tapwise.cli import _options as shared
from tapwise.cli._terminal import run

EXAMPLES = (
    "cancel mic.wav --reference speaker.wav -o clean.wav --report report.html",
    "cancel ecg.csv --column abd1 --reference-column thor1,thor2 -o clean.csv",
)


def command(
    primary: Annotated[Path, Argument(metavar="PRIMARY", help="The recording to clean.")],
    column: shared.Column = None,
    reference: shared.Reference = None,
    reference_column: shared.ReferenceColumn = None,
    rate: shared.Rate = None,
    reference_rate: shared.ReferenceRate = None,
    nonlinear: shared.Nonlinear = False,
    causal: Annotated[
        bool, Option("--causal", help="Use only the past of each sample, as a live stream must.")
    ] = False,
    output: shared.Output = None,
    report: shared.Report = None,
    save_model: shared.SaveModel = None,
    force: shared.Force = False,
    as_json: shared.Json = False,
) -> None:
    """Remove from a recording whatever a reference explains."""
    from tapwise.jobs.cancel import cancel_files

    run(
        cancel_files,
        primary,
        column=column,
        reference=reference,
        reference_column=reference_column,
        rate=rate,
        reference_rate=reference_rate,
        nonlinear=nonlinear,
        causal=causal,
        output=output,
        report=report,
        save_model=save_model,
        force=force,
        as_json=as_json,
    )
