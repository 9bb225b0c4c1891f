"""A task that copies its file, unless the file's text tells it to fail in some way."""

import os
import signal
import time
from pathlib import Path

from tapwise.batch.job import Job, Option, Task
from tapwise.jobs.run import FileRun
from tests.cluster import die_once


def copy(file, *, output, force):
    order, marker = file.read_text(), file.with_suffix(".died")
    with FileRun("copy", [], [], [output], force=force, progress=None) as run:
        if order == "die at the last moment":  # with the receipt written, and the output not
            run.scratch(output)
            run.callback(die_once, marker)
        run.scratch(output).write_text(order)
        run.summary.describe(file, ["x"], len(order), None)
        if order == "die once":
            die_once(marker)
        elif order == "die always":
            os.kill(os.getpid(), signal.SIGKILL)
        elif order == "fault":
            raise KeyError("oops")
        elif order == "be overtaken":
            output.write_text("someone else's")
        while order == "hang" and not file.with_suffix(".go").exists():
            time.sleep(0.02)
    if order == "die when done":
        die_once(marker)


COPY = Task(
    "copy",
    {
        name: Option(name, (name,), Path, False, name == "output", True, None)
        for name in ("file", "output")
    },
    "file",
    copy,
)


def copy_jobs(folder, orders):
    jobs = []
    for number, order in enumerate(orders):
        (folder / f"{number}.txt").write_text(order)
        paths = {"file": folder / f"{number}.txt", "output": folder / "out" / f"{number}.txt"}
        jobs.append(Job(COPY, paths))
    return jobs


def contents(folder):
    """Every file in a folder, hidden ones too."""
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
