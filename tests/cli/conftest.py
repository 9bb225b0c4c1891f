import json

import numpy as np
import pytest
from typer.testing import CliRunner

from tapwise.cli import build_app


@pytest.fixture
def tapwise(tmp_path, monkeypatch):
    """Run a command in `tmp_path` and check its exit status. With --json, parse the summary."""
    monkeypatch.chdir(tmp_path)

    def run(line, *, status=0, stdin=None):
        words = line.split() if isinstance(line, str) else list(map(str, line))
        result = CliRunner().invoke(build_app(), words, input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return json.loads(result.stdout) if "--json" in words and stdin is None else result

    return run


@pytest.fixture
def planted():
    """Make a reference, a wanted signal, and their sum after a path with a delay of 7."""

    def make(seed=0, count=4000):
        rng = np.random.default_rng(seed)
        reference, wanted = rng.standard_normal((2, count)) * [[0.1], [0.005]]
        echo = np.convolve(reference, [0] * 7 + [0.8, -0.4, 0.2])[:count]
        return reference, wanted, wanted + echo

    return make
