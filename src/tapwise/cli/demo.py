"""``tapwise demo``."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from tapwise.cli import _options as shared
from tapwise.cli._terminal import run

EXAMPLES = ("demo my-demo",)


def command(
    folder: Annotated[
        Path, Argument(metavar="FOLDER", help="Where to write. No file in it is replaced.")
    ],
    as_json: shared.Json = False,
) -> None:
    """Make a noisy recording, clean it, and plot it before and after."""
    from tapwise.jobs.demo import demo

    run(demo, folder, as_json=as_json)
