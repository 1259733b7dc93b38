"""Point out columns that change what other columns mean: a patient's id, and a form's status."""

import re
from collections import Counter

from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import Codebook, Column
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.vocabulary import GRADES, NOT_LABELLED, count_words, holds_file_names
from cbmlib.workbench.tables.words import count, few, name_in_words, normalise, normalise_name

_ID_NAME = re.compile(
    r"(patient|pat|pt|subject|participant|person|case|lesion|nodule|study|exam|accession|record"
    r"|slide|specimen)( ?(no|nr|num|number|code))?"
    r"|(.* )?(mrn|name)|.*( |case|patient|study)u?id|u?id"
)
_ID = re.compile(r"(?!\d+[.,]\d+$)(?!\d+[-/.]\d+[-/.]\d+( |$))\S*\d\S*")  # no decimal, no date
_FEWEST_PATIENTS = 4
_FILLED_SHARE = 0.8  # an id is in nearly every row, and a finding need not be
_LARGEST_SHARE = 0.25  # of the rows, for a single patient
_FEWEST_REPEATS = 4  # fewer may be together or agree by chance
_AGREEING_SHARE = 0.9

# As REDCap exports them, in codes and in words.
_CHECKBOX_NAME = re.compile(r".+___\w+|.+\(choice=.*\)")
_STATUS_NAME = re.compile(r".+_complete|complete\?")
_TICKED = {"1", "checked"}
_FILLED_IN = {"1", "2", "unverified", "complete"}
_STATUSES = _FILLED_IN | {"0", "incomplete"}


def warn_of_patients(table: Cells, codebook: Codebook, notes: Inspection) -> None:
    """Warn of each column whose values repeat as a patient's would."""
    labels = table.column(notes.roles["label"]) if "label" in notes.roles else None
    entries = codebook.by_name()
    for name, cells in zip(table.names, table.columns, strict=True):
        column = entries[normalise_name(name)]
        if column.role not in ("concept", "ignored") or column.binary:
            continue
        ids = count_words(cells)
        if not _spread_like_patients(ids, len(cells)):
            continue
        if _ID_NAME.fullmatch(name_in_words(name)):
            likely = column.role == "ignored" or all(map(_ID.fullmatch, ids))
        elif ids.keys() <= GRADES:  # in a sorted table, equal grades follow each other too
            likely = False
        else:
            likely = all(map(_ID.fullmatch, ids)) and _repeats_belong_together(cells, labels)
        if likely:
            notes.warn_of_column(
                column.name,
                f"Column {name!r} repeats across rows as a patient's id would: "
                f"{count(len(ids), 'value')} in {count(ids.total(), 'row')}. If rows with one "
                f"value show one patient, give it as --patient (patient={name!r}). Otherwise "
                "they can fall into different splits, which flatters the scores.",
            )
            notes.proposals[column.name] = Column(column.name, "patient")


def _spread_like_patients(ids: Counter[str], rows: int) -> bool:
    if not _FEWEST_PATIENTS <= len(ids) < ids.total() or ids.total() < _FILLED_SHARE * rows:
        return False
    return max(ids.values()) <= max(2, _LARGEST_SHARE * rows) and not holds_file_names(ids)


def _repeats_belong_together(cells: list[str], labels: list[str] | None) -> bool:
    """A patient's rows follow each other or share their class. Rows of one age do neither."""
    last_row: dict[str, int] = {}
    pairs = []
    for row, word in enumerate(map(normalise, cells)):
        if word in last_row and word not in NOT_LABELLED:
            pairs.append((last_row[word], row))
        last_row[word] = row
    if len(pairs) < _FEWEST_REPEATS:
        return False
    if sum(row == before + 1 for before, row in pairs) >= _AGREEING_SHARE * len(pairs):
        return True
    if labels is None:
        return False
    by_chance = sum((size / len(labels)) ** 2 for size in Counter(labels).values())
    agreeing = sum(labels[before] == labels[row] for before, row in pairs) / len(pairs)
    return agreeing - by_chance >= _AGREEING_SHARE * (1 - by_chance)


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


def warn_of_checkboxes(table: Cells, codebook: Codebook, notes: Inspection) -> None:
    """Warn of rows with no tick in a form that may never have been opened."""
    entries = codebook.by_name()
    statuses = status_columns(table)
    boxes: list[Column] = []
    for position, name in enumerate(table.names):
        if position in statuses:  # a form's status comes after its fields
            _warn_of_form(table, boxes, name, notes)
            boxes = []
        elif _CHECKBOX_NAME.fullmatch(name) and entries[normalise_name(name)].role == "concept":
            boxes.append(entries[normalise_name(name)])
    _warn_of_form(table, boxes, None, notes)


def _warn_of_form(table: Cells, boxes: list[Column], status: str | None, notes: Inspection) -> None:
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
    cause = f", and {status!r} does not say that the form was filled in" if status else ""
    notes.warn_of_column(
        boxes[0].name,
        f"In {count(len(unopened), 'row')} ({few(unopened, 3)}) none of the checkboxes "
        f"{few(repr(box.name) for box in boxes)} is ticked{cause}. Their 0s are read as absent, "
        "but in an unopened form they mean not labelled. Blank them, or declare `labelled_if`.",
    )
    deciding = [status] if status else list(signs)
    labelled_if = {name: sorted(signs[name] & set(words[name]) or signs[name]) for name in deciding}
    for box in boxes:
        if box is not boxes[0]:
            notes.note_for_codebook(
                box.name, "An unticked box in an unopened form may mean not labelled."
            )
        notes.propose(box, labelled_if=labelled_if)
