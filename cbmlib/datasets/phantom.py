"""The phantom: synthetic breast ultrasound, drawn from a seed, with BrEaST's seven concepts."""

from collections.abc import Callable
from functools import partial
from numbers import Integral

import numpy as np
from scipy.special import expit

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import Schema
from cbmlib.datasets._phantom_drawing import LESION, draw_scan
from cbmlib.datasets._rois import check_offered, from_mask
from cbmlib.errors import InputError

_Draw = Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray]]
_MOST_IMAGES = 50_000  # about 2 GB with their masks

# A concept is present when its offset, plus the case's hidden severity, plus noise, is over 0.
# Each present concept adds its weight to the log-odds that the lesion is malignant.
_CONCEPTS = {  # name: (offset, weight)
    "irregular shape": (0.0, 5.0),
    "not circumscribed margin": (-0.4, 4.0),
    "hyperechoic or heterogeneous": (-0.4, 2.0),
    "posterior features": (-0.3, 2.0),
    "halo": (-0.9, 2.0),
    "calcifications": (-0.8, 4.0),
    "skin thickening": (-0.7, 2.0),
}
SCHEMA = Schema(_CONCEPTS)
CLASSES = ("benign", "malignant")
_OFFSETS, _WEIGHTS = np.array(list(_CONCEPTS.values())).T
_BASE_LOG_ODDS = -9.5
_LINKS = [(0, 1), (1, 4), (2, 5)]  # the first concept of a pair makes the second likelier
_LINK_STRENGTH = 0.8  # added to the second's score, whose noise has a deviation of 1
_SEVERITY_DEVIATION = 0.75  # severity is shared by a case's concepts, and so correlates them


def load(n: int = 600, seed: int = 0, roi: str | None = None) -> Dataset:
    """Draw `n` synthetic scans. With one seed, a larger `n` only adds scans at the end."""
    return draw_dataset("phantom", draw_scan, n, seed, roi)


def draw_dataset(name: str, draw: _Draw, n: int, seed: int, roi: str | None) -> Dataset:
    """Choose each case's concepts and class, and let `draw` give its image and its masks."""
    if isinstance(n, bool) or not isinstance(n, Integral) or not 1 <= n <= _MOST_IMAGES:
        raise InputError(f"n must be a whole number of images from 1 to {_MOST_IMAGES}, not {n!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    check_offered(name, roi)
    images = []
    labels = []
    concepts = []
    regions = []
    rois = []
    for row in range(n):
        rng = np.random.default_rng([seed, row])
        present = _draw_concepts(rng)
        concepts.append(present)
        labels.append(int(rng.random() < chance_of_malignancy(present)))
        image, masks = draw(present, rng)
        images.append(image)
        regions.append(partial(_unpack_masks, np.packbits(masks), masks.shape))
        # A copy, since a view would keep the masks of all the findings within reach.
        rois.append(from_mask(roi, masks[LESION].copy(), f"{seed} {row}") if roi else None)
    return Dataset(
        images=images,
        labels=np.array(labels),
        concepts=np.array(concepts),
        schema=SCHEMA,
        classes=CLASSES,
        regions=regions,
        name=name,
        rois=rois,
    )


def _draw_concepts(rng: np.random.Generator) -> np.ndarray:
    severity = rng.normal(scale=_SEVERITY_DEVIATION)
    scores = _OFFSETS + severity + rng.normal(size=len(_CONCEPTS))
    for cause, effect in _LINKS:
        scores[effect] += _LINK_STRENGTH * (scores[cause] > 0)
    return (scores > 0).astype(int)


def chance_of_malignancy(concepts: np.ndarray) -> np.ndarray:
    return expit(_BASE_LOG_ODDS + concepts @ _WEIGHTS)


def _unpack_masks(packed: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.unpackbits(packed).reshape(shape).astype(bool)
