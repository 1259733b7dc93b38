"""Find the columns that the arguments and the codebook name, and give each its role."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cbmlib.errors import InputError
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import Codebook
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.words import few, normalise, normalise_name


def assign_roles(table: Cells, asked: dict[str, str | None], notes: Inspection) -> None:
    """Note the column of each role. A role that is given no name goes by its own."""
    claimed = {normalise_name(name) for name in asked.values() if name}
    for role, name in asked.items():
        position = None
        if name or role not in claimed:
            position = find_column(table, name or role, notes)
        needed = bool(name) or role in notes.needed_roles
        if position is None and needed:
            mend = f"Say which is the {role} column: {role}=NAME, --{role} NAME, or in a codebook."
            taken = f"The column {role!r} is given another role, and cannot have both. {mend}"
            is_taken = not name and role in claimed
            notes.add_problem(
                "columns", taken if is_taken else no_column(table, name or role, mend)
            )
        elif position is not None and (needed or any(table.columns[position])):
            notes.roles[role] = table.names[position]


def declared_roles(
    codebook: Codebook, asked: dict[str, str | None], needed: Sequence[str]
) -> dict[str, str | None]:
    """The column of each role. An argument may add to the codebook, but not contradict it."""
    roles: dict[str, str | None] = {}
    entries = codebook.by_name()
    for role, name in asked.items():
        declared = codebook.with_role(role)
        named = entries.get(normalise_name(name)) if name else None
        if name and declared and named is not declared:
            raise InputError(
                f"The {role} column is given as {name!r}, but the codebook gives that role to "
                f"{declared.key}. Drop --{role}, or mend the codebook."
            )
        if named and named.role == "concept":
            raise InputError(
                f"The {role} column is given as {name!r}, but the codebook calls {named.key} a "
                f"concept. Drop --{role}, or mend the codebook."
            )
        if declared or name:
            roles[role] = declared.name if declared else name
        elif role in needed:
            raise InputError(f'No column of the codebook has role = "{role}". Give one that role.')
    return roles


def keep_concepts(codebook: Codebook, names: Sequence[str]) -> Codebook:
    """The codebook with only these concept columns, in this order."""
    others = codebook.by_name()
    kept = []
    for folded, name in {normalise_name(name): name for name in names}.items():
        column = others.pop(folded, None)
        if column is None or column.role != "concept":
            raise InputError(
                f"The codebook has no concept column {name!r}. Mend the list of concepts, or give "
                'the column role = "concept".'
            )
        kept.append(column)
    rest = [replace(c, role="ignored") if c.role == "concept" else c for c in others.values()]
    return replace(codebook, columns=kept + rest)


def check_declared(table: Cells, codebook: Codebook, notes: Inspection) -> None:
    """Every column that holds anything is declared, and every declared concept is there."""
    entries = codebook.by_name()
    for name, cells in zip(table.names, table.columns, strict=True):
        column = entries.get(normalise_name(name))
        if name in notes.roles.values():
            continue
        if column is None and any(cells):
            notes.add_problem(
                "undeclared columns",
                f"Column {name!r} is not in the codebook. Add it under [columns], with "
                'role = "concept" or role = "ignored".',
            )
        elif column is None:
            notes.left_out[name] = "it is empty"
        elif column.role == "ignored":
            notes.left_out[name] = "the codebook ignores it"
    copies = Counter(map(normalise_name, table.names))
    for column in codebook.columns:
        if column.role != "concept":
            continue
        for name in [column.name, *column.labelled_if]:
            if copies[normalise_name(name)] != 1 and find_column(table, name, notes) is None:
                mend = f"Add it, or mend {column.key} in the codebook."
                notes.add_problem("columns", no_column(table, name, mend))


def find_column(table: Cells, name: str, notes: Inspection) -> int | None:
    """The position of a column. It is a problem if several have the name."""
    folded = normalise_name(name)
    positions = [i for i, known in enumerate(table.names) if normalise_name(known) == folded]
    if len(positions) > 1:
        message = f"{len(positions)} columns are named {name!r}. Rename or delete all but one."
        if normalise(message) not in map(normalise, notes.problems):
            notes.add_problem("columns", message)
    return positions[0] if positions else None


def no_column(table: Cells, name: str, mend: str) -> str:
    return f"There is no column {name!r}; the header has {few(map(repr, table.names), 30)}. {mend}"
