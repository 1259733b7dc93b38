"""Draft the codebook of a table that comes without one. Nothing else in the reader guesses.

Where one reading is plainly safe, the draft takes it and says so. Where a doubt could change a
result, it leaves a question in a `check`, which stops the reading until it is answered.
"""

from collections import Counter
from collections.abc import Sequence

from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import MAX_CLASSES, Codebook, Column
from cbmlib.workbench.tables.guess import concept_columns, diagnoses, forms, patients, values
from cbmlib.workbench.tables.inspection import SEE_CODEBOOK, SEE_RESHAPING, Inspection
from cbmlib.workbench.tables.options import TableOptions
from cbmlib.workbench.tables.roles import find_column, no_column
from cbmlib.workbench.tables.vocabulary import (
    BLANK_WORDS,
    BY_FILE_NAMES,
    NO_PATIENTS,
    NOT_LABELLED,
    count_words,
    holds_file_names,
    not_known_marks,
)
from cbmlib.workbench.tables.words import few, normalise_name, spellings


def guess_codebook(
    table: Cells, pooled: Cells, options: TableOptions, notes: Inspection
) -> Codebook:
    """An entry for every column.

    Args:
        table: The cells as they were typed.
        pooled: The same, with the rows of any further sheets below them.
        options: What the user has said already.
        notes: The account so far, which has the columns that the options or their titles name.
    """
    asked = options.concepts
    named = patients.patient_column(table, [*notes.roles.values(), *(asked or [])])
    if named and options.patient is None and "patient" not in notes.roles:
        notes.roles["patient"] = named
        notes.warnings.append(
            f"Column {named!r} is taken as the patient. If not, say --patient none."
        )
    _note_layout(table, notes)
    entries: dict[str, Column] = {}
    for role, name in notes.roles.items():
        entries.setdefault(normalise_name(name), Column(name, role))
    if "label" in notes.roles:
        _guess_classes(entries[normalise_name(notes.roles["label"])], pooled, notes)

    others = [i for i, name in enumerate(table.names) if name not in notes.roles.values()]
    chosen = (
        _likely(table, pooled, others, notes)
        if asked is None
        else _listed(table, others, asked, notes)
    )
    copies = Counter(map(normalise_name, table.names))
    for position in chosen:
        name = table.names[position]
        if copies[normalise_name(name)] > 1:
            find_column(table, name, notes)  # which notes the problem
        else:
            cells = pooled.columns[position]
            entries[normalise_name(name)] = concept_columns.guess_concept(
                name, cells, pooled, notes
            )
    if not chosen:
        notes.warnings.append(
            "The table has no concept. It can test or adapt a model. To train on it, take a black "
            "box, or transfer from a source."
        )
    for name in table.names:
        entries.setdefault(normalise_name(name), Column(name, "ignored"))

    codebook = Codebook(list(entries.values()), sorted(NOT_LABELLED - {""}), options.encoding)
    forms.settle_checkboxes(table, codebook, notes)
    if notes.roles.keys().isdisjoint(["patient", "unit"]) and options.patient != NO_PATIENTS:
        _find_patients(table, codebook, options.patient == BY_FILE_NAMES, notes)
    return codebook


def _cells_of(role: str, table: Cells, notes: Inspection) -> list[str] | None:
    return table.column(notes.roles[role]) if role in notes.roles else None


def _find_patients(table: Cells, codebook: Codebook, by_names: bool, notes: Inspection) -> None:
    labels = _cells_of("label", table, notes)
    images = _cells_of("image", table, notes) or []
    if len(set(images)) == len(images):
        codebook.patient_pattern = patients.pattern_in_names(images, labels)
    if by_names:
        return
    patients.ask_of_columns(table, codebook, labels)
    if codebook.patient_pattern:
        patients.ask_of_names(images, codebook)


def _note_layout(table: Cells, notes: Inspection) -> None:
    """Name the cause of a missing column, where the table has another layout."""
    columns = zip(table.names, map(count_words, table.columns), strict=True)
    files = [repr(name) for name, words in columns if holds_file_names(words)]
    if "image" not in notes.roles and files[1:]:
        message = f"The columns {few(files)} hold images. To use them all, give each image a row."
        notes.add_problem("columns", f"{message} {SEE_RESHAPING}")
    lacks_class = "label" not in notes.roles and not notes.is_for_labelling
    if lacks_class and (group := diagnoses.one_column_for_each_class(table, None)):
        message = f"The columns {few(map(repr, group))} together are the class. Make them one."
        notes.add_problem("columns", f"{message} {SEE_RESHAPING}")


def _guess_classes(column: Column, table: Cells, notes: Inspection) -> None:
    cells = table.column(column.name) or []
    classes = [name for word, name in spellings(cells).items() if word not in BLANK_WORDS]
    if column.role == "label" and 2 <= len(classes) <= MAX_CLASSES:
        column.values = classes
        values.settle_spellings(column, count_words(cells), table, notes)
        if marks := sorted(not_known_marks(count_words(cells))):
            column.check.append(f"Is {few(map(repr, marks))} a class? If not, delete those rows.")


def _likely(table: Cells, pooled: Cells, others: list[int], notes: Inspection) -> list[int]:
    """The positions of the columns that may be concepts."""
    statuses = forms.status_columns(table)
    labels = _cells_of("label", table, notes)
    rivals = diagnoses.one_column_for_each_class(table, notes.roles["label"]) if labels else []
    chosen = []
    for position in others:
        name = table.names[position]
        cells = pooled.columns[position]
        if normalise_name(name) in notes.clinical:
            continue
        if position in statuses:
            notes.left_out[name] = "it says whether a form was filled in"
        elif notes.is_for_labelling and concept_columns.awaits_labels(name, cells):
            chosen.append(position)
        elif reason := concept_columns.why_no_concept(name, cells):
            notes.left_out[name] = reason
        elif name in rivals or (
            labels and diagnoses.gives_the_class(table.columns[position], labels)
        ):
            notes.left_out[name] = (
                "it gives the class away; if it is a finding, name it as a concept"
            )
        else:
            chosen.append(position)
    if notes.left_out:
        listed = few((f"{name!r} ({why})" for name, why in notes.left_out.items()), 15)
        notes.warnings.append(
            f"Left out {listed}. To choose, list the concept columns. {SEE_CODEBOOK}"
        )
    return chosen


def _listed(table: Cells, others: list[int], names: Sequence[str], notes: Inspection) -> list[int]:
    """The positions of the columns that were listed as concepts."""
    position_of = {normalise_name(name): position for position, name in enumerate(table.names)}
    chosen = []
    for name in names:
        position = position_of.get(normalise_name(name))
        if position is None:
            notes.add_problem("columns", no_column(table, name, "Mend the list of concepts."))
        elif position not in others:
            notes.add_problem("columns", f"Column {name!r} has another role. It is no concept.")
        elif position not in chosen:
            chosen.append(position)
    notes.left_out = {table.names[i]: "not listed as a concept" for i in others if i not in chosen}
    return chosen
