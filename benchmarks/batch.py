"""tapwise batch on two cores against one: python -m benchmarks.batch [--recordings N]

Each time is that of the whole command, by the clock, so the machine must be otherwise idle.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import lfilter

from benchmarks.harness import print_table

RATE = 16_000


def make_recordings(folder: Path, count: int, seconds: float) -> None:
    """Faint noise under coloured noise that came through a path of 256 taps, and the reference."""
    for name in ("mic", "ref"):
        (folder / name).mkdir()
    for seed in range(count):
        rng = np.random.default_rng(seed)
        white, wanted = rng.standard_normal((2, round(seconds * RATE)))
        reference = lfilter([0.03], [1, -0.8], white)
        path = 0.2 * rng.standard_normal(256) * np.exp(-np.arange(256) / 50)
        primary = 0.003 * wanted + lfilter(path, 1, reference)
        soundfile.write(folder / "mic" / f"{seed}.wav", primary, RATE)
        soundfile.write(folder / "ref" / f"{seed}.wav", reference, RATE)


def timed(folder: Path, cores: int, *words: str) -> tuple[float, float]:
    """The seconds by the clock and of CPU time that a batch takes, held to that many cores."""
    command = [sys.executable, "-m", "tapwise", "batch", "cancel", *words]
    command += ["-r", "ref", "--cores", str(cores)]
    confine = None
    if hasattr(os, "sched_getaffinity"):
        confine = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
    before, start = os.times(), time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True, preexec_fn=confine)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=10, help="the length of each")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_recordings(folder, asked.recordings, asked.seconds)
        timed(folder, 1, "mic/0.wav")  # compiles
        runs = {
            "one core": timed(folder, 1, "mic", "-o", "one"),
            "two cores": timed(folder, 2, "mic", "-o", "two"),
            "again, with nothing to do": timed(folder, 2, "mic", "-o", "two"),
        }
        for path in (folder / "mic").iterdir():
            one, two = ((folder / run / path.name).read_bytes() for run in ("one", "two"))
            assert one == two, f"the results for {path.name} differ"
    print_table(
        f"{asked.recordings} recordings of {asked.seconds:g} s",
        ["run", "seconds", "CPU seconds", "speed"],
        [[run, clock, cpu, runs["one core"][0] / clock] for run, (clock, cpu) in runs.items()],
    )


if __name__ == "__main__":
    main()
