"""Read a table that comes as one file, or as one for each split."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from cbmlib.data.splits import SPLITS
from cbmlib.errors import InputError, check_choice
from cbmlib.workbench.tables.cells import MAX_ROWS, Cells, read_cells
from cbmlib.workbench.tables.image_search import files_below, is_image_name
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.spreadsheet import SUFFIXES
from cbmlib.workbench.tables.vocabulary import SPLIT_WORDS
from cbmlib.workbench.tables.words import few, normalise, normalise_name


def read_files(
    files: Mapping[str, Path | pd.DataFrame],
    expected: list[str],
    sheet: str | None,
    encoding: str | None,
    notes: Inspection,
) -> tuple[Cells | None, list[str]]:
    """The files as one table, and each row's split if the files stand for splits."""
    whole = None
    splits = []
    names = Counter(file.name for file in files.values() if isinstance(file, Path))
    if not files:
        notes.add_problem("files", "Give the path of a table.")
    for part, file in files.items():
        try:
            if list(files) != [""]:
                check_choice("split", SPLIT_WORDS.get(normalise(part), part), SPLITS)
            if isinstance(file, Path) and file.is_dir():
                raise InputError(not_a_table(file))
            table = read_cells(file, expected, sheet, encoding)
            if part:
                title = file.name if isinstance(file, Path) and names[file.name] == 1 else part
                for row_names in (table.row_names, table.too_long, table.too_short):
                    row_names[:] = [f"{row_name} of {title}" for row_name in row_names]
                splits += [SPLIT_WORDS[normalise(part)]] * len(table.row_names)
            whole = table if whole is None else _append(whole, table, part)
        except InputError as error:
            notes.add_problem("files", str(error))
    if whole is None or notes.problems:
        return None, []
    for row_name in whole.too_long:
        notes.add_problem(
            "rows with too many cells",
            f"{row_name} has more cells than the header. Put quotation marks around a cell that "
            "holds the separator, or give every column a name.",
        )
    if whole.hidden:
        notes.warnings.append(f"Hidden rows and columns are read too. There are {whole.hidden:,}.")
    if whole.too_short:
        notes.warnings.append(
            f"The header has more cells than {few(whole.too_short)}. "
            "The last cells are read as blank: check that no earlier one is missing."
        )
    return whole if whole.row_names else None, splits


def not_a_table(path: Path) -> str:
    """Say what a path is that should have been a table, and what to give instead."""
    if not path.is_dir():
        return f"There is no file {path}. Give the path of a CSV, TSV or xlsx table."
    inside = sorted(each for each in path.glob("*") if not each.name.startswith((".", "~$")))
    if tables := [each.name for each in inside if each.suffix.lower() in SUFFIXES]:
        return f"{path} is a folder, and a table is needed. Name one that it holds: {few(tables)}."
    classes = [each.name for each in inside if any(map(is_image_name, files_below(each)))]
    if len(classes) > 1:
        return (
            f"{path} is a folder, and a table is needed. It seems to hold a folder of images for "
            f"each class ({few(classes)}). Make a table with a row for each image: its path, such "
            f"as {classes[0]}/NAME.png, in a column 'image', its class in a column 'label', and a "
            f"column for each concept. Then give that table, with --images {path}."
        )
    return (
        f"{path} is a folder, and a table is needed: a CSV, TSV or xlsx file with the columns "
        "'image' and 'label', and a column for each concept. Give the folder with --images."
    )


def _append(whole: Cells, more: Cells, part: str) -> Cells:
    ours, theirs = ([normalise_name(name) for name in table.names] for table in (whole, more))
    if sorted(ours) != sorted(theirs):
        odd = few(repr(name) for name in sorted(set(ours) ^ set(theirs))) or "a repeated name"
        raise InputError(f"The columns of {part} differ in {odd}. Give all files the same columns.")
    if len(whole.row_names) + len(more.row_names) > MAX_ROWS:
        raise InputError(f"Together the files are past the limit of {MAX_ROWS:,} rows.")
    return Cells(
        whole.names,
        [old + more.columns[theirs.index(n)] for n, old in zip(ours, whole.columns, strict=True)],
        whole.row_names + more.row_names,
        whole.too_long + more.too_long,
        whole.too_short + more.too_short,
        whole.hidden + more.hidden,
    )
