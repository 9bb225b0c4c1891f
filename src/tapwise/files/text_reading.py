"""Reading CSV, TSV and other text tables. Cells stay text until they are used as a signal."""

import csv
import re
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tapwise.files import text_numbers
from tapwise.files.arrow import seconds_of
from tapwise.files.clock import find_clocks
from tapwise.files.recording import Array, Recording
from tapwise.files.text_layout import PLAIN_CELLS, Layout, find_layout

MAX_TEXT_BYTES = 2**31
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "latin-1")
_HEAD_LINES = 1000
_KIND_CELLS = 50
_BLOCK_ROWS = 500
# A line, or several if a quoted cell runs on.
_RECORD = re.compile(r'(?:(?<![^\n,;\t|])"(?:[^"]|""){0,2000}+"|[^\n,;\t|]++|[,;\t|])*+\n?')
_REMARK = re.compile(r"```|#\s|\W*[^\W\d_]+\s+[^\W\d_]|(?i:end)|\x1a")
_TOTAL = re.compile(
    r"(grand )?(total|sum|summe|mean|average|avg|median|std|stdev|(min|max)(imum)?|count)s?:?",
    re.IGNORECASE,
)
# A measured value with more to it: a unit, or an imaginary part.
_DRESSED_NUMBER = re.compile(r"[\s(]*[-+−]?\d+([.,]\d+([-+ %°]|[^\W\d_])|%| ?°| [a-zµ]?[A-Z]\w?$)")


class TextRecording(Recording):
    """A text table, with all that is needed to write it back in the same form."""

    def __init__(self, path: Path) -> None:
        lines, self.encoding, self.line_end = read_lines(path)
        head = [
            record.removesuffix("\n") for record in _RECORD.findall("".join(lines[:_HEAD_LINES]))
        ]
        self.layout = layout = find_layout(path, head)
        self.above = head[: layout.first_row]
        self._lines_above = sum(line.count("\n") + 1 for line in self.above)
        del lines[: self._lines_above]
        self.below = _take_footer(lines)
        table = _parse(path, lines, layout, self._lines_above)
        del lines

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
        self.notes += self.layout.doubts
        for index, cells in enumerate(self._table.columns):
            is_text = index not in self.numeric and index not in self.clocks
            cell = cells[0].as_py() or ""
            if is_text and _DRESSED_NUMBER.match(cell) and not text_numbers.is_number(cell):
                self.notes.append(f"{self._cell(0, index)} was taken for text; {PLAIN_CELLS}.")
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


def read_lines(path: Path) -> tuple[list[str], str, str]:
    """The lines of a file, its encoding and its line end."""
    size = path.stat().st_size
    if size > MAX_TEXT_BYTES:
        raise ValueError(
            f"{path} has {size:,} bytes and the limit for text is {MAX_TEXT_BYTES:,}; "
            "split it, or save it as Parquet or NPY"
        )
    # Among all encodings, a lone µ or ° in a table of numbers passes for Chinese.
    encoding = chardet.detect(
        path.read_bytes(), max_bytes=size, include_encodings=_ENCODINGS, prefer_superset=True
    )["encoding"]
    if encoding is None:
        raise ValueError(f"{path} is not a text table; give it the suffix of its real format")
    with path.open(encoding=encoding) as file:
        return file.readlines(), encoding, "\r\n" if "\r\n" in (file.newlines or ()) else "\n"


def _take_footer(lines: list[str]) -> list[str]:
    """Remove the lines of remarks and totals after the data, and return them."""
    footer = []
    while lines and lines[-1].strip() != '""':
        cells = [cell.strip() for cell in re.split(r'[,;|\t"]', lines[-1]) if cell.strip()]
        is_remark = len(cells) == 1 and _REMARK.match(cells[0])
        if cells and not is_remark and not _TOTAL.fullmatch(cells[0]):
            break
        line = lines.pop().removesuffix("\n")
        footer += [line] if cells else []
    return footer[::-1]


def _parse(path: Path, lines: list[str], layout: Layout, above: int) -> pa.Table:
    """A table of text with the empty rows left in, so that a row can be traced to its line."""
    width, delimiter = len(layout.names), layout.delimiter
    tidied = [
        _tidied(line, delimiter) if delimiter == " " or "#" in line or '"' in line else line
        for line in lines
    ]
    reader = csv.reader(tidied, delimiter=delimiter, skipinitialspace=layout.is_padded, strict=True)
    blocks = [pa.array([], pa.string())]
    while reader.line_num < len(lines):
        line = above + reader.line_num + 1
        rows: list[list[Any]] = []
        try:
            rows.extend(islice(reader, _BLOCK_ROWS))
        except csv.Error:
            raise ValueError(
                f"{path}, line {line + _lines_in(rows)}: a quote does not close at the end of its "
                "cell; close or remove it"
            ) from None
        if set(map(len, rows)) != {width}:
            for number, row in enumerate(rows):
                if _lacks_or_adds_data(row, layout):
                    raise ValueError(
                        f"{path}, line {line + _lines_in(rows[:number])}: {len(row)} cell(s) where "
                        f"the table has {width}; correct or remove the line, or if the file is "
                        "truncated, export it again"
                    )
            rows = [[*row, *[None] * width][:width] for row in rows]
        blocks.append(pa.array(list(chain.from_iterable(rows)), pa.string()))
    cells = pa.concat_arrays(blocks)
    del blocks
    columns = [cells.take(np.arange(index, len(cells), width)) for index in range(width)]
    if width > 1:  # a lone "" is a gap, and not an empty row
        columns = [pc.if_else(pc.equal(column, ""), None, column) for column in columns]
    return pa.table(columns, [str(index) for index in range(width)])


def _lines_in(rows: list[list[str]]) -> int:
    return sum(1 + "".join(row).count("\n") for row in rows)


def _tidied(line: str, delimiter: str) -> str:
    """Nothing for a comment. A row may start with a label such as "# 12", but has numbers too."""
    if line.startswith("# ") and (
        delimiter == " " or not any(map(text_numbers.is_number, line.split(delimiter)[1:]))
    ):
        return ""
    if delimiter == " ":
        return line.strip()
    return re.sub(r'" +(?=[,;|\t]|$)', '"', line) if '" ' in line else line


def _lacks_or_adds_data(row: list[str], layout: Layout) -> bool:
    """Whether a row of another width differs in more than empty cells and remarks at its end."""
    is_short = len(row) < layout.least_width
    return any(cell.strip() for cell in (row if is_short else row[len(layout.names) :]))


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
    numbers = sum(map(text_numbers.is_number, sample))
    # Some oscilloscopes list their settings, words among them, beside the first rows of data.
    is_settings = numbers < len(sample) == len(present) < len(cells) / 5
    return 5 * numbers > len(sample) and not is_settings
