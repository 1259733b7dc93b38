"""Fill a table's blanks from a second sheet, such as the one that `suggest` writes."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cbmlib.data.roi import numbers_in
from cbmlib.data.schema import CONCEPT_SUFFIX, YES_NO
from cbmlib.workbench.tables.blind import holds_codes, locate_codes
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import Codebook, Column
from cbmlib.workbench.tables.image_search import locate_images
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.recoding import recode
from cbmlib.workbench.tables.roi_column import MANGLED, ROI_TITLE, holds_rois, same_roi
from cbmlib.workbench.tables.table_files import read_files
from cbmlib.workbench.tables.vocabulary import GRADES, NOT_LABELLED, count_words
from cbmlib.workbench.tables.words import few, likely_meant, normalise, normalise_name, quote


class Sheet(NamedTuple):
    """A sheet of further labels. Its `cells` are empty if it cannot be read."""

    path: Path
    cells: Cells
    account: Inspection


def read_sheet(
    source: Path | pd.DataFrame, table: Cells, encoding: str | None, notes: Inspection
) -> Sheet:
    """Read a sheet's cells. If it brings the first ROIs, the table gets a column for them."""
    account = Inspection()
    cells = read_files({"": source}, ["image", *table.names], None, encoding, account)[0]
    cells = cells or Cells([], [], [])
    brings_rois = "roi" not in notes.roles and holds_rois(cells.column(ROI_TITLE) or [])
    if brings_rois and table.column(ROI_TITLE) is None:
        table.names.append(ROI_TITLE)
        table.columns.append([""] * len(table.row_names))
    elif cells.names and not (
        brings_rois or "roi" in notes.roles or any(table.column(ROI_TITLE) or [])
    ):
        _note_mangled_rois(cells, account)
    return Sheet(source if isinstance(source, Path) else Path("more_labels"), cells, account)


def pooled_with(table: Cells, sheets: list[Sheet], notes: Inspection) -> Cells:
    """The table with the sheets' rows below it, from which a draft learns the values.

    A blind sheet offers only the table's own values, so any other in it must stay a slip.
    """
    pooled = Cells(table.names, list(map(list, table.columns)), list(table.row_names))
    for path, cells, _ in sheets:
        matched = _with_titles(cells, table.names, notes.roles, Inspection())
        is_blind = holds_codes(matched.column(notes.roles["image"]) or [])
        pooled.row_names += [f"{row_name} of {path.name}" for row_name in cells.row_names]
        for name, column in zip(table.names, pooled.columns, strict=True):
            more = matched.column(name) or [""] * len(cells.row_names)
            takes_all = not is_blind or normalise_name(name) == ROI_TITLE
            is_yes_no = count_words(column).keys() <= YES_NO.keys()
            column += [
                cell * (takes_all or (is_yes_no and normalise(cell) in YES_NO)) for cell in more
            ]
    return pooled


def fill_in(
    table: Cells,
    sheet: Sheet,
    folder: Path,
    located: dict[int, Path],
    codebook: Codebook,
    notes: Inspection,
) -> None:
    """Fill the blanks of a recoded table. Rows are matched by image, and no label is replaced."""
    path, cells, account = sheet
    entry = codebook.by_name().get(ROI_TITLE)
    if entry and entry.role == "ignored" and holds_rois(cells.column(ROI_TITLE) or []):
        account.warnings.append(
            f'Its ROIs are not used. To use them, write role = "roi" under {entry.key} in the '
            "codebook."
        )
    # Recoding has replaced a joined column by one for each value.
    titles = [*table.names, *(column.name for column in codebook.columns if column.separator)]
    cells = _with_titles(cells, titles, notes.roles, account)
    if images := cells.column(notes.roles["image"]):
        if holds_codes(images):
            files = locate_codes(images, cells.row_names, folder, located.values(), account)
        else:
            files = locate_images(folder, "image", images, cells.row_names, account)
        rows = _match_rows(files, located, cells.row_names, account)
        blanks = {concept.name: {""} for concept in codebook.concepts()}
        blanks |= {name: NOT_LABELLED for role, name in notes.roles.items() if role != "image"}
        _copy(
            recode(cells, _for_a_sheet(codebook), account), rows, table, blanks, path.name, account
        )
    elif not account.problems:
        account.add_problem("columns", "There is no column 'image'. Put it back.")
    for message in account.problems:
        notes.add_problem(f"problems in {path.name}", f"In {path.name}: {message}")
    notes.warnings += [f"In {path.name}: {message}" for message in account.warnings]


