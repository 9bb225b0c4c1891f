"""Reading CSV, TSV and other text tables. Cells stay text until they are used as a signal."""

import csv
import io
import re
from contextlib import suppress
from itertools import islice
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
# A line, or several if a quoted cell runs on.
_RECORD = re.compile(r'(?:(?<![^\n,;\t|])"(?:[^"]|""){0,2000}+"|[^\n,;\t|]++|[,;\t|])*+\n?')
_REMARK = re.compile(r"```|#\s|\W*[^\W\d_]+\s+[^\W\d_]|(?i:end)")
_TOTAL = re.compile(r"(grand )?(total|sum|summe|mean|average|avg|median|std)s?:?", re.IGNORECASE)


class TextRecording(Recording):
    """A text table, with all that is needed to write it back in the same form."""

    def __init__(self, path: Path) -> None:
        text, self.encoding = decoded(path)
        self.line_end = "\n"
        if "\r" in text:
            self.line_end = "\r\n" if "\r\n" in text else "\n"
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        head = [record[0] for record in islice(_RECORD.finditer(text), _HEAD_LINES)]
        head = [line.removesuffix("\n") for line in head]
        self.layout = layout = find_layout(path, head)
        self.above = head[: layout.first_row]
        self._lines_above = sum(line.count("\n") + 1 for line in self.above)
        start = sum(len(line) + 1 for line in self.above)
        end, self.below = _footer(text, start)
        text = text[start : end + 1] if text[end : end + 1] else text[start:end] + "\n"
        table = _parse(f"{path}, line", text, layout, self._lines_above)
        del text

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
        # Codes such as 007 would change as numbers, and long whole numbers as floats.
        if index not in self.numeric or pc.any(pc.match_substring_regex(text, r"^0\d+$")).as_py():
            return text
        with suppress(ValueError):
            is_whole = pc.all(pc.match_substring_regex(text, r"^-?\d+$")).as_py()
            return pc.cast(text, pa.int64()) if is_whole else self.column(index)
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
        return f"line {self._lines_above + self._lines[row] + breaks + 1}"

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
        number = self.layout.names_row
        names = self.layout.names
        words = names[0].split() if len(names) == 1 and number else names
        if number is not None and any(map(text_numbers.is_number, words)):
            self.notes.append(
                f"Line {number + 1} of {self.path} was taken for names, not for data."
            )
        if len(self.numeric) > self.length:
            self.notes.append(
                f"{self.path} has more columns than rows; if each row is a signal, transpose it."
            )
        if totals := [line for line in self.below if any(map(str.isdigit, line))]:
            self.notes.append(f"The end of {self.path} was not taken for data: {totals[0][:60]!r}.")
        skipped = np.flatnonzero(np.diff(self._lines) > 1)
        if len(skipped) and not self.clocks:
            line = self._lines_above + self._lines[skipped[0]] + 2
            self.notes.append(
                f"Empty rows of {self.path} were skipped, the first at line {line}; "
                "to mark a gap there, write NaN."
            )


def decoded(path: Path) -> tuple[str, str]:
    """The text of a file, and its encoding."""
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


def _footer(text: str, first: int) -> tuple[int, list[str]]:
    """Where the data that starts at `first` ends, and the lines of remarks and totals after it."""
    end = len(text)
    while end > first:
        start = text.rfind("\n", 0, end) + 1
        line = text[start:end]
        cells = [cell.strip() for cell in re.split(r'[,;|\t"]', line) if cell.strip()]
        is_remark = len(cells) == 1 and _REMARK.match(cells[0])
        if line == '""' or (cells and not is_remark and not _TOTAL.fullmatch(cells[0])):
            break
        end = max(start - 1, first)
    return end, [line for line in text[end:].split("\n") if line.strip(',;|\t" ')]


def _parse(place: str, body: str, layout: Layout, lines_above: int) -> pa.Table:
    """One row for each line, empty ones too, so that a row can be traced to its line."""
    names = [str(index) for index in range(len(layout.names))]
    if "#" in body:
        body = re.sub(r"(?m)^# .*$", lambda line: _unless_comment(line[0], layout), body)
    if layout.delimiter == " ":
        while "  " in body:
            body = body.replace("  ", " ")
        body = body.replace("\n ", "\n").replace(" \n", "\n").removeprefix(" ")
    has_quotes = '"' in body
    # Arrow is quick, but does not take ragged rows or see a quote that follows a space.
    if not has_quotes or layout.delimiter == " " or f'{layout.delimiter} "' not in body:
        with suppress(pa.ArrowInvalid):
            table = _parse_even(body, names, layout.delimiter, has_quotes)
            # Fewer rows than lines may mean a quote that is never closed.
            if not has_quotes or len(table) == body.count("\n"):
                return table
    rows = _evened_rows(place, body, layout, lines_above)
    columns = [[row[index] or None for row in rows] for index in range(len(names))]
    return pa.table([pa.array(cells, pa.string()) for cells in columns], names)


def _unless_comment(line: str, layout: Layout) -> str:
    """A row may start with a label such as "# 12"; a comment has no numbers in later cells."""
    is_row = layout.delimiter != " " and any(
        map(text_numbers.is_number, line.split(layout.delimiter)[1:])
    )
    return line if is_row else ""


def _parse_even(body: str, names: list[str], delimiter: str, has_quotes: bool) -> pa.Table:
    return pyarrow.csv.read_csv(
        pa.BufferReader(body.encode()),
        pyarrow.csv.ReadOptions(column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=len(names) > 1,
        ),
    )


def _evened_rows(place: str, body: str, layout: Layout, lines_above: int) -> list[list[str]]:
    """Even out rows that lack or add nothing but empty cells and remarks at their ends."""
    width, rows, line = len(layout.names), [], lines_above + 1
    reader = csv.reader(
        io.StringIO(body), delimiter=layout.delimiter, skipinitialspace=True, strict=True
    )
    try:
        for row in reader:
            is_odd = len(row) < layout.least_width or any(cell.strip() for cell in row[width:])
            if is_odd and any(cell.strip() for cell in row):
                raise ValueError(
                    f"{place} {line}: {len(row)} cell(s) where the table has {width}; correct or "
                    "remove the line, or if the file is truncated, export it again"
                )
            rows.append(row + [""] * (width - len(row)))
            line = lines_above + reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f"{place} {line}: a quote does not close at the end of its cell; close or remove it"
        ) from None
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
