"""`tapwise.remove_hum` on files."""

from pathlib import Path

from tapwise.files.selection import Wanted
from tapwise.jobs.run import FileRun, Progress, keywords
from tapwise.report.summary import Summary
from tapwise.tasks.hum_removal import remove_hum


def remove_hum_files(
    recording: Path,
    *,
    column: Wanted = None,
    rate: float | None = None,
    frequency: float | None = None,
    output: Path | None = None,
    report: Path | None = None,
    save_model: Path | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Do what ``tapwise remove-hum`` does, with its options as arguments."""
    others = [report, save_model]
    with FileRun(
        "remove-hum", [recording], [output], others, force=force, progress=progress
    ) as run:
        x = run.read(recording, column, rate)
        rate = run.known_rate()
        run.tell("Removing hum")
        result = remove_hum(x[:], rate, frequency=frequency)

        run.summary.add(
            found=result.found, frequency_hz=result.frequency, reduction_db=result.reduction_db
        )
        run.summary.details["harmonics"] = result.harmonics
        if result.frequency is None:
            sought = f"{frequency:g}" if frequency else "50 or 60"
            run.summary.notes.append(
                f"There is no hum near {sought} Hz, so nothing was changed. "
                f"If you expected some, check that the rate is {rate:g} Hz."
            )
        run.note_if_unwritten()
        run.write(output, x, result.clean)
        run.save_model(save_model, result.model, x, None)
        if report:
            from tapwise.report.figures import cleaning_figures

            run.report(
                report,
                cleaning_figures(x[:], result.clean, x.names, rate),
                signals={"signal": x},
                call=f"tw.remove_hum(signal, {rate!r}{keywords(frequency=frequency)})",
                sounds={"Before": x, "After": result.clean, "Removed": result.interference},
            )
    return run.summary
