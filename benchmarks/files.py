"""Reading and writing a large table beside pandas, and the time that ``--help`` takes.

Run as ``python -m benchmarks.files``.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import best_times, print_table
from tapwise.files.formats import read_recording, write_signals
from tapwise.files.outputs import Outputs
from tapwise.files.selection import pick

ROWS = 500_000


def table_times(folder: Path, separator: str, mark: str) -> list[float]:
    """Read five columns, change one and write the table again."""
    source, target = folder / "in.csv", folder / "out.csv"
    values = np.random.default_rng(0).standard_normal((ROWS, 4)).round(6)
    frame = pd.DataFrame(values, columns=list("abcd"))
    frame.insert(0, "time", np.arange(ROWS) / 1000)
    frame.to_csv(source, sep=separator, decimal=mark, index=False)

    def ours() -> None:
        recording = read_recording(source)
        primary, _ = pick(recording, "a"), pick(recording, "b,c,d")[:]
        with Outputs([target], force=True) as outputs:
            write_signals(target, primary, primary[:] / 3, outputs)

    def theirs() -> None:
        table = pd.read_csv(source, sep=separator, decimal=mark)
        table.assign(a=table.a / 3).to_csv(target, sep=separator, decimal=mark, index=False)

    return best_times(ours, theirs, rounds=2)


def process_time(*arguments: str) -> float:
    """The least CPU time of a fresh interpreter."""
    times = []
    for _ in range(3):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return min(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        forms = {"commas": ",.", "semicolons, decimal commas": ";,"}
        times = {name: table_times(Path(folder), *form) for name, form in forms.items()}
    rows = [[name, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}x"] for name, (a, b) in times.items()]
    print_table(f"{ROWS:,} rows", ["table", "tapwise (s)", "pandas (s)", "speed-up"], rows)
    shown = process_time("-m", "tapwise", "--help")
    imported = process_time("-c", "import numba, scipy.signal")
    print(
        f"\n--help takes {shown:.2f} s, {shown / imported:.2f} of importing numba and scipy.signal"
    )


if __name__ == "__main__":
    main()
