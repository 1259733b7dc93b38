"""Write a spreadsheet in which text stays text."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.worksheet.datavalidation import DataValidation

SUFFIXES = (".csv", ".tsv", ".xlsx")
OWN_COLUMNS = ("image", "label", "roi")  # of a sheet for an expert, beside those of the concepts
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_ESCAPED = re.compile(r"'+(\s*[=+\-@]|\d)")
_WHOLE_NUMBER = re.compile(r"0|[1-9]\d{0,8}")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def as_spreadsheet(frame: pd.DataFrame, path: Path) -> bytes:
    """A .csv, .tsv or .xlsx file, as the path ends, without the index. No cell becomes a formula.

    In a workbook, a categorical column offers its categories in a drop-down list.
    """
    if path.suffix.lower() == ".xlsx":
        return _as_workbook(frame)
    return as_csv(frame, "\t" if path.suffix.lower() == ".tsv" else ",")


def unescape(cell: str) -> str:
    """Undo the apostrophe that kept a cell as text. A spreadsheet saves it with the cell."""
    return cell[1:] if _ESCAPED.match(cell) else cell


def escape(value: object) -> object:
    """A cell of a CSV file, such that no spreadsheet runs it as a formula."""
    if isinstance(value, str | Path) and (_FORMULA.match(str(value)) or _ESCAPED.match(str(value))):
        return str(value) if _NUMBER.fullmatch(str(value)) else f"'{value}"
    return value


def escape_answer(text: str) -> object:
    """A cell that also comes back from a spreadsheet, which takes 1-2 for a date and 01 for 1."""
    return (
        f"'{text}" if re.match(r"\d", text) and not _WHOLE_NUMBER.fullmatch(text) else escape(text)
    )


def _storable(value: object) -> object:
    if isinstance(value, str | Path):
        text = ILLEGAL_CHARACTERS_RE.sub(" ", str(value))
        return f"'{text}" if _ESCAPED.match(text) else text
    return bool(value) if isinstance(value, np.bool_) else value


def as_csv(frame: pd.DataFrame, separator: str = ",") -> bytes:
    safe = frame.rename(columns=escape)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(escape).to_numpy())
    # Excel needs the byte-order mark to see UTF-8. With CRLF, a cell with either half is quoted.
    return safe.to_csv(sep=separator, index=False, lineterminator="\r\n").encode("utf-8-sig")


def _as_workbook(frame: pd.DataFrame) -> bytes:
    safe = frame.astype(object).map(_storable).rename(columns=_storable)
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as writer:
        safe.to_excel(writer, index=False, freeze_panes=(1, 0))
        for column in writer.book.active.columns:
            for cell in column:
                if cell.value == "":
                    cell.value = None
                elif isinstance(cell.value, str):
                    cell.data_type = "s"  # openpyxl takes "=..." for a formula
                    cell.quotePrefix = bool(_FORMULA.match(cell.value))  # and so would an edit
            width = max(len(str(cell.value or "")) for cell in column)
            writer.book.active.column_dimensions[column[0].column_letter].width = min(width, 40) + 3
        for dtype, (header, *cells) in zip(frame.dtypes, writer.book.active.columns, strict=True):
            if not isinstance(dtype, pd.CategoricalDtype):
                continue
            for cell in cells:
                cell.number_format = "@"  # or a value such as 1-2 is entered as a date
            if cells and _fit_a_list(dtype.categories):
                menu = DataValidation("list", '"' + ",".join(dtype.categories) + '"')
                menu.add(f"{header.column_letter}2:{cells[-1].coordinate}")
                writer.book.active.add_data_validation(menu)
    return content.getvalue()


def _fit_a_list(choices: pd.Index) -> bool:
    """Excel's inline lists hold 255 characters, split at commas, and enter a choice as if typed."""
    return len(",".join(choices)) <= 255 and all(re.fullmatch(r"\w[\w ().-]*", c) for c in choices)
