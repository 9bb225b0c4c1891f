"""`tapwise.enhance` on files."""

from pathlib import Path

from tapwise.files.selection import Wanted
from tapwise.jobs.run import FileRun, Progress
from tapwise.report.summary import Summary
from tapwise.tasks.enhancement import enhance


def enhance_files(
    recording: Path,
    *,
    column: Wanted = None,
    rate: float | None = None,
    output: Path | None = None,
    broadband: Path | None = None,
    report: Path | None = None,
    save_model: Path | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Do what ``tapwise enhance`` does, with its options as arguments."""
    outputs, others = [output, broadband], [report, save_model]
    with FileRun("enhance", [recording], outputs, others, force=force, progress=progress) as run:
        x = run.read(recording, column, rate)
        run.tell("Following tones")
        result = enhance(x[:])

        run.summary.add(count=result.count, tonal_db=result.tonal_db)
        if not any(result.model.tones):
            run.summary.notes.append("No tone stands out from the noise.")
        run.note_if_unwritten()
        run.write(output, x, result.tonal)
        run.write(broadband, x, result.broadband)
        run.save_model(save_model, result.model, x, None)
        if report:
            from tapwise.report.figures import cleaning_figures

            run.report(
                report,
                {"Tones and noise": result.plot(run.rate)}
                | cleaning_figures(x[:], result.tonal, x.names, run.rate),
                signals={"signal": x},
                call="tw.enhance(signal)",
                sounds={"Signal": x, "Tonal": result.tonal, "Broadband": result.broadband},
            )
    return run.summary
