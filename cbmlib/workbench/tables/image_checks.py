"""Prove that every image can be read and shows something, and find the copies among them."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.fft import dctn

from cbmlib._features.progress import progress_bar
from cbmlib._images.decoding import decode
from cbmlib._images.pixels import GreyRange, GreyWindow, shared_range, to_rgb
from cbmlib.errors import InputError
from cbmlib.workbench.tables.inspection import SEE_PREVIEW, Inspection
from cbmlib.workbench.tables.words import few

_BATCH = 64
_MOST_THREADS = 4
_FEW_GREYS = 20  # of 256
_SMALLEST = 16  # pixels on a side; a smaller image is too small to be judged
_SIDE = 24  # of a thumbnail, in pixels
_FREQUENCIES = 8  # kept along each side
_LEAST_COSINE = 0.98  # different scans in BrEaST and WBCatt stay below 0.9
_MOST_GREY_LEVELS = 6  # by which compression and resizing move a pixel of a thumbnail
_FLAT = 1e-2  # a pattern shorter than this is rounding noise, as in a picture of one grey
_BLOCK = 1_024  # pictures compared at a time, so that memory does not grow with their pairs


class _Seen(NamedTuple):
    """What is kept of an image."""

    digest: bytes
    thumbnail: np.ndarray
    extent: tuple[float, float] | None  # of its values, if it has more than 8 bits
    is_faint: bool | None  # on its own scale; None if it is too small to tell
    can_be_windowed: bool


class Checked(NamedTuple):
    twins: dict[str, list[list[int]]]  # groups of rows whose images are identical, or nearly so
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

    rows_of: dict[bytes, list[int]] = defaultdict(list)
    for row, each in seen.items():
        rows_of[each.digest].append(row)
    equal = list(rows_of.values())
    groups = near_copies([seen[rows[0]].thumbnail for rows in equal])
    near = [sorted(row for i in group for row in equal[i]) for group in groups]
    twins = {"Identical": [rows for rows in equal if len(rows) > 1], "Near-identical": near}
    # Different scans come out alike if they have lost their greys, and those are no copies.
    lost = {row for row in faint if seen[row].can_be_windowed}
    twins = {kind: [rows for rows in twins[kind] if not lost.issuperset(rows)] for kind in twins}
    return Checked(twins, grey_range)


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
    return _Seen(digest, thumbnail(pixels), extent, is_faint, bool(extent or levels.unwindowed))


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Shrink (height, width, 3) bytes to (_SIDE, _SIDE) grey bytes."""
    grey = Image.fromarray(pixels).convert("L")
    return np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def near_copies(thumbnails: Sequence[np.ndarray]) -> list[list[int]]:
    """The groups of positions whose thumbnails show the same picture.

    Each picture is compared with the one earlier picture whose coarse pattern is most like its own.
    The two are copies if their patterns agree, and no spot of their thumbnails differs much. The
    second test tells apart scans that share a frame and differ only in a small finding.
    """
    if not len(thumbnails):
        return []
    starts = range(0, len(thumbnails), _BLOCK)
    patterns = np.concatenate([_patterns(thumbnails[start : start + _BLOCK]) for start in starts])
    nearest, cosines = _nearest_earlier(patterns)
    original = list(range(len(thumbnails)))
    for position in np.flatnonzero(cosines >= _LEAST_COSINE).tolist():
        difference = thumbnails[position].astype(float) - thumbnails[nearest[position]]
        if np.abs(difference - difference.mean()).max() <= _MOST_GREY_LEVELS:
            original[position] = original[nearest[position]]
    groups = defaultdict(list)
    for position, first in enumerate(original):
        groups[first].append(position)
    return [group for group in groups.values() if len(group) > 1]


def _patterns(thumbnails: Sequence[np.ndarray]) -> np.ndarray:
    """Each thumbnail's low frequencies as a unit vector: (N, _FREQUENCIES ** 2)."""
    spectra = dctn(np.array(thumbnails, dtype=np.float32), axes=(1, 2), norm="ortho")
    # Weighting by frequency removes the brightness, and plays down the shading that scans share.
    weights = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES), dtype=np.float32))
    patterns = (spectra[:, :_FREQUENCIES, :_FREQUENCIES] * weights).reshape(len(spectra), -1)
    lengths = np.linalg.norm(patterns, axis=1, keepdims=True)
    return np.divide(patterns, lengths, out=np.zeros_like(patterns), where=lengths > _FLAT)


def _nearest_earlier(patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the most similar earlier pattern of each, and their cosine."""
    nearest = np.zeros(len(patterns), dtype=int)
    best = np.zeros(len(patterns), dtype=np.float32)
    for start in range(0, len(patterns), _BLOCK):
        rows = slice(start, start + _BLOCK)
        for earlier in range(0, start + 1, _BLOCK):
            cosines = patterns[rows] @ patterns[earlier : earlier + _BLOCK].T
            if earlier == start:
                cosines = np.tril(cosines, k=-1)
            closest = cosines.argmax(axis=1)
            highest = cosines[np.arange(len(cosines)), closest]
            nearest[rows] = np.where(highest > best[rows], earlier + closest, nearest[rows])
            best[rows] = np.maximum(highest, best[rows])
    return nearest, best
