import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tapwise.cli import build_app
from tapwise.cli._tasks import find_tasks

pytestmark = pytest.mark.usefixtures("in_process")
LINE = "batch cancel mic/*.wav -r ref/*.wav -o clean"


def summary():
    with Path("batch-summary.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def statuses():
    return [row["status"] for row in summary()]


def test_results_are_those_of_the_single_command(tapwise, record):
    record("a", "b")
    assert "2 jobs: 2 done" in tapwise(f"{LINE} --save-model models").stdout
    alone = tapwise("cancel mic/b.wav -r ref/b.wav -o alone.wav --json")
    assert Path("clean/b.wav").read_bytes() == Path("alone.wav").read_bytes()
    row = summary()[1]
    assert (row["file"], row["reference_file"], row["delay"]) == ("mic/b.wav", "ref/b.wav", "7")
    assert float(row["reduction_db"]) == alone["reduction_db"] > 20
    applied = tapwise("batch apply models/a.npz mic -r ref -o applied --json")
    assert [job["reduction_db"] > 20 for job in applied] == [True, True]


def test_a_bad_file_fails_alone_and_is_tried_again(tapwise, record):
    record("a", "b", "c")
    Path("mic/b.wav").write_text("not sound")
    assert "mic/b.wav is damaged" in tapwise(LINE, status=1).stderr
    assert statuses() == ["done", "failed", "done"]
    assert "damaged" in summary()[1]["message"]
    record("b")
    tapwise(LINE)
    assert statuses() == ["done earlier", "done", "done earlier"]


def test_only_what_changed_is_redone(tapwise, record):
    record("a", "b", "c", "d")
    tapwise(LINE)
    first, before = summary(), Path("ref/b.wav").stat()
    os.utime("mic/a.wav", (1, 1))
    shutil.copyfile("ref/a.wav", "ref/b.wav")
    os.utime("ref/b.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    Path("clean/c.wav").unlink()
    tapwise(LINE)
    assert statuses() == ["done earlier", "done", "done", "done earlier"]
    assert summary()[0] == first[0] | {"status": "done earlier"}
    assert float(summary()[1]["reduction_db"]) < 1
    for more, status in (("--rate 1000", "done"), ("--rate 1e3 -f", "done earlier")):
        tapwise(f"{LINE} {more}")
        assert statuses() == [status] * 4
    tapwise(f"{LINE} --rate 1000 --redo")
    assert statuses() == ["done"] * 4


def test_a_copy_of_the_folder_resumes(tapwise, record, tmp_path_factory, monkeypatch):
    record("a")
    tapwise(LINE)
    copy = tmp_path_factory.mktemp("copy")
    shutil.copytree(".", copy, dirs_exist_ok=True, copy_function=shutil.copyfile)
    monkeypatch.chdir(copy / "mic")
    tapwise("batch cancel a.wav -r ../ref -o ../clean")
    assert (statuses(), summary()[0]["reference_file"]) == (["done earlier"], "../ref/a.wav")


def test_jobs_without_outputs_resume_too(tapwise, record):
    record("a", "b")
    for status in ("done", "done earlier"):
        tapwise("batch identify mic -r ref")
        assert statuses() == [status] * 2
        assert summary()[0]["fit_db"] != summary()[1]["fit_db"]


def test_files_of_others_need_force(tapwise, record):
    record("edited", "new")
    tapwise(LINE)
    record("theirs")
    for name in ("edited", "theirs"):
        Path(f"clean/{name}.wav").write_text("precious")
    errors = tapwise(f"{LINE} --redo", status=1).stderr
    assert "edited.wav has changed" in errors and "theirs.wav exists" in errors
    assert (
        Path("clean/edited.wav").read_text() == Path("clean/theirs.wav").read_text() == "precious"
    )
    tapwise(f"{LINE} --force")
    assert statuses() == ["done", "done earlier", "done"]


def test_results_of_another_recording_or_task_need_force(tapwise, record):
    record("monday/a", "tuesday/a")
    tapwise("batch cancel mic/monday -r ref/monday -o clean")
    monday = Path("clean/a.wav").read_bytes()
    for other in ("cancel mic/tuesday -r ref/tuesday", "identify mic/monday -r ref/monday"):
        assert "cancel for mic/monday/a.wav" in tapwise(f"batch {other} -o clean", status=1).stderr
    assert Path("clean/a.wav").read_bytes() == monday


def test_a_summary_of_others_needs_force(tapwise, record):
    record("a")
    Path("batch-summary.csv").write_text("precious")
    assert "--summary" in tapwise(LINE, status=2).stderr
    assert Path("batch-summary.csv").read_text() == "precious" and not Path("clean").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cancel mic -r ref -o one.wav", "one.wav is an output of both"),
        ("cancel mic -r ref -o out/*.wav --report out/../out/*.wav", "output of both"),
        ("cancel mic -r ref -o ref --force", "inputs are never replaced"),
        ("chain.csv", "x.wav is an output of chain.csv, line 2 and an input of chain.csv, line 3"),
        ("one.csv --summary one.csv --force", "an input of the batch"),
        ("cancel mic -r ref/a.wav ref/b.wav -o out", "put quotes around"),
        ("cancel mic/*.flac -r ref", "matches no recording"),
        ("cancel mic --table one.csv", "either"),
        ("cancel mic -r ref --summary s.xlsx", ".csv or .tsv"),
        ("cancel mic -r ref --stream", "No such option"),
        ("beamform mic", "give --noise"),
        ("cancle mic", "not with cancle"),
        ("", "start with a table"),
    ],
)
def test_refusals_come_before_any_work(tapwise, record, line, message):
    record("a", "b")
    rows = "task,file,reference,output\ncancel,mic/a.wav,ref/a.wav,x.wav\n"
    Path("one.csv").write_text(rows)
    Path("chain.csv").write_text(rows + "cancel,./x.wav,ref/b.wav,y.wav\n")
    before = sorted(Path().rglob("*"))
    assert message in tapwise(f"batch {line}", status=2).stderr
    assert sorted(Path().rglob("*")) == before


