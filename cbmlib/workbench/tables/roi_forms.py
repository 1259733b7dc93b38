"""Turn coordinates as labelling tools export them into pixels of the image as it is displayed."""

import re
from dataclasses import replace

import numpy as np

from cbmlib.data.roi import FROM_A_PAGE, ONE_ROI, ROI, as_roi, numbers_in
from cbmlib.errors import InputError
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import Column
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.roles import find_column, no_column
from cbmlib.workbench.tables.vocabulary import BLANK_WORDS
from cbmlib.workbench.tables.words import normalise, normalise_name

_KEYED = re.compile(r"""["'](x|y|width|height)["']\s*:\s*(-?[\d.]+(?:e-?\d+)?)""")
_DECIMALS = 2


def join_columns(table: Cells, entry: Column, notes: Inspection) -> Cells:
    """Put one column of ROIs, under the entry's name, in the place of those of its numbers."""
    positions = [find_column(table, name, notes) for name in entry.columns]
    for name in [name for name, at in zip(entry.columns, positions, strict=True) if at is None]:
        notes.add_problem("columns", no_column(table, name, f"Mend {entry.key} in the codebook."))
    if table.column(entry.name) is not None and normalise_name(entry.name) not in map(
        normalise_name, entry.columns
    ):
        message = f"The table has a column {entry.name!r}. Give {entry.key} another name."
        notes.add_problem("columns", message)
    parts = [table.columns[at] for at in positions if at is not None]

    def joined(*cells: str) -> str:
        if all(normalise(cell) in BLANK_WORDS for cell in cells):
            return ""
        return " ".join(cell.replace(",", ".") or "?" for cell in cells)  # a decimal comma

    kept = [at for at in range(len(table.names)) if at not in positions]
    cells = list(map(joined, *parts)) if parts else [""] * len(table.row_names)
    names = [table.names[at] for at in kept]
    columns = [table.columns[at] for at in kept]
    return replace(table, names=[*names, entry.name], columns=[*columns, cells])


def is_keyed(cell: str) -> bool:
    """Whether a cell names its numbers, as those of VIA and Label Studio do."""
    return bool(_KEYED.search(cell))


def declared_roi(cell: str, entry: Column, size: tuple[int, int], orientation: int) -> ROI:
    """Read a cell in the entry's form. `size` is the width and height as displayed."""
    numbers = _keyed_numbers(cell, entry) if is_keyed(cell) else numbers_in(cell)
    if FROM_A_PAGE.fullmatch(cell) or len(numbers) not in (2, 4):
        return replace(as_roi(cell), foreground=None if numbers else entry.foreground)
    points = np.reshape(numbers, (-1, 2))
    box = "xywh" if is_keyed(cell) else entry.box
    if box == "yxyx":
        points = points[:, ::-1]
    elif box in ("xywh", "cxcywh") and len(points) == 2:
        corner = points[0] - (points[1] / 2 if box == "cxcywh" else 0)
        points = np.array([corner, corner + points[1]])
    if len(points) == 2 and (points[1] <= points[0]).any():
        if box in (None, "xyxy"):
            as_roi(cell)  # which says what is wrong
        raise InputError(f'The box {cell!r} has no area, if it is read as box = "{box}".')

    if entry.drawn_on != "stored":
        orientation = 1
    if orientation > 4:  # these four turn the photograph on its side
        points = points[:, ::-1]
    if entry.units in ("shares", "percent"):
        points = points * size / (100 if entry.units == "percent" else 1)
    mirrored = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
    points = np.sort(np.where(mirrored, size - points, points), axis=0)
    is_converted = entry.units in ("shares", "percent") or orientation > 1
    return ROI(tuple((points.round(_DECIMALS) if is_converted else points).ravel().tolist()))


def _keyed_numbers(cell: str, entry: Column) -> tuple[float, ...]:
    pairs = _KEYED.findall(cell)
    if len(dict(pairs)) < len(pairs):
        raise InputError(f"The cell holds several ROIs. {ONE_ROI}")
    if not entry.units:
        raise InputError(
            "Tools that name an ROI's numbers differ in their units. Declare them under "
            f'{entry.key} in a codebook: units = "pixels" for VIA, or "percent" for Label Studio.'
        )
    named = dict(pairs)
    return numbers_in([named[key] for key in ("x", "y", "width", "height") if key in named])
