"""Prove that every image can be read, and find the copies among them."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from cbmlib._images.decoding import read_image
from cbmlib.errors import InputError
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.near_copies import near_copies, thumbnail

_BATCH = 64
_MOST_THREADS = 4
_Fingerprint = tuple[bytes, np.ndarray]  # a digest of the pixels, and a thumbnail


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
