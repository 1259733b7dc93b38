"""Read a table's ROIs: clicks, boxes, and the names of masks."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from cbmlib._images.decoding import IMAGE_SUFFIXES, decode, orientation
from cbmlib._images.masks import has_several_objects, loses_objects, mask_values
from cbmlib.data.roi import FROM_A_PAGE, ONE_ROI, ROI, numbers_in
from cbmlib.errors import InputError
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import Column
from cbmlib.workbench.tables.guess.concept_columns import why_no_concept
from cbmlib.workbench.tables.image_search import follow
from cbmlib.workbench.tables.inspection import SEE_PREVIEW, Inspection
from cbmlib.workbench.tables.roi_forms import declared_roi, is_keyed
from cbmlib.workbench.tables.vocabulary import NOT_LABELLED, count_words, mostly, not_known_marks
from cbmlib.workbench.tables.words import count, few, normalise, normalise_name

ROI_TITLE = "roi"
_DECIMAL_COMMA = re.compile(r"\d+,\d\d?")
_NO_REGION = {"{}", "[]"}  # what exports write for an image that has none
_CORNER = 1 / 3  # of an image's sides
_A_CROWD = 3  # ROIs
_LARGE_SIDE = 150  # pixels; on such images, numbers that all end at 100 are likely to be percent
_ROTATED = (
    "the photograph has an EXIF rotation, and tools differ in whether they count on the rotated "
    'picture. Write drawn_on = "displayed" or "stored" in a codebook.'
)
_DIMMER = (
    "the mask has dimmer objects beside its bright one. Say which is the lesion in a codebook, as "
    'in foreground = "bright", "any" or "2".'
)
_EMPTY = "the mask is empty, so the image has no ROI."
_SEVERAL = "the mask has several objects, so it is not used. Keep the one that the row describes."
MANGLED = (
    "is one number, and no longer an ROI. A spreadsheet may have joined a click's x and y. Use "
    "the file as the page saved it, or write the click as x=200 y=152."
)


def holds_rois(cells: list[str]) -> bool:
    """Whether cells are mostly ROIs, and not the few repeated values of a concept."""
    words = count_words(cells)
    for mark in not_known_marks(words) | _NO_REGION:
        del words[mark]
    no_concept = why_no_concept(ROI_TITLE, cells) or len(words) == words.total()
    return bool(no_concept) and mostly(words, filter(_looks_like_roi, words))


def claim_roi_column(table: Cells, notes: Inspection) -> None:
    """A column named roi needs no option, if that is what it holds."""
    titles = [name for name in table.names if normalise_name(name) == ROI_TITLE]
    cells = table.column(ROI_TITLE) or []
    if len(titles) != 1 or titles[0] in notes.roles.values() or not holds_rois(cells):
        return
    if all(map(_DECIMAL_COMMA.fullmatch, count_words(cells))):
        notes.ask(
            f"Does column {titles[0]!r} hold clicks, or numbers with a decimal comma? For clicks "
            f"give --roi {titles[0]}, and otherwise --roi none."
        )
    else:
        notes.roles["roi"] = titles[0]


def read_rois(
    table: Cells, entry: Column, folders: list[Path], located: dict[int, Path], notes: Inspection
) -> list[ROI | None]:
    """Each row's ROI, checked against its image. A mask is looked for in the folders, in turn."""
    name = notes.roles["roi"]
    cells = table.column(name) or []
    blanks = NOT_LABELLED | _NO_REGION | not_known_marks(count_words(cells))
    rois: list[ROI | None] = [None] * len(cells)
    doubts = defaultdict(list)
    unused = defaultdict(list)
    centres = []
    may_be_percent = []
    for row, cell in enumerate(cells):
        if normalise(cell) in blanks or row not in located:
            continue
        try:
            height, width = decode(located[row]).values.shape[:2]
        except InputError:
            continue  # an unreadable image is a problem already
        try:
            if len(numbers_in(cell)) == 1:
                raise InputError(f"{cell!r} is no ROI. It {MANGLED}")
            turn = orientation(located[row])
            roi = with_its_mask(declared_roi(cell, entry, (width, height), turn), folders)
            if roi.mask == located[row]:
                raise InputError("The mask is the image itself. Name the lesion's outline.")
            if roi.mask is not None and not mask_values(roi.mask).any():
                unused[_EMPTY].append(row)
                continue
            rois[row] = roi
            inside = roi.pixels(height, width)
        except InputError as error:
            notes.add_problem("ROIs", f"{table.row_names[row]}, column {name!r}: {error}")
            notes.doubted.append(row)
            continue
        if roi.mask is not None:
            if not roi.foreground and loses_objects(roi.mask, inside):
                doubts[_DIMMER].append(row)
            elif has_several_objects(inside) and not notes.is_settled:
                unused[_SEVERAL].append(row)
                rois[row] = None
        elif not FROM_A_PAGE.fullmatch(cell):  # those were marked on the picture as we read it
            centres.append(np.reshape(roi.coordinates, (-1, 2)).mean(axis=0) / [width, height])
            may_be_percent.append(max(roi.coordinates) <= 100 and min(height, width) >= _LARGE_SIDE)
            if turn > 1 and not entry.drawn_on:
                doubts[_ROTATED].append(row)
    if unused.keys() == {_EMPTY} and not any(rois):
        notes.add_problem("ROIs", f"All masks of column {name!r} are empty. Export them again.")
    for doubt, rows in doubts.items():
        notes.ask(f"In {few(table.row_names[row] for row in rows)}, {doubt} {SEE_PREVIEW}")
        notes.doubted += rows
    for reason, rows in unused.items():
        listed = few(table.row_names[row] for row in rows)
        notes.warnings.append(f"In {count(len(rows), 'row')} ({listed}), {reason}")
    if (
        len(centres) >= _A_CROWD
        and not entry.units
        and (all(may_be_percent) or _in_one_corner(np.array(centres)))
    ):
        notes.ask(
            f"All ROIs of column {name!r} lie towards one corner of their images. Are they "
            'percent, or pixels of smaller copies? Write units = "percent" or "pixels" in a '
            f"codebook. {SEE_PREVIEW}"
        )
    notes.rois = sum(map(bool, rois))
    return rois


def _in_one_corner(centres: np.ndarray) -> bool:
    return bool(((centres.max(axis=0) < _CORNER) | (centres.min(axis=0) > 1 - _CORNER)).all())


def same_roi(one: str, other: str) -> bool:
    if numbers_in(one)[1:]:
        return numbers_in(one) == numbers_in(other)
    return _looks_like_roi(one) and one.strip() == other.strip()


def with_its_mask(roi: ROI, folders: list[Path]) -> ROI:
    if roi.mask is None:
        return roi
    typed = str(roi.mask).replace("\\", "/")
    for folder in folders:
        if len(files := follow(folder, [typed], normalise)[0]) == 1:
            return replace(roi, mask=files[0])
    if any(f"{suffix}{sign}" in typed.lower() for suffix in IMAGE_SUFFIXES for sign in ",;|+ \n"):
        raise InputError(f"{typed!r} names several masks. {ONE_ROI}")
    raise InputError(f"There is no mask {typed!r} in {folders[0]}. Give its path from there.")


def _looks_like_roi(cell: str) -> bool:
    """Whether it is meant as one, though its form may be wrong."""
    return len(numbers_in(cell)) > 1 or is_keyed(cell) or cell.lower().endswith(IMAGE_SUFFIXES)
