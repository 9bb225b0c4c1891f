"""One job, in the process that runs it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tapwise.batch.job import Job, Outcome, Status
from tapwise.batch.receipts import Ledger, fingerprint
from tapwise.jobs.mistakes import MISTAKES, explain
from tapwise.jobs.run import WITNESS

if TYPE_CHECKING:
    from tapwise.report.summary import Summary


@dataclass(frozen=True)
class Worker:
    """Runs the jobs of one batch. It is sent along with each."""

    home: Path
    """The folder of the summary."""
    force: bool
    folder: Path = field(default_factory=Path.cwd)
    """What paths are relative to."""

    def run(self, job: Job) -> Outcome:
        """Run a job. Whatever goes wrong becomes its outcome."""
        if Path.cwd() != self.folder:
            job = job.within(self.folder)
        try:
            return _Attempt(Ledger(job, self.folder / self.home), self.force).run()
        except Exception as problem:
            if "TAPWISE_TRACEBACK" in os.environ:
                raise
            fault = f"a fault in tapwise, {problem!r}; run this file alone to see where"
            error = explain(problem) if isinstance(problem, MISTAKES) else fault
            return Outcome(Status.FAILED, error=error)


class _Attempt:
    """Guards and records the outputs of a job, as the witness of its run."""

    def __init__(self, ledger: Ledger, force: bool) -> None:
        self._ledger, self._force, self._job = ledger, force, ledger.job
        self._outcome = Outcome(Status.DONE)

    def run(self) -> Outcome:
        self._check(*self._job.outputs.values())
        # Taken first, so that an input that changes during the work counts as changed.
        inputs = self._job.inputs.items()
        self._inputs = {role: fingerprint(path) for role, path in inputs if path.is_file()}
        self._ledger.open()
        token = WITNESS.set(self)
        try:
            self._job.task.call(**self._job.values, force=True)
        finally:
            WITNESS.reset(token)
            self._ledger.sweep()
        return self._outcome

    def writing(self, scratch: Path) -> None:
        self._ledger.note_scratch(scratch)

    def placing(self, scratches: Mapping[Path, Path], summary: "Summary") -> None:
        self._check(*scratches)  # again, since a file may have appeared meanwhile
        facts = summary.as_dict()
        # A later batch may reach the same file by another path, so its option is what is kept.
        for name, value in self._job.values.items():
            if isinstance(value, Path) and value == summary.reference_file:
                facts["reference_file"] = name
        self._outcome = Outcome(Status.DONE, facts, list(summary.figures))
        self._ledger.record(self._inputs, scratches, self._outcome)

    def _check(self, *outputs: Path) -> None:
        for output in () if self._force else outputs:
            self._ledger.check_replaceable(output)
