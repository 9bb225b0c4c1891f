import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tapwise.batch.running import Batch
from tapwise.batch.worker import Worker
from tapwise.cli._terminal import unattended
from tests.batch.mishaps import contents, copy_jobs
from tests.cluster import die_once, loopback_cluster

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals")


def run(jobs, folder, **options):
    batch = Batch(jobs, folder / "summary.csv")
    batch.run(**options)
    return batch.outcomes


def test_a_dead_worker_costs_at_most_its_own_job(tmp_path):
    orders = ["a", "die once", "die always", "die when done", "fault", "be overtaken", "b"]
    outcomes = run(copy_jobs(tmp_path, orders), tmp_path, cores=2)
    failed = {orders[n]: o.error for n, o in enumerate(outcomes) if o.status != "done"}
    assert [*failed] == ["die always", "fault", "be overtaken"]
    assert "died" in failed["die always"] and "oops" in failed["fault"]
    expected = {f"{n}.txt": orders[n].encode() for n in (0, 1, 3, 6)}
    assert contents(tmp_path / "out") == expected | {"5.txt": b"someone else's"}


def test_a_kill_between_receipt_and_output_keeps_the_old_output_ours(tmp_path):
    assert Worker(tmp_path, force=False).run(*copy_jobs(tmp_path, ["old"])).status == "done"
    (outcome,) = run(copy_jobs(tmp_path, ["die at the last moment"]), tmp_path, cores=1)
    assert outcome.status == "done" and (tmp_path / "0.died").exists()
    assert contents(tmp_path / "out") == {"0.txt": b"die at the last moment"}


def test_ctrl_c_loses_nothing_finished(tmp_path):
    script = (
        "import sys, signal, pathlib, tests.batch.mishaps as m, tapwise.cli.batch as b\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "folder = pathlib.Path(sys.argv[1])\n"
        "sys.exit(b._run(m.copy_jobs(folder, ['a', 'hang', 'b']), summary=folder / 's.csv', "
        "table=None, cores=1, scheduler=None, redo=False, force=False, as_json=False))"
    )
    command, root = [sys.executable, "-c", script, tmp_path], Path(__file__).parents[2]
    with subprocess.Popen(
        command, cwd=root, stderr=subprocess.PIPE, start_new_session=True
    ) as batch:
        out = tmp_path / "out"
        while batch.poll() is None and not ((out / "0.txt").exists() and any(out.glob(".*.part*"))):
            time.sleep(0.02)
        os.killpg(batch.pid, signal.SIGINT)
        assert batch.communicate()[1] == b"Interrupted. The same command resumes.\n"
    assert batch.returncode == 130 and contents(out) == {"0.txt": b"a"}
    assert (tmp_path / "s.csv").read_text().count("not run") == 2
    (tmp_path / "1.go").touch()
    resumed = subprocess.run(command, cwd=root, capture_output=True, check=True)
    assert b"2 done, 1 done earlier" in resumed.stdout


def test_a_cluster_that_loses_a_worker_writes_what_cores_do(tapwise, record, tmp_path, monkeypatch):
    record(*"abcdef")
    line = "batch cancel mic -r ref --json -o"
    local = tapwise(f"{line} local --cores 1")

    def dying(command, /, **options):
        if options["primary"].stem == "c":
            die_once(tmp_path / "died")
        unattended(command, **options)

    monkeypatch.setattr("tapwise.cli._tasks.unattended", dying)
    monkeypatch.chdir("mic")  # the workers have another working folder
    with loopback_cluster() as cluster:
        monkeypatch.chdir("..")
        remote = tapwise(f"{line} remote --scheduler {cluster.scheduler_address}")
        orders = ["a", "die when done", "die once"]
        outcomes = run(copy_jobs(tmp_path, orders), tmp_path, scheduler=cluster.scheduler_address)
    assert (tmp_path / "died").exists()
    assert len(contents(Path("local"))) == 6 and contents(Path("remote")) == contents(Path("local"))
    assert [job | {"written": 0} for job in remote] == [job | {"written": 0} for job in local]
    assert [outcome.status for outcome in outcomes] == ["done"] * 3
    assert [*sorted(contents(tmp_path / "out").values())] == sorted(map(str.encode, orders))
