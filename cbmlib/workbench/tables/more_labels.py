"""Fill a table's blanks from a second sheet, such as the one that `suggest` writes."""

from dataclasses import replace
from pathlib import Path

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
from cbmlib.workbench.tables.vocabulary import GRADES, NOT_LABELLED, count_words, not_known_marks
from cbmlib.workbench.tables.words import few, normalise, normalise_name, quote


def fill_in(
    table: Cells,
    path: Path,
    folder: Path,
    located: dict[int, Path],
    encoding: str | None,
    codebook: Codebook | None,
    notes: Inspection,
) -> None:
    """Rows are matched by their image, and columns by their name. No label is ever replaced.

    With a codebook, the table has been recoded, and the sheet is recoded in the same way.
    """
    account = Inspection()
    titles = list(table.names)
    if codebook:  # recoding has replaced these by a column for each value
        joined = [column for column in codebook.columns if column.separator]
        titles += [c.name for c in joined if c.role == "concept"]
    sheet, _ = read_files({"": path}, ["image", *titles], None, encoding, account)
    if sheet is not None:
        brings_rois = "roi" not in notes.roles and holds_rois(sheet.column(ROI_TITLE) or [])
        if brings_rois and table.column(ROI_TITLE) is None:
            titles.append(ROI_TITLE)
            table.names.append(ROI_TITLE)
            table.columns.append([""] * len(table.row_names))
        elif not (brings_rois or "roi" in notes.roles or any(table.column(ROI_TITLE) or [])):
            _note_mangled_rois(sheet, account)
        entry = codebook.by_name().get(ROI_TITLE) if codebook else None
        if brings_rois and entry and entry.role == "ignored":
            account.warnings.append(
                f'Its ROIs are not used. To use them, write role = "roi" under {entry.key} in the '
                "codebook."
            )
        sheet = _with_titles(sheet, titles, notes.roles, account)
        images = sheet.column(notes.roles["image"])
        if images is None:
            account.add_problem("columns", "There is no column 'image'. Put it back.")
        else:
            if holds_codes(images):
                files = locate_codes(images, sheet.row_names, folder, located.values(), account)
            else:
                files = locate_images(folder, "image", images, sheet.row_names, account)
            rows = _match_rows(files, located, sheet.row_names, account)
            if codebook:
                sheet = recode(sheet, _for_a_sheet(codebook), account)
            blanks = _blank_words(table, sheet, codebook, notes.roles)
            if holds_codes(images) and not codebook:
                _note_values_not_offered(sheet, table, blanks, notes.roles, account)
            _copy(sheet, rows, table, blanks, path.name, account)
    for message in account.problems:
        notes.add_problem(f"problems in {path.name}", f"In {path.name}: {message}")
    notes.warnings += [f"In {path.name}: {message}" for message in account.warnings]


def _note_mangled_rois(sheet: Cells, account: Inspection) -> None:
    for row_name, cell in zip(sheet.row_names, sheet.column(ROI_TITLE) or [], strict=False):
        if len(numbers_in(cell)) == 1 and normalise(cell) not in NOT_LABELLED | GRADES:
            account.add_problem("ROIs", f"{row_name}, column 'roi': {quote(cell)} {MANGLED}")
    if account.problems:
        (sheet.column(ROI_TITLE) or [])[:] = [""] * len(sheet.row_names)  # all is said of it


def _note_values_not_offered(
    sheet: Cells,
    table: Cells,
    blanks: dict[str, set[str]],
    roles: dict[str, str],
    account: Inspection,
) -> None:
    """A blind sheet offers the table's own values. Any other is a slip, or a spreadsheet's."""
    for name, cells in zip(sheet.names, sheet.columns, strict=True):
        if name in roles.values() or normalise_name(name) == ROI_TITLE:
            continue
        offered = count_words(table.column(name) or []).keys() - blanks[name]
        known = blanks[name] | (YES_NO.keys() if offered <= YES_NO.keys() else offered)
        for row_name, cell in zip(sheet.row_names, cells, strict=True):
            if normalise(cell) not in known and _meaning(cell) not in map(_meaning, offered):
                account.add_problem(
                    "cells",
                    f"{row_name}, column {name!r}: {quote(cell)} is not among the values that "
                    f"were offered ({few(sorted(offered), 10) or 'no, yes'}). A spreadsheet may "
                    "have changed it. Mend the cell, or declare the value in a codebook.",
                )


def _with_titles(
    sheet: Cells, titles: list[str], roles: dict[str, str], account: Inspection
) -> Cells:
    """The columns of the sheet that the table has too, under the table's titles."""
    known = {normalise_name(title): title for title in titles}
    known |= {name + CONCEPT_SUFFIX: title for name, title in known.items()}
    known |= {role: roles[role] for role in ("image", "label", "roi") if role in roles}
    matched = Cells([], [], sheet.row_names)
    strangers = []
    for name, cells in zip(sheet.names, sheet.columns, strict=True):
        if normalise_name(name) in known:
            matched.names.append(known[normalise_name(name)])
            matched.columns.append(cells)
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
        columns.append(column)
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


def _blank_words(
    table: Cells, sheet: Cells, codebook: Codebook | None, roles: dict[str, str]
) -> dict[str, set[str]]:
    """List the words that count as a blank in each column that is to be filled."""
    if codebook:
        blanks = {concept.name: {""} for concept in codebook.concepts()}
        blanks |= dict.fromkeys(roles.values(), NOT_LABELLED)
        if ROI_TITLE not in codebook.by_name():
            of_rois = [name for name in sheet.names if normalise_name(name) == ROI_TITLE]
            blanks |= dict.fromkeys(of_rois, NOT_LABELLED)
    else:
        blanks = {}
        for name, cells in zip(sheet.names, sheet.columns, strict=True):
            words = count_words(cells + table.columns[table.names.index(name)])
            blanks[name] = NOT_LABELLED | not_known_marks(words)
    return {name: words for name, words in blanks.items() if name != roles["image"]}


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
                    f"{quote(old)} in the table's {table.row_names[row]}. Mend one of them.",
                )
    for row, row_name in filled:  # so that a slip is looked for in both files
        table.row_names[row] += f" (or {row_name} of {title})"
    if not filled and not account.problems:
        account.warnings.append("It adds no label. Check that it was filled in and saved.")


def _meaning(cell: str) -> object:
    return YES_NO.get(normalise(cell), normalise(cell))
