import os
import subprocess
import sys

import numpy as np
import pytest

import tapwise as tw
from tapwise.cli import build_app

COMMANDS = [command.name for command in build_app().registered_commands]


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_every_help_has_an_example(tapwise, command):
    assert f"tapwise {command}" in tapwise(f"{command} --help").stdout.partition("Examples")[2]


def test_version(tapwise):
    assert tapwise("--version").stdout == f"tapwise {tw.__version__}\n"


def test_help_loads_nothing_heavy():
    imports = python("-X", "importtime", "-m", "tapwise", "--help", check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "scipy", "pyarrow", "pandas", "matplotlib"}


def test_shell_completion():
    asked = {"_TAPWISE_COMPLETE": "complete_bash", "COMP_WORDS": "tapwise can", "COMP_CWORD": "1"}
    assert python("-m", "tapwise", env=os.environ | asked).stdout.split() == ["cancel"]


def test_a_second_run_compiles_nothing(tmp_path, planted):
    reference, _, primary = planted()
    np.save(tmp_path / "a.npy", np.column_stack([primary, reference]))
    lines = ["cancel a.npy -c 1", "cancel a.npy -c 1 --causal", "identify a.npy -c 1"]
    script = (
        "from tapwise.cli import build_app\n"
        f"for line in {lines}: build_app()(line.split(), standalone_mode=False)"
    )
    python("-c", script, cwd=tmp_path, check=True)
    second = python("-c", script, cwd=tmp_path, check=True)
    assert second.stdout.count("a.npy: 4,000 samples") == len(lines)
    assert "Compiling" not in second.stderr


def test_compiling_is_announced_once(capsys):
    import numba

    from tapwise.cli._terminal import compile_note

    with compile_note():
        numba.njit(lambda: 1)()
        numba.njit(lambda: 2)()
    assert capsys.readouterr().err.count("Compiling") == 1
