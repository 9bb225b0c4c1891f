"""A real Dask cluster for tests, on loopback only."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def loopback_cluster():
    """Two worker processes, which are replaced when they die."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # With no dashboard the scheduler still serves a health page, by default on a fixed port.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    ) as cluster:
        yield cluster


def die_once(marker):
    """Kill this process without warning, unless one has already died for this marker."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)
