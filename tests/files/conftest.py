import pytest

from tapwise.files.formats import files_of, read_recording, write_signals
from tapwise.files.outputs import Outputs
from tapwise.files.selection import pick


@pytest.fixture
def rewrite():
    """Write `source` to `target` with one signal changed. Returns the notes."""

    def run(source, target, column, change=lambda values: values / 2, rate=None):
        signals = pick(read_recording(source), column)
        with Outputs(files_of(target), inputs=files_of(source), force=True) as outputs:
            return write_signals(target, signals, change(signals[:]), outputs, rate=rate)

    return run


@pytest.fixture
def table(tmp_path):
    """Save text exactly as given."""

    def save(text, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return save
