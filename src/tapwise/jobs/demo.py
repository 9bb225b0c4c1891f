"""A synthetic recording, cleaned as ``tapwise cancel`` would clean it."""

import filecmp
import shlex
import tempfile
from itertools import count
from pathlib import Path

import soundfile

from tapwise.files.formats import read_signals
from tapwise.jobs.cancel import cancel_files
from tapwise.jobs.run import Progress
from tapwise.plots.cancellation import before_and_after
from tapwise.report.summary import Summary
from tapwise.synthetic.demo import RATE, noisy_chime


def demo(folder: Path, *, progress: Progress | None = None) -> Summary:
    """Leave a noisy recording, its reference, the cleaned recording and a plot in `folder`."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file; name a folder, which need not exist yet")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        names = ("noisy.wav", "reference.wav", "clean.wav", "before_after.png")
        drafts = noisy, reference, clean, plot = [Path(scratch, name) for name in names]
        heard, machine, _ = noisy_chime()
        soundfile.write(noisy, heard, RATE)
        soundfile.write(reference, machine, RATE)
        summary = cancel_files(noisy, reference=reference, output=clean, progress=progress)
        before_and_after(heard, read_signals(clean)[0], RATE).savefig(plot, dpi=130)
        summary.written = [_place(draft, folder) for draft in drafts]
    summary.file, summary.reference_file = summary.written[:2]
    paths = [str(summary.file), "--reference", str(summary.reference_file)]
    summary.notes.append(f"To do it yourself: tapwise cancel {shlex.join(paths)} -o mine.wav")
    return summary


def _place(draft: Path, folder: Path) -> Path:
    """Move a file into the folder. It replaces nothing: a different file keeps its name."""
    for number in count(1):
        target = folder / f"{draft.stem}{'' if number == 1 else f'-{number}'}{draft.suffix}"
        if not target.exists() and not target.is_symlink():
            return draft.rename(target)
        if target.is_file() and filecmp.cmp(draft, target, shallow=False):
            break
    return target
