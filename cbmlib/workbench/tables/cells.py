"""Read a CSV, TSV or xlsx file into columns of text, from its header down."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.utils import get_column_letter, range_boundaries

from cbmlib.errors import InputError, check_choice
from cbmlib.workbench.tables.spreadsheet import unescape
from cbmlib.workbench.tables.words import normalise, normalise_name, tidy

MAX_ROWS = 500_000
MAX_COLUMNS = 2_000
MAX_BYTES = 200_000_000
MAX_WORKBOOK_CELLS = 20_000_000
_HEADER_WITHIN = 50  # rows that hold anything
_LINES_SEARCHED = 1_000  # for the header, with empty lines among them
_LETTERS_SEARCHED = 1_000_000
_LONGEST_LINE = 100_000  # the csv module refuses a cell that is much longer
_LAST_EXCEL_COLUMN = 16_384
_OLD_EXCEL_START = b"\xd0\xcf\x11\xe0"
_ZIP_START = b"PK\x03\x04"
# Real sheets unpack to some 10 or 20 times their size. Small parts may go far beyond that.
_MOST_EXPANSION = 100
_SMALL_PART = 20_000_000
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_HIDDEN = re.compile(rb'<(?:\w+:)?(?:row|col) [^<>]*hidden="(?:1|true)"')
_SEPARATORS = ",;\t|"

_NumberedRow = tuple[int, list[str]]


@dataclass
class Cells:
    """The cells under a header.

    Attributes:
        names: The header's cells. One that is blank is given as "(column C)".
        columns: The cells of each column, without the spaces around them.
        row_names: Where a person finds each row, such as "row 7".
        too_long: The names of the rows with more cells than the header. They are set aside.
        hidden: How many rows and columns a workbook hides. They are read like the others.
        too_short: The names of the rows with fewer. They are filled up with blanks.
    """

    names: list[str]
    columns: list[list[str]]
    row_names: list[str]
    too_long: list[str] = field(default_factory=list)
    too_short: list[str] = field(default_factory=list)
    hidden: int = 0

    def column(self, name: str) -> list[str] | None:
        """The cells of the first column of this name, if there is one."""
        folded = normalise_name(name)
        named = zip(self.names, self.columns, strict=True)
        return next((cells for known, cells in named if normalise_name(known) == folded), None)

    def subset(self, rows: list[int]) -> "Cells":
        columns = [[cells[row] for row in rows] for cells in self.columns]
        return replace(self, columns=columns, row_names=[self.row_names[row] for row in rows])


def read_cells(
    path: Path | pd.DataFrame,
    expected: Collection[str],
    sheet: str | None = None,
    encoding: str | None = None,
) -> Cells:
    """Read a table. Its header, separator and sheet are those that show the `expected` names."""
    wanted = {normalise_name(name) for name in expected}
    if isinstance(path, pd.DataFrame):
        frame = path.reset_index() if any(path.index.names) else path
        return _read_text(frame.convert_dtypes().to_csv(index=False), wanted)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is past the limit of {MAX_BYTES // 10**6} MB. Remove columns.")
        content = path.read_bytes()
        if content.startswith(_OLD_EXCEL_START):
            raise InputError("it is an old .xls file or has a password. Save it as plain .xlsx.")
        if content.startswith(_ZIP_START):
            return _read_workbook(content, wanted, sheet)
        if sheet is not None:
            raise InputError("it is a text file and has no sheets. Name no sheet.")
        return _read_text(_decode(content, encoding), wanted)
    except InputError as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give the path of a CSV, TSV or xlsx file."
        ) from error


def _decode(content: bytes, encoding: str | None) -> str:
    """A byte-order mark outranks the `encoding`, since cbmlib's own sheets are always UTF-8."""
    marked = json.detect_encoding(content)  # "utf-8" if there is no mark
    try:
        return content.decode(encoding if encoding and marked == "utf-8" else marked)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"it is not text in {encoding or 'UTF-8 or UTF-16'}. Save it as 'CSV UTF-8' or .xlsx, "
            "or name its encoding, as with --encoding cp1252 for Excel's plain CSV in Western "
            "Europe and the Americas."
        ) from error