def _note_mangled_rois(sheet: Cells, account: Inspection) -> None:
    for row_name, cell in zip(sheet.row_names, sheet.column(ROI_TITLE) or [], strict=False):
        if len(numbers_in(cell)) == 1 and normalise(cell) not in NOT_LABELLED | GRADES:
            account.add_problem("ROIs", f"{row_name}, column 'roi': {quote(cell)} {MANGLED}")
    if account.problems:
        (sheet.column(ROI_TITLE) or [])[:] = [""] * len(sheet.row_names)  # all is said of it


def _with_titles(
    sheet: Cells, titles: list[str], roles: dict[str, str], account: Inspection
) -> Cells:
    """The columns of the sheet that the table has too, under the table's titles."""
    known = {normalise_name(title): title for title in titles}
    known |= {name + CONCEPT_SUFFIX: title for name, title in known.items()}
    known |= {role: roles[role] for role in ("image", "label", "roi") if role in roles}
    findings = [name for name, title in known.items() if title not in roles.values()]
    matched = Cells([], [], sheet.row_names)
    strangers = []
    for name, cells in zip(sheet.names, sheet.columns, strict=True):
        if normalise_name(name) in known:
            matched.names.append(known[normalise_name(name)])
            matched.columns.append(cells)
        elif any(cells) and (meant := likely_meant(name, findings)):
            question = f"Is the column {name!r} meant as {known[meant]!r}? Mend or delete it."
            account.add_problem("columns", question)
        elif any(cells):
            strangers.append(repr(name))
    if strangers:
        account.warnings.append(f"Left out {few(strangers)}: the table has no such column.")
    return matched


def _for_a_sheet(codebook: Codebook) -> Codebook:
    """The codebook, widened to the sheets that `suggest` and an expert's page write."""
    concepts = {
        normalise_name(column.name) for column in codebook.columns if column.role == "concept"
    }
    columns = []
    for column in codebook.columns:
        if column.separator:  # a sheet has a yes/no column for each of the joined values
            columns += [Column(concept.name, "concept") for concept in column.concepts()]
        if concepts.intersection(map(normalise_name, column.labelled_if)):
            column = replace(column, labelled_if={})  # in a sheet, a row of noes was typed by hand
        columns.append(replace(column, blank=None))  # a sheet's blank was not answered
    return replace(codebook, columns=columns, not_labelled=[*codebook.not_labelled, "?"])


def _match_rows(
    files: dict[int, Path], located: dict[int, Path], row_names: list[str], account: Inspection
) -> dict[int, int]:
    """Find the row of the table that has the image of each line of the sheet."""
    row_of = {file: row for row, file in located.items()}
    for line, file in files.items():
        if file not in row_of:
            message = f"{row_names[line]}: {file.name} is not in the table. Add it there."
            account.add_problem("rows", message)
    return {line: row_of[file] for line, file in files.items() if file in row_of}


def _copy(
    sheet: Cells,
    rows: dict[int, int],
    table: Cells,
    blanks: dict[str, set[str]],
    title: str,
    account: Inspection,
) -> None:
    filled = set()
    for name, cells in zip(sheet.names, sheet.columns, strict=True):
        if name not in blanks or name not in table.names:
            continue
        target = table.columns[table.names.index(name)]
        for line, row in rows.items():
            old = target[row]
            new = cells[line]
            if normalise(new) in NOT_LABELLED & blanks[name] or _meaning(new) == _meaning(old):
                continue
            if normalise(old) in blanks[name]:
                target[row] = new
                filled.add((row, sheet.row_names[line]))
            elif normalise(new) not in blanks[name] and not same_roi(new, old):
                account.add_problem(
                    "cells",
                    f"{sheet.row_names[line]}, column {name!r}: {quote(new)} contradicts "
                    f"{quote(old)} in the table's {table.row_names[row]}. Mend one of them."
                    + " If each sheet is another reader's, add --reader sheets."
                    * (blanks[name] == {""}),
                )
    for row, row_name in filled:  # so that a slip is looked for in both files
        table.row_names[row] += f" (or {row_name} of {title})"
    if not filled and not account.problems:
        account.warnings.append("It adds no label. Check that it was filled in and saved.")


def _meaning(cell: str) -> object:
    return YES_NO.get(normalise(cell), normalise(cell))
