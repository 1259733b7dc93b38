"""Find the images that show one picture: saved again, resized, mirrored or turned."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.fft import dctn

from cbmlib._images.decoding import ImageSource, fingerprint, read_image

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


def copies_among(images: Sequence[ImageSource], known: Sequence[ImageSource]) -> np.ndarray:
    """Say whether each image shows the same picture as one of the `known` ones."""
    everything = [*known, *images]
    first = originals([thumbnail(read_image(each)) for each in everything])
    digests = set(map(fingerprint, known))
    return (first[len(known) :] < len(known)) | [fingerprint(each) in digests for each in images]


def originals(thumbnails: Sequence[np.ndarray]) -> np.ndarray:
    """For each thumbnail, the position of the first one that shows the same picture.

    Each is compared with the one earlier picture that is most like it, whichever way up. The two
    are copies if their coarse patterns agree, and no spot of their thumbnails differs much. The
    second test tells apart scans that share a frame and differ only in a small finding.
    """
    first = np.arange(len(thumbnails))
    blocks = np.split(np.reshape(thumbnails, (-1, _SIDE, _SIDE)), first[_BLOCK::_BLOCK])
    # Mirroring changes only the signs of a pattern, and a quarter turn also transposes it.
    sizes = np.abs(np.concatenate(list(map(_patterns, blocks))))
    nearest = _nearest_earlier(_unit(sizes + sizes.mT).reshape(len(first), _FREQUENCIES**2))
    for position, other in enumerate(nearest):
        if other < position and _are_copies(thumbnails[position], thumbnails[other]):
            first[position] = first[other]
    return first


def _are_copies(one: np.ndarray, other: np.ndarray) -> bool:
    poses = np.array([np.rot90(side, turns) for side in (one, one.T) for turns in range(4)])
    differences = poses - other.astype(float)
    differences -= differences.mean(axis=(1, 2), keepdims=True)
    close = poses[np.abs(differences).max(axis=(1, 2)) <= _MOST_GREY_LEVELS]
    return any(np.sum(_patterns(pose) * _patterns(other)) >= _LEAST_COSINE for pose in close)


def _patterns(thumbnails: np.ndarray) -> np.ndarray:
    """The low frequencies (..., _FREQUENCIES, _FREQUENCIES) of thumbnails, at unit length."""
    spectra = dctn(thumbnails.astype(np.float32), axes=(-2, -1), norm="ortho")
    # Weighting by frequency removes the brightness, and plays down the shading that scans share.
    weights = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES), dtype=np.float32))
    return _unit(spectra[..., :_FREQUENCIES, :_FREQUENCIES] * weights)


def _unit(patterns: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(patterns, axis=(-2, -1), keepdims=True)
    return np.divide(patterns, lengths, out=np.zeros_like(patterns), where=lengths > _FLAT)


def _nearest_earlier(patterns: np.ndarray) -> np.ndarray:
    """Find the most similar earlier pattern of each."""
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
    return nearest
