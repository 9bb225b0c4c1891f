"""What a batch knows of a task, of one job, and of how the job ended."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tapwise.files.formats import parts_of


@dataclass(frozen=True)
class Option:
    """An argument or option of a task."""

    name: str
    """The keyword that the task takes."""
    spellings: tuple[str, ...]
    """What users call it, the usual name first."""
    kind: Any
    """The type of one value."""
    is_list: bool
    is_output: bool
    is_required: bool
    default: Any


@dataclass(frozen=True)
class Task:
    """A command that can be run on many files."""

    name: str
    options: Mapping[str, Option]
    subject: str
    """The option that names the recording to work on."""
    call: Callable[..., object]
    """Runs one job, given its options and ``force``. It is sent to workers."""


@dataclass(frozen=True)
class Job:
    """A task with the options that are not at their defaults."""

    task: Task
    values: Mapping[str, Any]
    place: str = ""
    """The line of the table that it came from."""

    @property
    def file(self) -> Path:
        """The recording to work on."""
        return self.values[self.task.subject]

    @cached_property
    def inputs(self) -> dict[str, Path]:
        """Each file that is read, by its role."""
        return self._files(is_output=False)

    @cached_property
    def outputs(self) -> dict[str, Path]:
        """Each file that is written, by its role."""
        return self._files(is_output=True)

    @property
    def settings(self) -> dict[str, Any]:
        """The options that name no file."""
        return {name: value for name, value in self.values.items() if not isinstance(value, Path)}

    def within(self, folder: Path) -> Self:
        """The same job, for a process that works in another folder than `folder`."""
        paths = {name: folder / v for name, v in self.values.items() if isinstance(v, Path)}
        return replace(self, values={**self.values, **paths})

    def _files(self, *, is_output: bool) -> dict[str, Path]:
        return {
            name + "+" * number: part
            for name, value in sorted(self.values.items())
            if isinstance(value, Path) and self.task.options[name].is_output == is_output
            for number, part in enumerate(parts_of(value))
        }

    def __str__(self) -> str:
        return self.place or f"the job for {self.file}"


def make_job(task: Task, values: Mapping[str, Any], place: str = "") -> Job:
    """A job with these options, or an error if one that the task needs is missing."""
    given = {name: v for name, v in values.items() if v not in (None, task.options[name].default)}
    for option in task.options.values():
        if option.is_required and option.name not in given:
            name = option.spellings[0]
            remedy = f"fill in a column named {name}" if place else f"give --{name}"
            raise ValueError(f"{place or 'every job'}: {task.name} needs {name}; {remedy}")
    return Job(task, given, place)


def identity(path: Path) -> str:
    """The same text for every way to spell one path."""
    return os.path.normcase(os.path.realpath(path))


class Status(StrEnum):
    """How a job ended."""

    DONE = "done"
    KEPT = "done earlier"
    FAILED = "failed"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Outcome:
    """How a job ended, and what it found."""

    status: Status
    facts: dict[str, Any] = field(default_factory=dict)
    """The task's summary, as ``--json`` gives it."""
    figures: list[str] = field(default_factory=list)
    """The facts that have a value for each column."""
    error: str = ""


DIED = Outcome(
    Status.FAILED,
    error="its worker died each time, perhaps for lack of memory; run this file alone to see",
)
