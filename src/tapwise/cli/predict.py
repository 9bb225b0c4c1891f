"""``tapwise predict``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tapwise.cli import _options as shared
from tapwise.cli._terminal import run

EXAMPLES = (
    "predict sales.csv --horizon 12 --forecast next-year.csv",
    "predict plant.csv --column level --input-column pump -o predicted.csv --report plant.html",
)


def command(
    series: Annotated[Path, Argument(metavar="SERIES", help="The recording to predict.")],
    horizon: Annotated[
        int, Option("--horizon", metavar="N", help="How many samples ahead to predict.")
    ] = 1,
    column: shared.Column = None,
    inputs: Annotated[
        Path | None,
        Option(
            "--inputs",
            "--reference",
            metavar="FILE",
            rich_help_panel="Signals",
            help="A file of other signals that may help, row for row with the series.",
        ),
    ] = None,
    input_column: Annotated[
        list[str] | None,
        Option(
            "--input-column",
            "--reference-column",
            metavar="NAMES",
            rich_help_panel="Signals",
            help="Columns or channels that may help, of the --inputs file or else of SERIES.",
        ),
    ] = None,
    rate: shared.Rate = None,
    output: shared.Output = None,
    forecast: Annotated[
        Path | None,
        Option(
            "--forecast",
            metavar="FILE",
            rich_help_panel="Results",
            help="Write the next N values, with their deviations and 90% bands.",
        ),
    ] = None,
    report: shared.Report = None,
    save_model: shared.SaveModel = None,
    force: shared.Force = False,
    as_json: shared.Json = False,
) -> None:
    """Forecast a series from its own past, with a 90% band.

    -o writes the recording with each sample's prediction from N samples before it.
    """
    from tapwise.jobs.predict import predict_files

    run(
        predict_files,
        series,
        horizon=horizon,
        column=column,
        inputs=inputs,
        input_column=input_column,
        rate=rate,
        output=output,
        forecast=forecast,
        report=report,
        save_model=save_model,
        force=force,
        as_json=as_json,
    )
