"""What a batch needs to know of each command, read from the command's own signature."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from typer.models import ArgumentInfo

from tapwise.batch.job import Option, Task
from tapwise.cli import build_app
from tapwise.cli._terminal import unattended

_OUTPUT_PANEL, _PIPE_PANEL = "Results", "Pipes"
_OF_THE_BATCH = {"force", "as_json"}
_SUBJECT_NAMES = ("file", "input", "recording")


def find_tasks() -> dict[str, Task]:
    """Every command that works on a recording and writes results."""
    found = {str(info.name): info.callback for info in build_app().registered_commands}
    return {
        name: _task(name, command)
        for name, command in found.items()
        if command and name != "batch" and {*inspect.signature(command).parameters} >= _OF_THE_BATCH
    }


def task_parameters(task: Task) -> Iterator[inspect.Parameter]:
    """The command's parameters, made optional as a table may give them, and with many files."""
    assert isinstance(task.call, partial)
    for parameter, kind, info in _parameters(task.call.args[0]):
        if parameter.name == task.subject:
            about = "Recordings: names, folders, or patterns in quotes."
            kind, info = list[Path], typer.Argument(metavar="FILES", help=about)
        if task.options[parameter.name].is_required:
            parameter = parameter.replace(annotation=Annotated[kind | None, info], default=None)
        yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _parameters(command: Callable[..., Any]) -> Iterator[tuple[inspect.Parameter, Any, Any]]:
    for parameter in inspect.signature(command).parameters.values():
        kind, info = get_args(parameter.annotation)
        if parameter.name not in _OF_THE_BATCH and info.rich_help_panel != _PIPE_PANEL:
            yield parameter, kind, info


def _task(name: str, command: Callable[..., Any]) -> Task:
    parameters = list(_parameters(command))
    subject = [p.name for p, _, info in parameters if isinstance(info, ArgumentInfo)][-1]
    options = {}
    for parameter, kind, info in parameters:
        if get_origin(kind) in (Union, UnionType):
            kind = next(member for member in get_args(kind) if member is not NoneType)
        is_list, is_required = get_origin(kind) is list, parameter.default is parameter.empty
        # Inside Annotated, Typer keeps the first flag in `default`.
        flags = [info.default, *(info.param_decls or ())]
        names = [flag[2:] for flag in flags if str(flag).startswith("--") and "/" not in flag]
        options[parameter.name] = Option(
            parameter.name,
            (*(_SUBJECT_NAMES if parameter.name == subject else names), parameter.name),
            get_args(kind)[0] if is_list else kind,
            is_list=is_list,
            is_output=info.rich_help_panel == _OUTPUT_PANEL,
            is_required=is_required,
            default=None if is_required else parameter.default,
        )
    return Task(name, options, subject, partial(unattended, command))
