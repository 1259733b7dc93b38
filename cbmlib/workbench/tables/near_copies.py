"""Find pictures that were saved twice, in another format, quality or size.

Each picture is compared with the one earlier picture whose coarse pattern is most like its own.
The two are copies if their patterns agree, and no spot of their thumbnails differs much. The
second test tells apart scans that share a frame and differ only in a small finding.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.fft import dctn

_SIDE = 24  # of a thumbnail, in pixels
_FREQUENCIES = 8  # kept along each side
_LEAST_COSINE = 0.98  # different scans in BrEaST and WBCatt stay below 0.9
_MOST_GREY_LEVELS = 6  # by which compression and resizing move a pixel of a thumbnail
_FLAT = 1e-2  # a pattern shorter than this is rounding noise, as in a picture of one grey
_BLOCK = 1_024  # pictures compared at a time, so that memory does not grow with their pairs


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Shrink (height, width, 3) bytes to (_SIDE, _SIDE) grey bytes."""
    grey = Image.fromarray(pixels).convert("L")
    return np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def near_copies(thumbnails: Sequence[np.ndarray]) -> list[list[int]]:
    """The groups of positions whose thumbnails show the same picture."""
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
