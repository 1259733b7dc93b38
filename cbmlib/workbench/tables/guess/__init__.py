"""Guess the codebook of a table that comes without one."""

from collections import Counter
from collections.abc import Sequence

from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import MAX_CLASSES, Codebook, Column
from cbmlib.workbench.tables.guess import cell_warnings, column_warnings, concept_columns
from cbmlib.workbench.tables.inspection import SEE_CODEBOOK, Inspection
from cbmlib.workbench.tables.roles import find_column, no_column
from cbmlib.workbench.tables.vocabulary import BLANK_WORDS, NOT_LABELLED, count_words
from cbmlib.workbench.tables.words import few, normalise_name, spellings


def guess_codebook(table: Cells, asked: Sequence[str] | None, notes: Inspection) -> Codebook:
    """An entry for every column. Each warning goes into `notes`.

    Args:
        table: The cells as they were typed.
        asked: The concept columns, or None to take all that may be concepts.
        notes: The account so far, which names the image, label, patient and split columns.
    """
    entries: dict[str, Column] = {}
    for role, name in notes.roles.items():
        entries.setdefault(normalise_name(name), Column(name, role))
    if "label" in notes.roles:
        _guess_classes(entries[normalise_name(notes.roles["label"])], table, notes)

    others = [i for i, name in enumerate(table.names) if name not in notes.roles.values()]
    chosen = (
        _likely(table, others, notes) if asked is None else _listed(table, others, asked, notes)
    )
    copies = Counter(map(normalise_name, table.names))
    for position in chosen:
        name = table.names[position]
        if copies[normalise_name(name)] > 1:
            find_column(table, name, notes)  # which notes the problem
        else:
            cells = table.columns[position]
            entries[normalise_name(name)] = concept_columns.guess_concept(name, cells, table, notes)
    if not chosen:
        notes.warnings.append("The table has no concept, so only a black box can be trained on it.")
    for name in table.names:
        entries.setdefault(normalise_name(name), Column(name, "ignored"))

    codebook = Codebook(list(entries.values()), sorted(NOT_LABELLED - {""}))
    column_warnings.warn_of_checkboxes(table, codebook, notes)
    if "patient" not in notes.roles:
        column_warnings.warn_of_patients(table, codebook, notes)
    return codebook


def _guess_classes(column: Column, table: Cells, notes: Inspection) -> None:
    cells = table.column(column.name) or []
    classes = [name for word, name in spellings(cells).items() if word not in BLANK_WORDS]
    if column.role == "label" and 2 <= len(classes) <= MAX_CLASSES:
        column.values = classes
        cell_warnings.warn_of_classes(column, count_words(cells), table, notes)


def _likely(table: Cells, others: list[int], notes: Inspection) -> list[int]:
    """The positions of the columns that may be concepts."""
    statuses = column_warnings.status_columns(table)
    chosen = []
    for position in others:
        name = table.names[position]
        cells = table.columns[position]
        if normalise_name(name) in notes.clinical:
            continue
        if position in statuses:
            notes.left_out[name] = "it says whether a form was filled in"
        elif notes.is_for_labelling and concept_columns.awaits_labels(name, cells):
            chosen.append(position)
        elif reason := concept_columns.why_no_concept(name, cells):
            notes.left_out[name] = reason
            cell_warnings.propose_for_left_out(name, cells, reason, notes)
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
