"""Prove that every image can be read and shows something, and find the copies among them."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbmlib._features.progress import progress_bar
from cbmlib._images.copies import originals, thumbnail
from cbmlib._images.decoding import decode
from cbmlib._images.dicom import patient_of
from cbmlib._images.pixels import GreyRange, GreyWindow, shared_range, to_rgb
from cbmlib.errors import InputError
from cbmlib.workbench.tables.inspection import SEE_PREVIEW, Inspection
from cbmlib.workbench.tables.words import few

_BATCH = 64
_MOST_THREADS = 4
_FEW_GREYS = 20  # of 256
_SMALLEST = 16  # pixels on a side; a smaller image is too small to be judged
_FEW_DEEPER = 0.05  # of the images; more than that with further bits are no slip


class _Seen(NamedTuple):
    """What is kept of an image."""

    digest: bytes
    thumbnail: np.ndarray
    extent: tuple[float, float] | None  # of its values, if it has more than 8 bits
    is_faint: bool | None  # on its own scale; None if it is too small to tell
    can_be_windowed: bool
    patient: str  # as a DICOM file names them


class Checked(NamedTuple):
    originals: dict[int, int]  # for each row whose image is a copy, the first row with that picture
    patients: dict[int, str]  # from the DICOM files
    grey_range: GreyRange | None


def check_images(
    files: dict[int, Path],
    name: str,
    row_names: Sequence[str],
    window: GreyWindow | None,
    notes: Inspection,
) -> Checked:
    """Read every image, and note those that are broken or have almost no contrast."""
    seen: dict[int, _Seen] = {}
    looks = _look_at_all(list(files.values()), window)
    results = progress_bar(looks, desc="Checking images", total=len(files), delay=2, leave=False)
    for row, result in zip(files, results, strict=True):
        if isinstance(result, str):
            notes.add_problem("unreadable images", f"{row_names[row]}, column {name!r}: {result}")
        else:
            seen[row] = result
    grey_range = window or shared_range(each.extent for each in seen.values())
    faint = _note_faint(seen, grey_range, row_names, notes)

    if window is None:
        _note_deeper(seen, row_names, notes)
    # Different scans come out alike if they have lost their greys, and those are no copies.
    rows = sorted(seen.keys() - {row for row in faint if seen[row].can_be_windowed})
    first: dict[bytes, int] = {}  # of identical images, which may be flat and so have no pattern
    for row, position in zip(rows, originals([seen[row].thumbnail for row in rows]), strict=True):
        first.setdefault(seen[row].digest, first.get(seen[rows[position]].digest, row))
    copies = {row: original for row in rows if (original := first[seen[row].digest]) != row}
    return Checked(copies, {row: each.patient for row, each in seen.items()}, grey_range)


def _note_deeper(seen: dict[int, _Seen], row_names: Sequence[str], notes: Inspection) -> None:
    widths = {
        row: GreyRange.holding(*each.extent).width for row, each in seen.items() if each.extent
    }
    widest = max(widths.values(), default=0)
    rows = [row for row, width in widths.items() if width == widest]
    if len(widths) > 2 and len(rows) <= max(1, _FEW_DEEPER * len(widths)):
        notes.ask(
            f"The images of {few(row_names[row] for row in rows)} use more bits than the others, "
            "which would make those look dark. Export all in the same way, or declare black and "
            f"white in a codebook, as in grey_window = [0, {widest:.0f}]."
        )
        notes.doubted += rows


def _note_faint(
    seen: dict[int, _Seen], greys: GreyRange | None, row_names: Sequence[str], notes: Inspection
) -> list[int]:
    least = _FEW_GREYS / 256 * greys.width if greys else 0  # on the scale that all of them share
    rows = [
        row
        for row, each in seen.items()
        if each.is_faint or (each.is_faint is False and each.extent and np.ptp(each.extent) < least)
    ]
    deep = [row for row in rows if seen[row].can_be_windowed]
    message = (
        f"The images of {few(row_names[row] for row in rows)} have almost no contrast: the model "
        "would see only a few of the 256 greys. "
    )
    if deep:
        low, high = seen[deep[0]].extent or (-160, 240)
        message += (
            "Declare the values of black and white in a codebook, as in "
            f"grey_window = [{low:.0f}, {max(high, low + 1):.0f}]. "
        )
    else:
        message += "Check how they were exported. "
    if 2 * len(deep) > len(seen) and not isinstance(greys, GreyWindow):
        notes.add_problem("images", message + SEE_PREVIEW)
    elif rows:
        notes.warnings.append(message + SEE_PREVIEW)
    notes.doubted += rows
    return rows


def _look_at_all(files: list[Path], window: GreyWindow | None) -> Iterator[_Seen | str]:
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        for start in range(0, len(files), _BATCH):  # in batches, so that Ctrl-C stops it soon
            yield from pool.map(partial(_look_at, window=window), files[start : start + _BATCH])


def _look_at(file: Path, window: GreyWindow | None) -> _Seen | str:
    """What is kept of an image, or why it cannot be read."""
    try:
        levels = decode(file)
    except InputError as error:
        return str(error)
    shown = levels.to_bytes(window)
    pixels = to_rgb(shown)
    digest = hashlib.sha256(pixels.data).digest() + str(pixels.shape).encode()
    is_faint = None
    if min(shown.shape[:2]) >= _SMALLEST:
        is_faint = int(shown.max()) - int(shown.min()) < _FEW_GREYS
        if levels.deep and not is_faint:  # padding or a marker may stretch the range
            greys = int(np.count_nonzero(np.bincount(shown.ravel())))
            is_faint = greys < _FEW_GREYS and len(np.unique(levels.values)) > _FEW_GREYS * greys
    extent = levels.extent() if levels.deep else None
    return _Seen(
        digest,
        thumbnail(pixels),
        extent,
        is_faint,
        bool(extent or levels.unwindowed),
        patient_of(file),
    )
