"""The one table that tells how every job ended."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tapwise.batch.job import Job, Outcome, Status
from tapwise.batch.receipts import FOLDER, Receipt, fingerprint, own_receipt
from tapwise.core.atomic import replacing
from tapwise.files.outputs import Outputs

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FIRST = ("file", "column", "status", "task")
_LAST = ("samples", "rate", "reference_file", "reference_columns", "written", "message")
# Where a spreadsheet would see a formula, also if it splits cells at semicolons.
_FORMULA = re.compile(r"^(?=\s*[-+=@])|(?<=[;\t\r\n])(?=[-+=@])")
# What it would turn into another number, a date, a time or a truth value.
_NOT_TEXT = re.compile(
    r"(?![1-9]\d{0,8}$|0$)(?=.*\d)[\d\s.,:/%$€()-]+(e[-+]?\d+|[ap]m)?|true|false"
    r"|(\d+[-/ ]?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ]?\d+",
    re.IGNORECASE,
)


def check_summary(path: Path, *, force: bool) -> None:
    """Raise unless the table can be written there."""
    if path.suffix.lower() not in _DELIMITERS:
        raise ValueError(f"the summary {path} must end in .csv or .tsv")
    if not force:
        try:
            receipt = own_receipt(path)
        except ValueError as problem:
            raise ValueError(f"{problem} with --summary") from None
        if receipt and receipt.task != "batch":
            raise ValueError(f"{path} is a result of {receipt.task}; give another --summary")
    (path.parent / FOLDER).mkdir(parents=True, exist_ok=True)
    Outputs([path], force=True)


def write_summary(path: Path, jobs: Sequence[Job], outcomes: Sequence[Outcome]) -> None:
    """Write a row for each signal of each job, or one for a job that has no result."""
    figures = dict.fromkeys(name for outcome in outcomes for name in outcome.figures)
    names = list(dict.fromkeys([*_FIRST, *figures, *_LAST]))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=_DELIMITERS[path.suffix.lower()])
    writer.writerow(names)
    for job, outcome in zip(jobs, outcomes, strict=True):
        writer.writerows([_cell(row.get(name)) for name in names] for row in _rows(job, outcome))
    # Excel takes a file without a byte-order mark for its local code page.
    encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
    earlier = Receipt.of(path)
    with replacing(path) as scratch:
        scratch.write_bytes(text.getvalue().encode(encoding, "backslashreplace"))
        replaced = earlier.content(path) if earlier else None
        Receipt("batch", fingerprint(scratch, will_move=True), replaced).save(path)


def describe(job: Job, outcome: Outcome) -> dict[str, Any]:
    """The facts of a job, with its files named as this batch names them."""
    facts = {"task": job.task.name, "file": "", "status": str(outcome.status), **outcome.facts}
    facts["file"] = str(job.file)
    if outcome.status in (Status.DONE, Status.KEPT):
        facts["written"] = [str(path) for path in job.outputs.values()]
    if role := facts.get("reference_file"):
        facts["reference_file"] = str(job.values.get(role, role))
    return facts | ({"error": outcome.error} if outcome.error else {})


def _rows(job: Job, outcome: Outcome) -> Iterator[dict[str, Any]]:
    facts = describe(job, outcome)
    facts["message"] = outcome.error or " ".join(facts.get("notes", []))
    columns = facts.get("columns") or [None]
    for number, column in enumerate(columns):
        figures = {name: facts[name][number] for name in outcome.figures if len(columns) > 1}
        yield facts | figures | {"column": column}


def _cell(value: Any) -> Any:
    """A number as it is, and text with an apostrophe where a spreadsheet would not keep it."""
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    if isinstance(value, dict):
        value = json.dumps(value)
    if not isinstance(value, str):
        return value
    text = _FORMULA.sub("'", value)
    return f"'{text}" if _NOT_TEXT.fullmatch(text) else text
