"""The checkboxes of a form, which an export fills with 0 even if the form was never opened."""

import re

from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import Codebook, Column
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.vocabulary import count_words
from cbmlib.workbench.tables.words import count, few, normalise, normalise_name

# As REDCap exports them, in codes and in words.
_CHECKBOX_NAME = re.compile(r".+___\w+|.+\(choice=.*\)")
_STATUS_NAME = re.compile(r".+_complete|complete\?")
_TICKED = {"1", "checked"}
_FILLED_IN = {"1", "2", "unverified", "complete"}
_STATUSES = _FILLED_IN | {"0", "incomplete"}


def status_columns(table: Cells) -> list[int]:
    """The positions of the columns that say how far a form was filled in."""
    if not any(_CHECKBOX_NAME.fullmatch(name) for name in table.names):
        return []
    return [
        position
        for position, name in enumerate(table.names)
        if _STATUS_NAME.fullmatch(normalise(name))
        and count_words(table.columns[position]).keys() <= _STATUSES
    ]


def settle_checkboxes(table: Cells, codebook: Codebook, notes: Inspection) -> None:
    """Take rows with no tick, in a form that was never opened, as not labelled."""
    entries = codebook.by_name()
    statuses = status_columns(table)
    boxes: list[Column] = []
    for position, name in enumerate(table.names):
        if position in statuses:  # a form's status comes after its fields
            _settle_form(table, boxes, name, notes)
            boxes = []
        elif _CHECKBOX_NAME.fullmatch(name) and entries[normalise_name(name)].role == "concept":
            boxes.append(entries[normalise_name(name)])
    _settle_form(table, boxes, None, notes)


def _settle_form(table: Cells, boxes: list[Column], status: str | None, notes: Inspection) -> None:
    if not boxes:
        return
    signs = {box.name: _TICKED for box in boxes}
    if status:
        signs[status] = _FILLED_IN
    words = {name: [normalise(cell) for cell in table.column(name) or []] for name in signs}
    unopened = [
        row_name
        for row, row_name in enumerate(table.row_names)
        if any(words[box.name][row] for box in boxes)
        and not any(words[name][row] in signs[name] for name in signs)
    ]
    if not unopened:
        return
    for box in boxes:
        box.labelled_if = {name: sorted(signs[name]) for name in signs}
    rows = f"{count(len(unopened), 'row')} ({few(unopened, 3)})"
    none = f"none of {few(repr(box.name) for box in boxes)} is ticked"
    if status:
        notes.warnings.append(
            f"In {rows}, {none}, and {status!r} shows an unopened form. They are not labelled."
        )
    else:
        boxes[0].check.append(
            f"In {rows}, {none}. If their form was never opened, keep `labelled_if` under each "
            "of these columns. If the findings are absent, delete it."
        )
