from pathlib import Path

import pytest

from tapwise.batch.patterns import as_typed, pattern_jobs
from tapwise.cli._tasks import find_tasks


@pytest.mark.parametrize(
    ("files", "pattern", "given", "expected"),
    [
        ("m/mic_1.wav m/._mic_1.wav", "m/*mic_*.wav", "o/*r*.flac", "o/r1.flac"),
        ("s1/mic.wav", "s*/mic.wav", "o/*.wav", "o/1.wav"),
        ("s1/mic.wav", "*/mic.wav", "o", "o/s1/mic.wav"),
        ("m/x/y/a.b.wav", "m/**/*.wav", "o/**/*.csv", "o/x/y/a.b.csv"),
        ("m/t07.wav m/tx.wav", "m/t[0-9]?.wav", "o [v2]/*.wav", "o [v2]/07.wav"),
        ("m[1]/a.wav", "m[1]/*.wav", "o.v2/", "o.v2/a.wav"),
        ("a[1].wav", "a[1].wav", "*_clean.wav", "a[1]_clean.wav"),
        ("m/a.WAV m/notes.md m/.b.wav", "m", "o", "o/a.WAV"),
        ("m/a.sigmf-data m/a.sigmf-meta", "m", "o", "o/a.sigmf-meta"),
    ],
)
def test_pairing(tmp_path, monkeypatch, files, pattern, given, expected):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, files.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    values = {"output": as_typed(given)}
    (job,) = pattern_jobs(find_tasks()["cancel"], [Path(pattern)], values, Path("s.csv"))
    assert job.values["output"] == Path(expected)


def test_one_folder_may_hold_references_and_results(tapwise, record, in_process):
    record("a")
    Path("ref/a.wav").rename("mic/a_ref.wav")
    options = "-r mic/*_ref.wav -o mic/*_clean.wav --summary mic/s.csv --json"
    for files, status in (("mic/*.wav", "done"), ("mic", "done earlier")):
        jobs = tapwise(f"batch cancel {files} {options}")
        assert [(job["file"], job["status"]) for job in jobs] == [("mic/a.wav", status)]
