"""Read a table that comes as one file, or as one for each split."""

from pathlib import Path

from cbmlib.data.splits import SPLITS
from cbmlib.errors import InputError, check_choice
from cbmlib.tables.cells import MAX_ROWS, Cells, read_cells
from cbmlib.tables.concept_columns import (
    SPLIT_WORDS,
)
from cbmlib.tables.inspection import Inspection
from cbmlib.tables.words import few, fold, fold_name


def read_files(
    files: dict[str, Path],
    expected: list[str],
    sheet: str | None,
    encoding: str | None,
    found: Inspection,
) -> tuple[Cells | None, list[str]]:
    """The files as one table, and each row's split if the files stand for splits."""
    whole, splits = None, []
    if not files:
        found.add_problem("files", "Give the path of a table.")
    for part, file in files.items():
        try:
            if list(files) != [""]:
                check_choice("split", SPLIT_WORDS.get(fold(part), part), SPLITS)
            table = read_cells(file, expected, sheet, encoding)
            if part:
                shared = sum(other.name == file.name for other in files.values()) > 1
                title = str(file) if shared else file.name
                for places in (table.places, table.too_long, table.too_short):
                    places[:] = [f"{place} of {title}" for place in places]
                splits += [SPLIT_WORDS[fold(part)]] * len(table.places)
            whole = table if whole is None else _append(whole, table, file)
        except InputError as error:
            found.add_problem("files", str(error))
    if whole is None or found.problems:
        return None, []
    for place in whole.too_long:
        found.add_problem(
            "rows with too many cells",
            f"{place} has more cells than the header. Put quotation marks around a cell that "
            "holds the separator, or give every column a name.",
        )
    if whole.too_short:
        found.warnings.append(
            f"The header has more cells than {few(whole.too_short)}. "
            "The last cells are read as blank: check that no earlier one is missing."
        )
    return whole if whole.places else None, splits


def _append(whole: Cells, more: Cells, file: Path) -> Cells:
    ours, theirs = ([fold_name(name) for name in table.names] for table in (whole, more))
    if sorted(ours) != sorted(theirs):
        odd = few(repr(name) for name in sorted(set(ours) ^ set(theirs))) or "a repeated name"
        raise InputError(f"The columns of {file} differ in {odd}. Give all files the same columns.")
    if len(whole.places) + len(more.places) > MAX_ROWS:
        raise InputError(f"Together the files are past the limit of {MAX_ROWS:,} rows.")
    return Cells(
        whole.names,
        [old + more.columns[theirs.index(n)] for n, old in zip(ours, whole.columns, strict=True)],
        whole.places + more.places,
        whole.too_long + more.too_long,
        whole.too_short + more.too_short,
    )
