"""Finding the table in a text file: its dialect, its first row of data, and its names."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import clevercsv

from tapwise.files.recording import check_size
from tapwise.files.text_numbers import is_gap, is_number, proven_marks

_SAMPLE_LINES = 30
_SAMPLE_CHARACTERS = 20_000
_HEADER_ROWS = 3  # groups, names and units
_UNIT = re.compile(
    r"|-+|[(\[].*[)\]]|%|°.?|a\.?u\.?|counts?|volts?|sec(onds?)?|deg|rad|rpm|bar|dB\w*"
    r"|[pnuµμmck]?(s|V|A|W|Hz|Pa|N|m|g|K)([/^·*²].*)?|Volts?|Sec(onds?)?"
)


@dataclass
class Layout:
    """How a text file is laid out."""

    delimiter: str
    """One character. A space stands for any run of spaces."""
    first_line: int
    """How many lines come before the data."""
    names: list[str]
    units: list[str]
    least_width: int
    """How many cells a row needs, to reach the last column of numbers."""
    marks: set[str]
    """The decimal marks that the first rows prove."""
    header_lines: list[int]
    """The lines that hold names or units."""
    is_numbered: bool = False
    """Whether the header only numbers the columns, and so might be data."""


def find_layout(path: Path, lines: list[str]) -> Layout:
    """Work out the layout from the first lines of a file."""
    sample = [line for line in lines if _is_mostly_data(line)][-_SAMPLE_LINES:]
    if not sample:
        raise ValueError(f"{path} holds no rows of numbers; check that it is the right file")
    check_size(path, 1, max(map(sample[-1].count, ",;\t")))
    delimiter = _delimiter(lines, sample)
    rows = [split(line, delimiter) for line in lines]
    body = [split(line, delimiter) for line in sample]
    width = Counter(map(len, reversed(body))).most_common(1)[0][0]
    check_size(path, 1, width)
    body = [row for row in body if len(row) == width]
    numeric, dated = _kinds(body)
    if not numeric:
        raise ValueError(
            f"{path} has no column of plain numbers: a row reads {sample[-1][:80]!r}; "
            "keep units out of the cells, and put complex values in columns NAME_re and NAME_im"
        )
    first = _first_data_row(rows, numeric, dated)
    is_numbered = first < len(rows) - 1 and _numbers_columns(rows, first)
    headers = [first] if is_numbered else _header_rows(rows, first, width)
    names, units = _names(rows, headers, width) if headers and not is_numbered else ([], [])
    names = names or [str(number + 1) for number in range(width)]
    marks = proven_marks(row[index] for row in body for index in numeric)
    return Layout(
        delimiter, first + is_numbered, names, units, numeric[-1] + 1, marks, headers, is_numbered
    )


def split(line: str, delimiter: str) -> list[str]:
    """The cells of one line."""
    line = line.strip() if delimiter == " " else line
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter == " "), [])


def _is_mostly_data(line: str) -> bool:
    cells = re.split(r'[,;|\s"]+', line)
    return not line.startswith("#") and any(map(is_number, cells))


def _delimiter(lines: list[str], sample: list[str]) -> str:
    if stated := re.fullmatch(r'"?sep=(.)"?', lines[0], re.IGNORECASE):
        return stated[1]
    rows = [line for line in sample if all(is_number(c) or is_gap(c) for c in line.split())]
    if 2 * len(rows) > len(sample) and not any("\t" in row for row in rows):
        if all(len(row.split()) > 1 for row in rows):
            return " "
        if all(len(row.split()) == 1 for row in rows) and _is_one_column(lines, rows):
            return ";"
    kept = max(2, _SAMPLE_CHARACTERS // len(sample[-1]))
    dialect = clevercsv.Detector().detect("\n".join(sample[-kept:]) + "\n", list(",;\t|"))
    if dialect is not None and dialect.delimiter:
        return dialect.delimiter
    return " " if all(len(line.split()) > 1 for line in sample) else ","


def _is_one_column(lines: list[str], rows: list[str]) -> bool:
    """Whether rows such as 1,5 are one number with a decimal comma and not two whole numbers."""
    if not any("," in row for row in rows) or any(row.count(",") > 1 for row in rows):
        return False
    above = [line for line in lines if line.strip() and not _is_mostly_data(line)]
    if above:
        return "," not in above[-1]
    return any("," not in row or re.search(r",0\d", row) for row in rows)


def _kinds(body: list[list[str]]) -> tuple[list[int], list[int]]:
    """The columns that hold numbers, and those that hold dates or times of day."""
    numeric, dated = [], []
    for index, cells in enumerate(zip(*body, strict=True)):
        filled = [cell.strip() for cell in cells if not is_gap(cell)]
        if 2 * sum(map(is_number, filled)) > len(filled):
            numeric.append(index)
        elif 2 * sum(cell[0].isdigit() for cell in filled) > len(filled):
            dated.append(index)
    return numeric, dated


def _first_data_row(rows: list[list[str]], numeric: list[int], dated: list[int]) -> int:
    def is_data(row: list[str]) -> bool:
        if len(row) <= numeric[-1] or row[0].startswith("#"):
            return False
        values = [row[index].strip() for index in numeric]
        dates = [row[index].strip() for index in dated if index < len(row)]
        return (
            all(is_number(cell) or is_gap(cell) for cell in values)
            and all(is_gap(cell) or cell[0].isdigit() for cell in dates)
            and any(cell.strip("-") for cell in values + dates)
        )

    first = next((number for number, row in enumerate(rows) if is_data(row)), len(rows) - 1)
    # A row with one bad cell is data too, if there is a row of names above it.
    for number in range(first - 1, -1, -1):
        cells = [rows[number][index] for index in numeric if index < len(rows[number])]
        if any(cell.strip() for cell in rows[number]) and not any(map(_has_number, cells)):
            is_names = len(cells) == len(numeric) and all(cell.strip() for cell in cells)
            return number + 1 if is_names else first
    return first


def _has_number(cell: str) -> bool:
    return is_number(cell) or bool(re.fullmatch(r"\(?[-−]?[\d.,]+[)-]", cell.strip()))


def _numbers_columns(rows: list[list[str]], first: int) -> bool:
    """Whether the first row is 0,1,2..., as pandas names columns that have no names."""
    cells = [cell.strip() for cell in rows[first]]
    cells = cells[1:] if cells and not cells[0] else cells
    below = [cell for row in rows[first + 1 : first + 4] for cell in row[-len(cells) :]]
    return (
        first == 0
        and len(cells) > 1
        and cells == [str(number) for number in range(len(cells))]
        and not any(cell.strip().lstrip("-").isdigit() for cell in below)
    )


def _header_rows(rows: list[list[str]], first: int, width: int) -> list[int]:
    """The rows just above the data that are as wide as it is."""
    headers: list[int] = []
    for number in range(first - 1, -1, -1):
        filled = sum(bool(cell.strip("#% ")) for cell in rows[number])
        if not filled and not headers:
            continue
        if 2 * filled < width or (filled == 1 < width and headers) or len(headers) == _HEADER_ROWS:
            break
        headers.append(number)
    return headers


def _names(rows: list[list[str]], headers: list[int], width: int) -> tuple[list[str], list[str]]:
    """Tell the row of names from one of units below it or of groups above it."""

    def cells_of(number: int) -> list[str]:
        cells = [cell.strip().strip('"') for cell in rows[number]]
        if cells[0] in ("#", "%") and len(cells) > width:
            del cells[0]
        cells[0] = re.sub(r"^[#%] +", "", cells[0])
        return cells + [""] * (width - len(cells))

    def is_units(cells: list[str]) -> bool:
        return all(_UNIT.fullmatch(cell) for cell in cells) or len(set(cells)) == 1 < width

    candidates = [cells_of(number) for number in headers]
    names = max(candidates, key=lambda cells: (not is_units(cells), len(set(cells) - {""})))
    return names, [] if names is candidates[0] else candidates[0]