def _read_text(text: str, wanted: set[str]) -> Cells:
    def fit(separator: str) -> tuple[int, int]:
        lines = islice(io.StringIO(text[:_LETTERS_SEARCHED], newline=""), _LINES_SEARCHED)
        # Line by line, so that a stray quote cannot hide the header.
        rows = (next(csv.reader([line[:_LONGEST_LINE]], delimiter=separator), []) for line in lines)
        return max((_header_fit(row, wanted) for row in rows), default=(0, 0))

    return _under_header(_text_rows(text, max(_SEPARATORS, key=fit)), wanted, separated=True)


def _text_rows(text: str, separator: str) -> Iterator[_NumberedRow]:
    lines = io.StringIO(text.rstrip("\x1a"), newline="")
    number = 0
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            number += 1
            yield number, [unescape(cell.strip()) for cell in row]
    except csv.Error as error:
        raise InputError(
            f'in row {number + 1}, a quotation mark (") opens a cell and none ends it. '
            "Remove the mark, or put one at the very end of the cell."
        ) from error


def _read_workbook(content: bytes, wanted: set[str], name: str | None) -> Cells:
    try:
        _check_unpacked_size(content)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it drops
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheet = _choose_sheet(book, wanted, name)
            with sheet._get_source() as file:  # read-only sheets offer neither of these two
                markup = file.read()
            table = _under_header(_unmerged(_sheet_rows(sheet), markup), wanted)
            return replace(table, hidden=len(_HIDDEN.findall(markup)))
    except InputError:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, the XML or openpyxl
        raise InputError("it is damaged, or no Excel workbook. Save it again as .xlsx.") from error


def _check_unpacked_size(content: bytes) -> None:
    """A workbook is a zip file, whose index gives the size of each part without unpacking it."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(part.file_size for part in archive.infolist())
    limit = min(MAX_BYTES, max(_SMALL_PART, _MOST_EXPANSION * len(content)))
    if size > limit:
        raise InputError(
            f"it unpacks to {size // 10**6:,} MB, past the limit of {limit // 10**6} MB for a "
            "workbook of its size. Copy the table into a new workbook, or save it as CSV."
        )


def _choose_sheet(book: Any, wanted: set[str], name: str | None) -> Any:
    if name is not None:
        titles = {normalise(sheet.title): sheet.title for sheet in book.worksheets}
        title = titles.get(normalise(str(name)), name)
        check_choice("sheet", title, list(titles.values()))
        return book[title]
    tops = {
        sheet.title: [row for _, row in islice(_filled(_sheet_rows(sheet)), _HEADER_WITHIN)]
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    headers = {
        title: max(top, key=lambda row: _header_fit(row, wanted), default=[])
        for title, top in tops.items()
    }
    fits = {title: _header_fit(header, wanted) for title, header in headers.items()}
    enough = 2 if max(fits.values())[0] > 1 else 1
    tables = [title for title, (matches, _) in fits.items() if matches >= enough]
    if enough == 1:  # a data dictionary has the name too, above those of the other columns
        names = {normalise_name(name) for title in tables for name in headers[title] if name}
        tables = [title for title in tables if not _lists(tops[title], names, wanted)] or tables
    if len(tables) > 1:
        raise InputError(
            f"the sheets {tables} each hold a table. Name the one to read, or keep one."
        )
    return book[max(tables or fits, key=fits.__getitem__)]


def _lists(rows: list[list[str]], names: set[str], wanted: set[str]) -> bool:
    """Whether one column holds a wanted name and another of the names."""
    columns = (set(map(normalise_name, cells)) for cells in zip_longest(*rows, fillvalue=""))
    return any(cells & wanted and len(cells & names) > 1 for cells in columns)


def _sheet_rows(sheet: Any) -> Iterator[_NumberedRow]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    total = 0
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        total += len(cells)  # one formatted cell far to the right makes a row this long
        if total > MAX_WORKBOOK_CELLS:
            raise InputError(
                f"it is past the limit of {MAX_WORKBOOK_CELLS:,} cells, with the empty ones. "
                "Copy the table into a new workbook, or save it as CSV."
            )
        yield number, [unescape(_shown(cell)) for cell in cells]


def _unmerged(rows: Iterable[_NumberedRow], markup: bytes) -> Iterator[_NumberedRow]:
    """A merged cell counts for all its rows and columns."""
    starting = defaultdict(list)
    for cells in _MERGED.findall(markup):
        left, top, right, bottom = range_boundaries(cells.decode())
        starting[top].append((left - 1, min(right, MAX_COLUMNS), bottom))
    merged: list[tuple[int, int, int, str]] = []
    for number, row in rows:
        merged = [each for each in merged if each[2] >= number]
        merged += [(*span, row[span[0]]) for span in starting[number] if span[0] < len(row)]
        for left, right, _, value in merged if any(row) else []:
            row += [""] * (right - len(row))
            row[left:right] = [value] * (right - left)
        yield number, row


def _shown(cell: Any) -> str:
    value = cell.value
    if type(value) in (int, float) and value % 1 == 0:
        if value >= 0 and re.fullmatch("0+", cell.number_format or ""):
            return str(int(value)).zfill(len(cell.number_format))  # the format 000 shows 1 as 001
        return str(int(value))
    return "" if value is None else str(value).strip()


def _filled(rows: Iterable[_NumberedRow]) -> Iterator[_NumberedRow]:
    return ((number, row) for number, row in rows if any(map(tidy, row)))


def _header_fit(row: list[str], wanted: set[str]) -> tuple[int, int]:
    names = [normalise_name(cell.strip(' "')) for cell in row if cell]
    return len(wanted.intersection(names)), len(names)


def _goes_on(header: list[str], below: list[str], wanted: set[str]) -> bool:
    """Whether the next row is the header's second, which names the columns under a shared title."""
    pairs = list(zip_longest(header, below, fillvalue=""))
    known = [(over, under) for over, under in pairs if normalise_name(over) in wanted]
    names_more = any(under and (not over or header.count(over) > 1) for over, under in pairs)
    repeats = [over == tidy(under) for over, under in known]
    return bool(known) and (names_more or all(repeats)) and all(u in ("", o) for o, u in known)


