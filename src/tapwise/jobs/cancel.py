"""`tapwise.cancel` on files."""

from pathlib import Path

from tapwise.files.selection import Wanted
from tapwise.jobs.hints import pairing_hints
from tapwise.jobs.run import FileRun, Progress, keywords
from tapwise.report.summary import Summary
from tapwise.tasks.cancellation import cancel


def cancel_files(
    primary: Path,
    *,
    column: Wanted = None,
    reference: Path | None = None,
    reference_column: Wanted = None,
    rate: float | None = None,
    reference_rate: float | None = None,
    nonlinear: bool = False,
    causal: bool = False,
    output: Path | None = None,
    report: Path | None = None,
    save_model: Path | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Do what ``tapwise cancel`` does, with its options as arguments."""
    inputs, others = [primary, reference], [report, save_model]
    with FileRun("cancel", inputs, [output], others, force=force, progress=progress) as run:
        d, x = run.read_pair(primary, column, reference, reference_column, rate, reference_rate)
        rates = {"rate": run.rate, "reference_rate": run.reference_rate}
        run.tell("Cancelling")
        result = cancel(d[:], reference=x[:], nonlinear=nonlinear, causal=causal, **rates)

        run.summary.add(
            reduction_db=result.reduction_db, delay=result.delay, drift_ppm=result.drift_ppm
        )
        run.summary.notes += pairing_hints(d.names, result.reduction_db, result)
        if run.reference_rate:
            run.summary.notes.append(f"The reference was resampled from {run.reference_rate:g} Hz.")
        run.note_if_unwritten()
        run.write(output, d, result.clean)
        run.save_model(save_model, result.model, d, x)
        if report:
            from tapwise.report.figures import learning_figures

            options = keywords(**rates, nonlinear=nonlinear, causal=causal)
            run.report(
                report,
                {
                    "Before and after": result.plot(),
                    **learning_figures(d, result.clean, result.model, d.names, run.rate),
                },
                signals={"primary": d, "reference": x},
                call=f"tw.cancel(primary, reference=reference{options})",
                sounds={"Before": d, "After": result.clean, "Removed": result.interference},
            )
    return run.summary
