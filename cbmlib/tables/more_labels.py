"""Fill a table's blanks from a second sheet, such as the one that `suggest` writes."""

from pathlib import Path

from cbmlib.data.schema import BINARY_WORDS, CONCEPT_SUFFIX
from cbmlib.tables.cells import Cells
from cbmlib.tables.concept_columns import count_words
from cbmlib.tables.image_column import locate_images
from cbmlib.tables.inspection import Inspection
from cbmlib.tables.table_files import read_files
from cbmlib.tables.words import few, fold, fold_name


def fill_in(
    table: Cells,
    path: Path,
    folder: Path,
    located: dict[int, Path],
    encoding: str | None,
    found: Inspection,
) -> None:
    """Rows are matched by their image, and columns by their name. No label is ever replaced."""
    account = Inspection()
    sheet, _ = read_files({"": path}, ["image", *table.names], None, encoding, account)
    if sheet is not None:
        positions = _match_columns(sheet, table, found.roles, account)
        if images := positions.pop(table.names.index(found.roles["image"]), None):
            files = locate_images(folder, "image", images[0], sheet.places, account)
            _copy(sheet, files, positions, table, located, path.name, account)
        else:
            account.add_problem("columns", "There is no column 'image'. Put it back.")
    for message in account.problems:
        found.add_problem(f"problems in {path.name}", f"In {path.name}: {message}")
    found.warnings += [f"In {path.name}: {message}" for message in account.warnings]


def _match_columns(
    sheet: Cells, table: Cells, roles: dict[str, str], account: Inspection
) -> dict[int, list[list[str]]]:
    """For each column of the table, the sheet's columns of that name."""
    known = {fold_name(name): position for position, name in enumerate(table.names)}
    known |= {name + CONCEPT_SUFFIX: position for name, position in known.items()}
    known |= {role: table.names.index(roles[role]) for role in ("image", "label") if role in roles}
    matched: dict[int, list[list[str]]] = {}
    strangers = []
    for name, cells in zip(sheet.names, sheet.columns, strict=True):
        if fold_name(name) in known:
            matched.setdefault(known[fold_name(name)], []).append(cells)
        elif any(cells):
            strangers.append(repr(name))
    if strangers:
        account.warnings.append(f"Left out {few(strangers)}: the table has no such column.")
    return matched


def _copy(
    sheet: Cells,
    files: dict[int, Path],
    positions: dict[int, list[list[str]]],
    table: Cells,
    located: dict[int, Path],
    title: str,
    account: Inspection,
) -> None:
    row_of, filled = {file: row for row, file in located.items()}, set()
    for line, file in files.items():
        place, row = sheet.places[line], row_of.get(file)
        if row is None:
            account.add_problem("rows", f"{place}: {file.name} is not in the table. Add it there.")
            continue
        given = [(at, cells[line]) for at, columns in positions.items() for cells in columns]
        for position, new in given:
            old = table.columns[position][row]
            if count_words([new]) and not count_words([old]):
                table.columns[position][row] = new
                filled.add((row, place))
            elif count_words([new]) and _meaning(new) != _meaning(old):
                account.add_problem(
                    "cells",
                    f"{place}, column {table.names[position]!r}: {new[:60]!r} contradicts "
                    f"{old[:60]!r} in the table's {table.places[row]}. Mend one of them.",
                )
    for row, place in filled:  # so that a slip is looked for in both files
        table.places[row] += f" (or {place} of {title})"
    if not filled and not account.problems:
        account.warnings.append("It adds no label. Check that it was filled in and saved.")


def _meaning(cell: str) -> object:
    return BINARY_WORDS.get(fold(cell), fold(cell))
