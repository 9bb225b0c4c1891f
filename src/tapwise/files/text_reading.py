"""Reading CSV, TSV and other text tables. Cells stay text until they are used as a signal."""

import csv
import io
import re
from contextlib import suppress
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tapwise.files import text_numbers
from tapwise.files.arrow import seconds_of
from tapwise.files.clock import find_clocks
from tapwise.files.recording import Array, Recording
from tapwise.files.text_layout import Layout, find_layout

MAX_TEXT_BYTES = 2**31
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_HEAD_LINES = 1000
_KIND_CELLS = 50


class TextRecording(Recording):
    """A text table, with all that is needed to write it back in the same form."""

    def __init__(self, path: Path) -> None:
        text, self.encoding = _decoded(path)
        self.line_end = "\r\n" if "\r\n" in text[:100_000] else "\n"
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        head = text.split("\n", _HEAD_LINES)[:_HEAD_LINES]
        self.layout = layout = find_layout(path, head)
        self.above = head[: layout.first_line]
        body = text[sum(len(line) + 1 for line in self.above) :]
        body, self.below = _without_footer(body)
        table = _parse(path, body + "\n" * bool(body), layout)

        is_filled = _filled_rows(table)
        self._lines = np.flatnonzero(is_filled)
        self._table = table if is_filled.all() else table.filter(is_filled)
        super().__init__(path, layout.names, len(self._lines))
        self._marks: dict[int, str] = {}
        self.numeric = [n for n, cells in enumerate(self._table.columns) if _is_numeric(cells)]
        find_clocks(self, units=layout.units, stamps=lambda index: seconds_of(self.text(index)))
        self.names = [name or str(n + 1) for n, name in enumerate(self.names)]
        self._note_doubts()

    def text(self, index: int) -> pa.ChunkedArray:
        """The cells of a column as the file has them; null where there is nothing."""
        return self._table.column(index)

    def column(self, index: int) -> Array:
        if index not in self.arrays:
            cells = self.text(index)
            if cells.null_count == len(cells):
                raise ValueError(f"column {self.names[index]} of {self.path} is empty")
            try:
                self.arrays[index] = text_numbers.to_numbers(cells, self.mark(index))
            except text_numbers.BadCell as bad:
                raise ValueError(
                    f"{self._cell(bad.row, index)} is not a number like the rest; "
                    "correct it, or empty the cell to mark a gap"
                ) from None
        return self.arrays[index]

    def cells(self, index: int) -> Array | pa.ChunkedArray:
        text = self.text(index)
        # Codes such as 007, and whole numbers too long for a float, would change as numbers.
        is_code = pc.any(pc.match_substring_regex(text, r"^0\d+$|^\d{16,}$")).as_py()
        if index not in self.numeric or is_code:
            return text
        try:
            return self.column(index)
        except ValueError:
            return text

    def mark(self, index: int) -> str:
        """The decimal mark of a column."""
        if index not in self._marks:
            self._marks[index] = self._find_mark(index)
        return self._marks[index]

    def place(self, row: int) -> str:
        breaks = sum(
            pc.sum(pc.count_substring(cells[:row], "\n")).as_py() or 0
            for cells in self._table.columns
        )
        return f"line {self.layout.first_line + self._lines[row] + breaks + 1}"

    def _find_mark(self, index: int) -> str:
        cells, marks = self.text(index), self.layout.marks
        first_comma = pc.index(pc.match_substring(cells, ","), True).as_py()
        if first_comma < 0 and "," not in marks:
            return "."
        proven = text_numbers.proven_marks(cells[:_KIND_CELLS].drop_null().to_pylist())
        if mark := proven.pop() if len(proven) == 1 else text_numbers.mark_of(cells):
            return mark
        if first_comma >= 0 and len(marks) == 1:
            return next(iter(marks))
        doubtful = max(first_comma, pc.index(pc.match_substring(cells, "."), True).as_py())
        if doubtful < 0 or (first_comma >= 0 and self.layout.delimiter == ";"):
            return ","
        if not text_numbers.is_number(cells[doubtful].as_py()):
            return "."
        raise ValueError(
            f"{self._cell(doubtful, index)} may have a decimal mark or a thousands separator; "
            "save the file with decimal points and without thousands separators"
        )

    def _cell(self, row: int, index: int) -> str:
        cell = self.text(index)[row].as_py()[:40]
        return f"{self.path}, {self.place(row)}, column {self.names[index]}: {cell!r}"

    def _note_doubts(self) -> None:
        number = self.layout.names_line
        if number is not None and any(map(text_numbers.is_number, self.layout.names)):
            self.notes.append(
                f"Line {number + 1} of {self.path} was taken for names, not for data."
            )
        skipped = np.flatnonzero(np.diff(self._lines) > 1)
        if len(skipped) and not self.clocks:
            line = self.layout.first_line + self._lines[skipped[0]] + 2
            self.notes.append(
                f"Empty rows of {self.path} were skipped, the first at line {line}; "
                "to mark a gap there, write NaN."
            )


