"""Read the classes, patients and splits."""

from collections import Counter
from collections.abc import Sequence

from cbmlib.data.schema import MISSING
from cbmlib.data.splits import SPLITS
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import MAX_CLASSES, Column
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.vocabulary import (
    BLANK_WORDS,
    SPLIT_WORDS,
    count_words,
    holds_file_names,
)
from cbmlib.workbench.tables.words import few, normalise, quote, spellings

_PATIENTS_FOR_A_STUDY = 5


def read_classes(table: Cells, declared: Column | None, notes: Inspection) -> list[int]:
    """Each row's class. The classes are the declared ones, or else those of the cells, sorted."""
    if "label" not in notes.roles:
        return []
    column = notes.roles["label"]
    mend = "Every image needs a class: fill it in, or delete the row."
    classes, names = _read_names("label", table, declared, mend, notes)
    words = count_words(table.column(column) or [])
    if not 2 <= len(classes) <= MAX_CLASSES or holds_file_names(words):
        notes.add_problem(
            "columns",
            f"Column {column!r} must name 2 to {MAX_CLASSES:,} classes, and holds "
            f"{few(map(repr, classes), 3) or 'none'}. Add images, or name another label column.",
        )
        return []
    sizes = Counter(names)
    notes.classes = {name: sizes[name] for name in classes}
    if lonely := [f"{n!r} ({table.row_names[names.index(n)]})" for n in classes if sizes[n] == 1]:
        notes.warnings.append(f"Only one image has the class {few(lonely)}. Check, or add more.")
    code_of = {name: code for code, name in enumerate(classes)}
    return [code_of.get(name, MISSING) for name in names]


def read_patients(table: Cells, declared: Column | None, notes: Inspection) -> list[str]:
    """Each row's patient, if a column names them. It is blank where that is not known."""
    if "patient" not in notes.roles:
        return []
    names = _read_names("patient", table, None, "", Inspection(roles=notes.roles))[1]
    blanks = [row_name for name, row_name in zip(names, table.row_names, strict=True) if not name]
    if blanks and not (declared and declared.blank):
        notes.ask(
            f"Column {notes.roles['patient']!r} names no patient in {few(blanks)}. Fill it in. Or, "
            'if each such row is a patient of its own, write blank = "alone" in a codebook.'
        )
    return names


def read_units(
    table: Cells, labels: list[int], patients: list[str], notes: Inspection
) -> list[str]:
    """Each row's case. All views of a case have one class, and one patient."""
    if "unit" not in notes.roles:
        return []
    mend = "Name the case in every row; make up a new name for an image that stands alone."
    units = _read_names("unit", table, None, mend, notes)[1]
    first_row = dict[str, int]()
    columns: dict[str, Sequence[object]] = {"patient": patients, "class": labels}
    for row, unit in enumerate(units):
        first = first_row.setdefault(unit, row)
        for kind, values in columns.items():
            if unit and values and values[row] != values[first]:
                notes.add_problem(
                    "cases that mix patients or classes",
                    f"{table.row_names[row]}, column {notes.roles['unit']!r}: the case {unit!r} "
                    f"has another {kind} in {table.row_names[first]}. Give each case a name of its "
                    "own, such as the patient's id and the side.",
                )
                break
    return units


def read_splits(table: Cells, by_file: list[str], notes: Inspection) -> list[str]:
    cells = table.column(notes.roles["split"]) if "split" in notes.roles else None
    splits = by_file or [SPLIT_WORDS.get(normalise(cell), "") for cell in cells or []]
    for cell, split, row_name in zip(cells or [], splits, table.row_names, strict=False):
        if not split or SPLIT_WORDS.get(normalise(cell)) != split:
            right = f"{split}, as its file is" if split else "train, val or test"
            notes.add_problem(
                "rows without a split",
                f"{row_name}, column {notes.roles['split']!r}: {repr(cell) if cell else 'a blank'} "
                f"is not {right}. Mend it, or delete the column.",
            )
    notes.splits = {split: splits.count(split) for split in SPLITS if split in splits}
    if notes.splits and "train" not in notes.splits:
        notes.warnings.append("No row is marked train, so the table can only be used to test.")
    return splits


def _read_names(
    role: str, table: Cells, declared: Column | None, mend: str, notes: Inspection
) -> tuple[list[str], list[str]]:
    """The names in a column that no row may leave blank, and the name in each row."""
    cells = table.column(notes.roles[role]) or []
    if declared and declared.values:
        names = {normalise(value): value for value in declared.values}
    else:
        names = {word: name for word, name in spellings(cells).items() if word not in BLANK_WORDS}
    name_of = {cell: names.get(normalise(cell), "") for cell in set(cells)}
    for cell, row_name in zip(cells, table.row_names, strict=True):
        if name_of[cell]:
            continue
        if not cell:
            fault = f"it is blank. {mend}"
        elif declared and normalise(cell) not in BLANK_WORDS:
            fault = (
                f"{quote(cell)} is not among the classes ({few(declared.values, 10)}). Mend the "
                f"cell, or add it to `values` or `synonyms` under {declared.key} in the codebook."
            )
        else:
            fault = f"{cell!r} names nothing. {mend}"
        message = f"{row_name}, column {notes.roles[role]!r}: {fault}"
        notes.add_problem(f"rows without a {role}", message)
    return list(names.values()), [name_of[cell] for cell in cells]


def warn_of_untrained_classes(
    labels: list[int], patients: list[str], splits: list[str], notes: Inspection
) -> None:
    patients_in = Counter(label for label, _ in set(zip(labels, patients, strict=False)))
    sizes = enumerate(notes.classes.items())
    lonely = [repr(name) for code, (name, size) in sizes if size > 1 == patients_in[code]]
    if lonely and patients_in.total() >= _PATIENTS_FOR_A_STUDY:
        notes.warnings.append(
            f"All images of the class {few(lonely)} are of one patient, so it cannot be both "
            "learned and tested. Add other patients."
        )
    if splits and "train" not in splits:  # a table for testing, which has its own warning
        return
    trained = {label for row, label in enumerate(labels) if not splits or splits[row] == "train"}
    if untrained := [repr(name) for code, name in enumerate(notes.classes) if code not in trained]:
        notes.warnings.append(
            f"No training image has the class {few(untrained)}, so a model cannot learn it. "
            "Put some in the training split, or remove the class."
        )
