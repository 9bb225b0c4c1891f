"""``tapwise equalize``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tapwise.cli import _options as shared
from tapwise.cli._terminal import run

EXAMPLES = (
    "equalize received.npy --constellation 16qam --training preamble.csv -o symbols.csv",
    "equalize iq.wav --constellation qpsk --samples-per-symbol 4 --report report.html",
)
_IN = "Signals"


def command(
    received: Annotated[Path, Argument(metavar="RECEIVED", help="The baseband recording.")],
    constellation: Annotated[
        str,
        Option(
            metavar="NAME",
            help="bpsk, qpsk, 8psk, 16qam, 64qam, pam4 and so on, or points such as 1,1j,-1,-1j.",
        ),
    ],
    samples_per_symbol: Annotated[int, Option(metavar="N", help="A whole number.")] = 1,
    column: shared.Column = None,
    training: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            rich_help_panel=_IN,
            help="The first symbols sent, one a row, NaN where unknown. Without any, work blind.",
        ),
    ] = None,
    training_column: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES",
            rich_help_panel=_IN,
            help="The columns of those symbols, in the training file or else in RECEIVED.",
        ),
    ] = None,
    rate: shared.Rate = None,
    output: shared.Output = None,
    report: shared.Report = None,
    save_model: shared.SaveModel = None,
    force: shared.Force = False,
    as_json: shared.Json = False,
) -> None:
    """Recover the symbols sent through a dispersive channel.

    Two columns or channels are I and Q. -o writes each soft symbol and its decision.
    """
    from tapwise.jobs.equalize import equalize_files

    run(
        equalize_files,
        received,
        constellation=constellation,
        samples_per_symbol=samples_per_symbol,
        column=column,
        training=training,
        training_column=training_column,
        rate=rate,
        output=output,
        report=report,
        save_model=save_model,
        force=force,
        as_json=as_json,
    )