def _decoded(path: Path) -> tuple[str, str]:
    size = path.stat().st_size
    if size > MAX_TEXT_BYTES:
        raise ValueError(
            f"{path} has {size:,} bytes and the limit for text is {MAX_TEXT_BYTES:,}; "
            "split it, or save it as Parquet or NPY"
        )
    data = path.read_bytes()
    encoding = chardet.detect(data, max_bytes=size, include_encodings=_ENCODINGS)["encoding"]
    text = data.decode(encoding or "utf-8")
    if "\0" in text:
        raise ValueError(f"{path} is not a text table; give it the suffix of its real format")
    return text, "utf-8" if encoding in (None, "ascii") else str(encoding)


def _without_footer(body: str) -> tuple[str, list[str]]:
    """Split off the lines of remarks at the end."""
    end = len(body)
    while end:
        start = body.rfind("\n", 0, end) + 1
        cells = [cell for cell in re.split(r'[,;|\t"]', body[start:end]) if cell.strip()]
        is_remark = len(cells) == 1 and re.match(
            r"```|#\s|\W*[^\W\d_]+\s+[^\W\d_]|(?i:end)", cells[0]
        )
        if (cells and not is_remark) or body[start:end] == '""':
            break
        end = max(start - 1, 0)
    return body[:end], [line for line in body[end:].split("\n") if line.strip(',;|\t" ')]


def _parse(path: Path, body: str, layout: Layout) -> pa.Table:
    """One row for each line, empty ones too, so that a row can be traced to its line."""
    width = len(layout.names)
    names = [str(index) for index in range(width)]
    if layout.delimiter == " ":
        body = re.sub(r"(?m)^ +| +$| (?= )", "", body)
    if "\n#" in body:
        body = re.sub(r"(?m)^# .*$", "", body)
    if f'{layout.delimiter} "' not in body:  # Arrow does not see a quote that follows a space
        with suppress(pa.ArrowInvalid):  # nor take rows that differ in width
            return pyarrow.csv.read_csv(
                pa.BufferReader(body.encode()),
                pyarrow.csv.ReadOptions(column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.delimiter,
                    newlines_in_values='"' in body,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=width > 1,
                ),
            )
    rows = _evened_rows(path, body, layout)
    columns = [[row[index] or None for row in rows] for index in range(width)]
    return pa.table([pa.array(cells, pa.string()) for cells in columns], names)


def _evened_rows(path: Path, body: str, layout: Layout) -> list[list[str]]:
    """Even out rows that lack or add nothing but empty cells and remarks at their ends."""
    width, rows = len(layout.names), []
    reader = csv.reader(io.StringIO(body), delimiter=layout.delimiter, skipinitialspace=True)
    for row in reader:
        is_odd = len(row) < layout.least_width or any(cell.strip() for cell in row[width:])
        if is_odd and any(cell.strip() for cell in row):
            raise ValueError(
                f"{path}, line {layout.first_line + reader.line_num}: {len(row)} cell(s) where the "
                f"table has {width}; correct or remove the line, or if the file is truncated, "
                "export it again"
            )
        rows.append(row + [""] * (width - len(row)))
    return rows


def _filled_rows(table: pa.Table) -> Array:
    filled = np.zeros(len(table), bool)
    for cells in table.columns:
        if not filled.all():
            filled |= pc.fill_null(pc.invert(pc.utf8_is_space(cells)), False).to_numpy()
    return filled


def _is_numeric(cells: pa.ChunkedArray) -> bool:
    """Whether a column is meant to hold numbers. A few bad cells must not make it pass as text."""
    present = cells.drop_null()
    spread = np.linspace(0, len(present) - 1, min(len(present), _KIND_CELLS)).astype(int)
    sample = [cell for cell in present.take(spread).to_pylist() if not text_numbers.is_gap(cell)]
    return 5 * sum(map(text_numbers.is_number, sample)) > len(sample)