def _under_header(rows: Iterable[_NumberedRow], wanted: set[str], separated: bool = False) -> Cells:
    filled = _filled(rows)
    top = list(islice(filled, _HEADER_WITHIN))
    if not top:
        raise InputError("it is empty. It needs a header, and a row for each image.")
    fits = [_header_fit(row, wanted) for _, row in top]
    start = fits.index(max(fits))
    header = [tidy(cell) for cell in top[start][1]]
    if top[start + 1 :] and _goes_on(header, below := top[start + 1][1], wanted):
        header = [tidy(under or over) for over, under in zip_longest(header, below, fillvalue="")]
        start += 1
    packed = map(normalise_name, re.split(f'[{_SEPARATORS}"]', "".join(header)))
    if max(fits) == (0, 1) and wanted.intersection(packed):
        raise InputError(
            "each row is in one cell, as after a spreadsheet opened it with the wrong separator. "
            "Use the file as it was first saved, or split that column and save it again."
        )
    if max(fits)[1] > MAX_COLUMNS:
        raise InputError(f"it is past the limit of {MAX_COLUMNS:,} columns. Remove some.")
    body = list(islice(chain(top[start + 1 :], filled), MAX_ROWS + 1))
    if len(body) > MAX_ROWS:
        raise InputError(f"it is past the limit of {MAX_ROWS:,} rows. Use a part of it.")
    body = [(number, row) for number, row in body if row != top[start][1]]  # a repeated header
    if not body:
        raise InputError("it has no rows under its header. Add a row for each image.")

    table = Cells([], [], [])
    if separated:
        # A separator typed inside a cell moves the later cells along, even if the last is blank.
        usual = max(len(header), Counter(len(row) for _, row in body).most_common(1)[0][0])
        long = {n for n, row in body if len(row) > usual or any(row[len(header) :])}
        named = max((i + 1 for i, name in enumerate(header) if name), default=0)
        table.too_long = [f"row {n}" for n in sorted(long)]
        table.too_short = [f"row {n}" for n, row in body if len(row) < named]
        body = [(number, row) for number, row in body if number not in long]
    table.row_names = [f"row {number}" for number, _ in body]
    used = {i for row in chain([header], (r for _, r in body)) for i, c in enumerate(row) if c}
    for i in sorted(used):
        name = header[i] if i < len(header) else ""
        table.names.append(name or f"(column {get_column_letter(min(i + 1, _LAST_EXCEL_COLUMN))})")
        table.columns.append([row[i] if i < len(row) else "" for _, row in body])
    return table
