"""`tapwise.beamform` on files."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tapwise.files.recording import Array, Signals
from tapwise.files.selection import Wanted, pick
from tapwise.jobs.run import FileRun, Progress, keywords
from tapwise.report.summary import Summary
from tapwise.tasks.beamforming import beamform


def beamform_files(
    recording: Path,
    *,
    noise: str | Sequence[str],
    target: str | Sequence[str] | None = None,
    column: Wanted = None,
    reference_channel: str | None = None,
    rate: float | None = None,
    frame: int = 1024,
    hop: int | None = None,
    memory: float | None = None,
    output: Path | None = None,
    report: Path | None = None,
    save_model: Path | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Do what ``tapwise beamform`` does, with its options as arguments."""
    with FileRun(
        "beamform", [recording], [output], [report, save_model], force=force, progress=progress
    ) as run:
        x = run.read(recording, column, rate)
        rate = run.known_rate()
        if x.ndim == 1:
            raise ValueError(
                f"beamforming needs at least 2 channels, and only {x.names[0]} of {recording} is "
                "there to use; give a recording with a channel for each microphone"
            )
        spans = {"noise": _spans("--noise", noise, len(x), rate)}
        if target:
            spans["target"] = _spans("--target", target, len(x), rate)
        reference = _place_among(x, reference_channel)
        hop = frame // 4 if hop is None else hop
        run.tell("Beamforming")
        result = beamform(
            x[:],
            rate,
            noise=_marks(spans["noise"], len(x)),
            target=_marks(spans["target"], len(x)) if target else None,
            frame=frame,
            hop=hop,
            reference_channel=reference,
            memory=memory,
            progress=lambda share: run.tell("Beamforming", share),
        )

        run.summary.columns = [x.names[reference]]
        run.summary.add(channels=len(x.names), reduction_db=result.reduction_db)
        if result.followed.any():
            found = np.flatnonzero(result.followed)[[0, -1]] / rate
            run.summary.notes.append(
                f"The noise differs from the marked noise from {found[0]:.1f} to {found[1]:.1f} s, "
                "so it was followed there. --target turns that off."
            )
        run.note_if_unwritten()
        run.save_model(save_model, result.model, x, None)
        run.write_new(output, {"clean": result.clean}, like=x.recording)
        if report:
            from tapwise.report.figures import cleaning_figures

            marks = "".join(f", {name}={_code(given)}" for name, given in spans.items())
            options = keywords(frame=frame, hop=hop, reference_channel=reference, memory=memory)
            run.report(
                report,
                {"Spectrograms": result.plot()}
                | cleaning_figures(result.reference, result.clean, run.summary.columns, rate),
                signals={"channels": x},
                call=f"tw.beamform(channels, {rate!r}{marks}{options})",
                sounds={"Before": result.reference, "After": result.clean},
            )
    return run.summary


def _spans(option: str, texts: str | Sequence[str], samples: int, rate: float) -> list[range]:
    """Stretches written ``START:END`` in seconds, as ranges of samples."""
    spans, seconds = [], samples / rate
    for text in (texts if isinstance(texts, str) else ",".join(texts)).split(","):
        try:
            first, last = (end.strip() for end in text.split(":"))
            start, stop = float(first or 0), float(last or math.inf)
        except ValueError:
            raise ValueError(
                f"{option} takes START:END in seconds, such as 0:1.5, not {text!r}"
            ) from None
        if not 0 <= start < min(stop, seconds):
            raise ValueError(
                f"{option} {text} must start before it ends, and within the {seconds:.6g} s of "
                "the recording"
            )
        spans.append(range(round(start * rate), round(min(stop, seconds) * rate)))
    return spans


def _marks(spans: list[range], samples: int) -> Array:
    marks = np.zeros(samples, bool)
    for span in spans:
        marks[span.start : span.stop] = True
    return marks


def _code(spans: list[range]) -> str:
    """Python that makes the same marks."""
    tests = " or ".join(f"{span.start} <= n < {span.stop}" for span in spans)
    return f"[{tests} for n in range(len(channels))]"


def _place_among(signals: Signals, wanted: str | None) -> int:
    if wanted is None:
        return 0
    picked = pick(signals.recording, wanted).members
    if len(picked) > 1 or picked[0] not in signals.members:
        raise ValueError(
            f"--reference-channel must be one of the channels in use: {', '.join(signals.names)}"
        )
    return signals.members.index(picked[0])
