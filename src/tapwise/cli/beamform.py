"""``tapwise beamform``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tapwise.cli import _options as shared
from tapwise.cli._terminal import run

EXAMPLES = (
    "beamform array.wav --noise 0:1.5 -o clean.wav",
    "beamform array.wav --noise 0:1.5,42:44 --column 1-4 -o clean.wav --report report.html",
)
_IN = "Signals"


def command(
    recording: Annotated[
        Path, Argument(metavar="RECORDING", help="A recording with a channel for each microphone.")
    ],
    noise: Annotated[
        list[str],
        Option(
            "--noise",
            metavar="START:END",
            rich_help_panel=_IN,
            help="A stretch without the target, in seconds. Give several with commas between; "
            "leave out START or END for that end of the recording.",
        ),
    ],
    target: Annotated[
        list[str] | None,
        Option(
            "--target",
            metavar="START:END",
            rich_help_panel=_IN,
            help="Stretches with the target. By default, all the rest.",
        ),
    ] = None,
    column: shared.Column = None,
    reference_channel: Annotated[
        str | None,
        Option(
            "--reference-channel",
            metavar="NAME",
            rich_help_panel=_IN,
            help="The channel whose gain and phase the target keeps, by name or by number from 1. "
            "By default, the first.",
        ),
    ] = None,
    rate: shared.Rate = None,
    frame: Annotated[int, Option("--frame", metavar="SAMPLES", help="The frame length.")] = 1024,
    hop: Annotated[
        int | None,
        Option("--hop", metavar="SAMPLES", help="The step between frames. By default, a quarter."),
    ] = None,
    memory: Annotated[
        float | None,
        Option(
            "--memory",
            metavar="SECONDS",
            help="How long the filters remember. By default, about 0.8 s.",
        ),
    ] = None,
    output: shared.Output = None,
    report: shared.Report = None,
    save_model: shared.SaveModel = None,
    force: shared.Force = False,
    as_json: shared.Json = False,
) -> None:
    """Turn the channels of a microphone array into one clean channel.

    The positions of the microphones are not needed: mark a stretch that has only the noise.
    """
    from tapwise.jobs.beamform import beamform_files

    run(
        beamform_files,
        recording,
        noise=noise,
        target=target,
        column=column,
        reference_channel=reference_channel,
        rate=rate,
        frame=frame,
        hop=hop,
        memory=memory,
        output=output,
        report=report,
        save_model=save_model,
        force=force,
        as_json=as_json,
    )
