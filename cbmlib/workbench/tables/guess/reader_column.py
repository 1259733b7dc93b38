"""Find the column that would explain why a table repeats its images."""

import re

from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.words import name_in_words

_READER_NAME = re.compile(r"\b(read|rad|rater|annotat|observ|expert|grader|doctor|patholog)")


def ask_of_reader(table: Cells, notes: Inspection) -> None:
    """Ask, and read on as if the answer were yes, or each repeat would be a problem of its own."""
    images = table.column(notes.roles["image"]) or []
    named = [line for line, image in enumerate(images) if image]
    repeats = len(named) - len({images[line] for line in named})
    candidates = [
        (not _READER_NAME.search(name_in_words(name)), len(set(cells)), name)
        for name, cells in zip(table.names, table.columns, strict=True)
        if repeats
        and name not in notes.roles.values()
        and len({(images[line], cells[line]) for line in named}) == len(named) > len(set(cells))
    ]
    if not candidates:
        return
    is_unnamed, _, name = min(candidates)
    if is_unnamed and 4 * repeats < len(named):  # a few repeats are more likely slips
        return
    notes.roles["reader"] = name
    notes.ask(
        f"Images are repeated, with another {name!r} each time. Does that column name the reader? "
        f'If so, say --reader "{name}", or role = "reader" in a codebook. If not, keep one row for '
        "each image."
    )
