"""Small tables and their images, written to a folder."""

import csv
import io

import openpyxl
from PIL import Image

from cbmlib.workbench.tables.codebook_file import draft_codebook
from cbmlib.workbench.tables.reader import inspect_table
from cbmlib.workbench.tables.spreadsheet import as_spreadsheet


def draw(folder, *names, shade=None):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), number if shade is None else shade).save(folder / name)


def as_text(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def save(folder, content, name="cases.csv"):
    text = as_text(content) if isinstance(content, list) else content
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def save_workbook(folder, sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(folder / "cases.xlsx")
    return folder / "cases.xlsx"


def write_spreadsheet(frame, path):
    path.write_bytes(as_spreadsheet(frame, path))


def write_codebook(notes, path):
    path.write_text(draft_codebook(notes), encoding="utf-8")


def with_column(folder, cells, name="finding", **options):
    """Inspect a table whose one further column starts with these cells and then stays blank."""
    cells = [*cells, *[""] * (40 - len(cells))]
    rows = [[f"{i}.png", "ab"[i % 2], cell] for i, cell in enumerate(cells)]
    return inspect_table(save(folder, [["image", "label", name], *rows]), **options)


def with_images(folder, *cells):
    rows = [[cell, "ab"[i % 2]] for i, cell in enumerate(cells)]
    return inspect_table(save(folder, [["image", "label"], *rows]))
