"""Apply a codebook: turn what people typed into the values that it declares."""

import math
from collections import defaultdict

import numpy as np

from cbmlib.data.schema import MISSING
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import MAX_CONCEPTS, Codebook, Column, split_cell
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.vocabulary import as_number
from cbmlib.workbench.tables.words import few, normalise, normalise_name, quote

_LACKING = {(0,): "negative ", (1,): "positive ", (0, 1): ""}


def recode(table: Cells, codebook: Codebook, notes: Inspection) -> Cells:
    """The table with a column for each concept, in which a cell is a value's name or is blank.

    Classes and splits get their declared spelling. Other columns stay as they are.
    """
    recoded = Cells([], [], table.row_names)
    entries = codebook.by_name()
    concepts = {concept.name for concept in codebook.concepts()}
    for name, cells in zip(table.names, table.columns, strict=True):
        column = entries.get(normalise_name(name), Column(name, "ignored"))
        if column.role == "concept":
            recoded.names += [concept.name for concept in column.concepts()]
            recoded.columns += _recode_concept(cells, column, codebook, table, notes)
        elif column.role in ("label", "split"):
            meanings = column.meanings()
            spelling = {cell: meanings.get(normalise(cell), cell) for cell in set(cells)}
            recoded.names.append(name)
            recoded.columns.append([spelling[cell] for cell in cells])
        elif name not in concepts:  # an undeclared column must not pass for a joined value
            recoded.names.append(name)
            recoded.columns.append(cells)
    return recoded


def read_concepts(recoded: Cells, codebook: Codebook, notes: Inspection) -> None:
    """Note each concept's code in every row."""
    concepts = codebook.concepts()
    if len(concepts) > MAX_CONCEPTS:
        notes.add_problem(
            "columns",
            f"{len(concepts):,} concepts are past the limit of {MAX_CONCEPTS:,}. List fewer.",
        )
        return
    for concept, codes in zip(concepts, concept_codes(recoded, codebook).T, strict=True):
        if concept.name in recoded.names:  # or else that is a problem that has been noted
            notes.concepts[concept] = codes


def concept_codes(recoded: Cells, codebook: Codebook) -> np.ndarray:
    """The codes (N, K) of a recoded table."""
    cells_of = dict(zip(recoded.names, recoded.columns, strict=True))
    codes = np.full((len(recoded.row_names), len(codebook.concepts())), MISSING, dtype=np.int16)
    for k, concept in enumerate(codebook.concepts()):
        code_of = {choice: code for code, choice in enumerate(concept.choices)} | {"": MISSING}
        codes[:, k] = [code_of[cell] for cell in cells_of.get(concept.name, [""] * len(codes))]
    return codes


def warn_of_one_sided_concepts(notes: Inspection) -> None:
    lacking = defaultdict(list)
    for concept, codes in notes.concepts.items():
        if concept.binary and (values := {0, 1} - set(codes.tolist())):
            lacking[_LACKING[tuple(sorted(values))]].append(repr(concept.name))
    for kind, names in lacking.items():
        subject = f"Concepts {few(names)} have" if names[1:] else f"Concept {names[0]} has"
        notes.warnings.append(
            f"{subject} no {kind}label, so {'they' if names[1:] else 'it'} cannot be learned from "
            f"this table. Label more images{'' if kind else ', or transfer from a source'}."
        )


def _blank_unless_labelled(cells: list[str], column: Column, table: Cells) -> list[str]:
    """Blank the rows that meet none of the conditions in `labelled_if`."""
    if not column.labelled_if:
        return cells
    labelled = np.zeros(len(cells), dtype=bool)
    for name, shown_by in column.labelled_if.items():
        other = table.column(name)
        if other is None:  # a sheet of further labels need not repeat the form's status
            return cells
        wanted = set(map(normalise, shown_by))
        signs = {cell for cell in set(other) if normalise(cell) in wanted}
        labelled |= [cell in signs for cell in other]
    return [cell if keep else "" for cell, keep in zip(cells, labelled, strict=True)]


def _recode_concept(
    cells: list[str], column: Column, codebook: Codebook, table: Cells, notes: Inspection
) -> list[list[str]]:
    """The cells of each concept that the column gives."""
    cells = _blank_unless_labelled([cell or column.blank or "" for cell in cells], column, table)
    # The narrower declaration wins: a value named "NA" stays a value.
    meanings = dict.fromkeys(map(normalise, ["", *codebook.not_labelled]), "") | column.meanings()
    meanings |= dict.fromkeys(map(normalise, column.not_labelled), "")
    read = _read_joined if column.separator else _read_single
    width = len(column.concepts())
    values: dict[str, list[str]] = defaultdict(lambda: [""] * width)
    undeclared = set()
    for cell in set(cells):
        try:
            values[cell] = read(cell, column, meanings)
        except KeyError:
            undeclared.add(cell)
    for cell, row_name in zip(cells, table.row_names, strict=True):
        if cell in undeclared:
            message = f"{row_name}, column {column.name!r}: {quote(cell)} {_fault(column)}"
            notes.add_problem(f"cells of column {column.name!r}", message)
    return [[values[cell][position] for cell in cells] for position in range(width)]


def _read_single(cell: str, column: Column, meanings: dict[str, str]) -> list[str]:
    word = normalise(cell)
    if column.round and word not in meanings and (number := as_number(word)) is not None:
        word = str(math.floor(number + 0.5))  # round() would take 2.5 down and 3.5 up
    return [meanings[word]]


def _read_joined(cell: str, column: Column, meanings: dict[str, str]) -> list[str]:
    if normalise(cell) in map(normalise, column.none_of_them):
        return ["absent"] * len(column.values)
    parts = [cell] if normalise(cell) in meanings else split_cell(cell, column.separator)
    named = {meanings[normalise(part)] for part in parts}
    # Beside a mark for not labelled, as in "fluid|?", the values that go unnamed stay open.
    unnamed = "" if "" in named or not named else "absent"
    return ["present" if value in named else unnamed for value in column.values]


def _fault(column: Column) -> str:
    if column.binary:
        return (
            "stands in a column of yes and no. Write yes or no, or leave it blank. To keep it, "
            f"declare `values`, `synonyms` or `not_labelled` under {column.key} in a codebook."
        )
    keys = "`values`, `synonyms`, `none_of_them`" if column.separator else "`values`, `synonyms`"
    return (
        f"is not among the column's values ({few(column.values, 10)}). Mend the cell, or add it "
        f"to {keys} or `not_labelled` under {column.key} in the codebook."
    )
