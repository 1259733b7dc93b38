"""Prove that every image can be read, and find the copies among them."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.fft import dctn
from tqdm import tqdm

from cbmlib._images.decoding import read_image
from cbmlib.errors import InputError
from cbmlib.workbench.tables.inspection import Inspection

_BATCH = 64
_MOST_THREADS = 4
_Fingerprint = tuple[bytes, np.ndarray]  # a digest of the pixels, and a thumbnail
_SIDE = 24  # of a thumbnail, in pixels
_FREQUENCIES = 8  # kept along each side
_LEAST_COSINE = 0.98  # different scans in BrEaST and WBCatt stay below 0.9
_MOST_GREY_LEVELS = 6  # by which compression and resizing move a pixel of a thumbnail
_FLAT = 1e-2  # a pattern shorter than this is rounding noise, as in a picture of one grey
_BLOCK = 1_024  # pictures compared at a time, so that memory does not grow with their pairs


def check_images(
    files: dict[int, Path], name: str, row_names: Sequence[str], notes: Inspection
) -> tuple[list[list[int]], list[list[int]]]:
    """Read every image and note the broken ones.

    Returns:
        The groups of rows with equal pixels, and the groups that show one picture saved in
        different ways.
    """
    rows_of: dict[bytes, list[int]] = defaultdict(list)
    thumbnails = []  # one for each different digest
    progress = tqdm(
        _fingerprints(list(files.values())),
        desc="Checking images",
        total=len(files),
        delay=2,
        leave=False,
        disable=None,
    )
    for row, result in zip(files, progress, strict=True):
        if isinstance(result, str):
            notes.add_problem("unreadable images", f"{row_names[row]}, column {name!r}: {result}")
            continue
        digest, small = result
        if digest not in rows_of:
            thumbnails.append(small)
        rows_of[digest].append(row)
    equal = list(rows_of.values())
    near = [sorted(row for i in group for row in equal[i]) for group in near_copies(thumbnails)]
    return [rows for rows in equal if len(rows) > 1], near


def _fingerprints(files: list[Path]) -> Iterator[_Fingerprint | str]:
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        for start in range(0, len(files), _BATCH):  # in batches, so that Ctrl-C stops it soon
            yield from pool.map(_fingerprint, files[start : start + _BATCH])


def _fingerprint(file: Path) -> _Fingerprint | str:
    """What is kept of an image, or why it cannot be read."""
    try:
        pixels = read_image(file)
    except InputError as error:
        return str(error)
    return hashlib.sha256(pixels.data).digest() + str(pixels.shape).encode(), thumbnail(pixels)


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
