"""Decide which column has which role: image, label, patient, split, concept, or none."""

from collections import Counter
from collections.abc import Sequence

from cbmlib.tables.cells import Cells
from cbmlib.tables.concept_columns import (
    count_words,
    read_concept,
    why_no_concept,
)
from cbmlib.tables.inspection import Inspection
from cbmlib.tables.words import few, fold, fold_name

MAX_CONCEPTS = 1_000


def assign_roles(
    table: Cells, asked: dict[str, str | None], found: Inspection
) -> dict[str, list[str]]:
    """The cells of the image, label, patient and split columns, as far as they exist."""
    columns = {}
    claimed = {fold_name(name) for name in asked.values() if name}
    for role, name in asked.items():
        position = _find_column(table, name or role, found) if name or role not in claimed else None
        optional = role in ("patient", "split") and not name
        if position is None and not optional:
            mend = f"Say which is the {role} column: {role}=NAME, or --{role} NAME."
            found.add_problem("columns", _no_column(table, name or role, mend))
        elif position is not None and (not optional or any(table.columns[position])):
            found.roles[role], columns[role] = table.names[position], table.columns[position]
    return columns


def read_concepts(table: Cells, asked: Sequence[str] | None, found: Inspection) -> None:
    others = [i for i, name in enumerate(table.names) if name not in found.roles.values()]
    chosen = []
    if asked is None:
        for i in others:
            if reason := why_no_concept(table.names[i], count_words(table.columns[i])):
                found.left_out[table.names[i]] = reason
            else:
                chosen.append(i)
        if found.left_out:
            listed = few((f"{name!r} ({why})" for name, why in found.left_out.items()), 15)
            found.warnings.append(f"Left out {listed}. To choose, list the concept columns.")
    else:
        position_of = {fold_name(name): i for i, name in enumerate(table.names)}
        for name in asked:
            position = position_of.get(fold_name(name))
            if position is None:
                found.add_problem("columns", _no_column(table, name, "Mend the list of concepts."))
            elif position not in others:
                found.add_problem("columns", f"Column {name!r} has another role. It is no concept.")
            elif position not in chosen:
                chosen.append(position)
        found.left_out = {
            table.names[i]: "not listed as a concept" for i in others if i not in chosen
        }
    if len(chosen) > MAX_CONCEPTS:
        found.add_problem(
            "columns",
            f"{len(chosen):,} concepts are past the limit of {MAX_CONCEPTS:,}. List fewer.",
        )
        return
    repeats = Counter(map(fold_name, table.names))
    for i in chosen:
        if repeats[fold_name(table.names[i])] > 1:
            _find_column(table, table.names[i], found)
        else:
            read_concept(table.names[i], table.columns[i], table.places, found)
    if not chosen:
        found.warnings.append("The table has no concept, so only a black box can be trained on it.")


def _find_column(table: Cells, name: str, found: Inspection) -> int | None:
    positions = [i for i, known in enumerate(table.names) if fold_name(known) == fold_name(name)]
    if len(positions) > 1:
        message = f"{len(positions)} columns are named {name!r}. Rename or delete all but one."
        if fold(message) not in map(fold, found.problems):
            found.add_problem("columns", message)
    return positions[0] if positions else None


def _no_column(table: Cells, name: str, mend: str) -> str:
    return f"There is no column {name!r}; the header has {few(map(repr, table.names), 30)}. {mend}"
