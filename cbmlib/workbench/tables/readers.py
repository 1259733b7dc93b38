"""Several readers: a table with a row for each reading, or a sheet from each reader."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cbmlib.data.schema import MISSING, Schema
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import Codebook, Column
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.more_labels import Sheet
from cbmlib.workbench.tables.recoding import concept_codes, read_concepts, recode
from cbmlib.workbench.tables.words import count, few, normalise, quote

MAX_READERS = 100  # of one image
_ONE_FOR_AN_IMAGE = ("patient", "split", "unit")


class Readings(NamedTuple):
    """A table as it was typed, and the lines of it that each image has."""

    cells: Cells
    lines: list[list[int]]


def by_image(table: Cells, notes: Inspection) -> tuple[Cells, Readings]:
    """A row for each image, which has the first cell of each column that is filled in."""
    readers = table.column(notes.roles["reader"]) or []
    lines_of: dict[object, list[int]] = defaultdict(list)
    for line, image in enumerate(table.column(notes.roles["image"]) or []):
        lines_of[image.replace("\\", "/") or line].append(line)
    for name, lines in lines_of.items():
        reader, times = Counter(normalise(readers[line]) for line in lines).most_common(1)[0]
        rows = few(table.row_names[line] for line in lines)
        if times > 1:
            fault = f"{name!r} has {times} rows of the reader {quote(reader)} ({rows}). Keep one."
            notes.add_problem("repeated readings", fault)
        elif len(lines) > MAX_READERS:
            fault = f"{name!r} is past the limit of {MAX_READERS} readers. Keep fewer."
            notes.add_problem("repeated readings", fault)
    groups = [lines[:MAX_READERS] for lines in lines_of.values()]
    columns = [
        [next(filter(None, (cells[line] for line in lines)), "") for lines in groups]
        for cells in table.columns
    ]
    row_names = [table.row_names[lines[0]] for lines in groups]
    merged = replace(table, names=list(table.names), columns=columns, row_names=row_names)
    return merged, Readings(table, groups)


def splits_by_image(splits: list[str], readings: Readings, notes: Inspection) -> list[str]:
    """Where each split has a file of its own, an image must be in only one."""
    for lines in readings.lines:
        if len({splits[line] for line in lines}) > 1:
            rows = few(readings.cells.row_names[line] for line in lines)
            notes.add_problem("repeated images", f"One image is in {rows}. Keep it in one split.")
    return [splits[lines[0]] for lines in readings.lines]


def with_columns_of(table: Cells, readings: Readings | None) -> Cells:
    """All rows as they were typed, and blanks in any column that the table has got since."""
    if readings is None:
        return table
    added = [[""] * len(readings.cells.row_names) for _ in table.names[len(readings.cells.names) :]]
    return replace(readings.cells, names=table.names, columns=readings.cells.columns + added)


def read_all(
    table: Cells,
    readings: Readings | None,
    sheets: list[Sheet],
    fill: Callable[[Cells, Sheet], None],
    codebook: Codebook,
    notes: Inspection,
) -> Cells:
    """Note each image's readings and their consensus, and return the recoded table."""
    readings = readings or Readings(table, [[row] for row in range(len(table.row_names))])
    recoded = recode(readings.cells, codebook, notes)
    table = recode(table, codebook, Inspection())  # whose faults are those of the readings
    for role in sorted(notes.roles.keys() & {"label", *_ONE_FOR_AN_IMAGE}):
        column = codebook.with_role(role) or Column(notes.roles[role], role)
        _settle(column, recoded, readings.lines, table, notes)
    read_concepts(table, codebook, notes)
    codes = concept_codes(recoded, codebook)
    codes = np.vstack([codes, np.full(codes.shape[1], MISSING)])  # for an image with fewer readers
    turns = range(max(map(len, readings.lines), default=1))
    layers = [codes[[(lines[turn:] or [-1])[0] for lines in readings.lines]] for turn in turns]
    layers += [_of_sheet(sheet, table, fill, codebook, notes) for sheet in sheets]

    stacked = np.stack(layers, axis=1)  # (N, R, K)
    is_blank = (stacked == MISSING).all(axis=2)
    answered_first = is_blank.argsort(axis=1, kind="stable")[..., None]
    most = (~is_blank).sum(axis=1).max(initial=1)
    notes.readings = np.take_along_axis(stacked, answered_first, axis=1)[:, :most]
    schema = Schema(codebook.concepts())
    consensus = dict(zip(schema, schema.consensus(notes.readings).T, strict=True))
    notes.concepts = {concept: consensus[concept] for concept in notes.concepts}
    return table


def _of_sheet(
    sheet: Sheet,
    table: Cells,
    fill: Callable[[Cells, Sheet], None],
    codebook: Codebook,
    notes: Inspection,
) -> np.ndarray:
    """One more reader's codes (N, K). No two readers mark the same ROI, so the first stays."""
    roi = notes.roles.get("roi", "")
    own = {roi, *(concept.name for concept in codebook.concepts())}
    named = zip(table.names, table.columns, strict=True)
    hers = replace(table, columns=[[""] * len(c) if name in own else c for name, c in named])
    fill(hers, sheet)
    if rois := table.column(roi):
        rois[:] = [old or new for old, new in zip(rois, hers.column(roi) or [], strict=True)]
    codes = concept_codes(hers, codebook)
    if sheet.cells.column("label") is None:
        return codes
    # A sheet that shows the classes is from `suggest`, which also shows the labels so far.
    return np.where(concept_codes(table, codebook) == codes, MISSING, codes)


def _settle(
    column: Column, recoded: Cells, groups: list[list[int]], table: Cells, notes: Inspection
) -> None:
    """Give each image one cell of a column on which its rows must agree, or have a rule."""
    cells = recoded.column(column.name) or []
    settled = table.column(column.name) or []
    rank = {value: position for position, value in enumerate(column.values)}
    disputed = []
    for row, lines in enumerate(groups if cells else []):
        votes = Counter(cells[line] for line in lines if cells[line])
        if len(set(map(normalise, votes))) > 1:
            disputed.append(table.row_names[row])
            counts = column.if_readers_differ == "majority"
            # A cell that is no class wins, so that it is named as a fault.
            order = {v: (v not in rank, votes[v] * counts, rank.get(v, 0)) for v in votes}
            settled[row] = max(votes, key=order.__getitem__)
    about = (
        f"differ in column {column.name!r} for {count(len(disputed), 'image')} ({few(disputed)})"
    )
    if disputed and column.role != "label":
        notes.add_problem(
            "columns", f"The rows {about}. An image has one {column.role}. Mend them."
        )
    elif disputed and column.if_readers_differ:
        notes.warnings.append(
            f"The readers {about}. The {column.if_readers_differ} class is taken."
        )
    elif disputed:
        notes.ask(
            f"The readers {about}. Which class counts? Under {column.key} in a codebook, write "
            'if_readers_differ = "majority", where a tie goes to the later of its `values`, or '
            '"highest", which takes the last of them that any reader gave.'
        )