def test_a_table_mixes_tasks(tapwise, record):
    record("a")
    Path("jobs.csv").write_text(
        "task,file,reference,output\ncancel,mic/a.wav,ref/a.wav,c.wav\n"
        "identify,mic/a.wav,ref/a.wav,paths/h.csv\n"
    )
    cancelled, identified = tapwise("batch jobs.csv --json")
    assert cancelled["reduction_db"] > 20 and identified["fit_db"] > 20
    assert Path("paths/h.csv").read_text().startswith("lag,weight")


def test_a_table_is_told_from_a_recording(tapwise, planted):
    reference, _, primary = planted(count=1000)
    np.savetxt("a.csv", np.c_[reference, primary], "%.6f", ",", header="input,output", comments="")
    Path("jobs.csv").write_text("input\na.csv\n")
    for file in ("a.csv", "jobs.csv"):
        (job,) = tapwise(f"batch identify {file} -c output --json")
        assert job["file"] == "a.csv" and job["fit_db"] > 20


def test_names_stay_text_in_a_spreadsheet(tapwise, planted):
    reference, _, primary = planted(count=1000)
    names = {
        "=1+1": "'=1+1",
        "@x": "'@x",
        "007": "'007",
        "Mar1": "'Mar1",
        "a;=b": "a;'=b",
        "µ": "µ",
    }
    table = np.column_stack([reference, *[primary] * len(names)])
    header = ",".join(["u", *names])
    np.savetxt("=a.csv", table, "%.6f", ",", header=header, comments="", encoding="utf-8")
    tapwise("batch cancel =a.csv --reference-column u")
    assert [row["column"] for row in summary()] == list(names.values())
    assert {row["file"] for row in summary()} == {"'=a.csv"}
    assert all(float(row["reduction_db"]) > 20 for row in summary())


def test_every_task_is_found_with_its_outputs(tapwise):
    tasks = find_tasks()
    assert {*tasks} == {c.name for c in build_app().registered_commands} - {"batch", "demo"}
    for task in tasks.values():
        assert task.options["output"].is_output and task.options[task.subject].kind is Path
        assert not any(option.is_list and option.kind is Path for option in task.options.values())
        assert "--cores" in tapwise(f"batch {task.name} --help").stdout
