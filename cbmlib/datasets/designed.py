"""Synthetic phantoms, each designed to have the condition that one method needs.

They serve the book's chapters 2 to 5. A win on one shows what a mechanism can do, and says nothing
of how often real scans meet its condition.
"""

import itertools
from dataclasses import replace

import numpy as np
from scipy import ndimage

from cbmlib.data.dataset import Dataset
from cbmlib.datasets import phantom
from cbmlib.datasets._phantom_drawing import draw_scan

# The 16 words of the Hamming (7, 4) code. Each finding is present in half of them, and any two
# differ in at least three findings.
_GENERATOR = [
    [1, 0, 0, 0, 1, 1, 0],
    [0, 1, 0, 0, 1, 0, 1],
    [0, 0, 1, 0, 0, 1, 1],
    [0, 0, 0, 1, 1, 1, 1],
]
_PATTERNS = np.array(list(itertools.product([0, 1], repeat=4))) @ _GENERATOR % 2
_COMBINED = ["irregular shape", "posterior features", "halo"]
_PROTOTYPE_SEED = 5  # fixed, so that every draw copies the same prototypes
_MOST_SHIFT = 10  # pixels


def look_alikes(n: int = 600, seed: int = 0) -> Dataset:
    """Every scan is a copy of one of 16 prototypes, shifted and with fresh speckle."""
    images = []
    labels = []
    prototypes = np.arange(n) % len(_PATTERNS)
    for row, prototype in enumerate(prototypes.tolist()):
        anatomy = np.random.default_rng([_PROTOTYPE_SEED, prototype])
        rng = np.random.default_rng([seed, row])
        image, _ = draw_scan(_PATTERNS[prototype], anatomy, scanner=rng)
        shift = rng.integers(-_MOST_SHIFT, _MOST_SHIFT + 1, size=2)
        images.append(ndimage.shift(image, shift, order=0, mode="mirror"))
        labels.append(int(rng.random() < phantom.chance_of_malignancy(_PATTERNS[prototype])))
    concepts = _PATTERNS[prototypes]
    return Dataset(images, np.array(labels), concepts, phantom.SCHEMA, phantom.CLASSES)


def combinations(n: int = 600, seed: int = 0) -> Dataset:
    """The usual scans. The class says whether an odd number of three findings are present."""
    data = phantom.load(n, seed)
    counted = [data.schema.names.index(name) for name in _COMBINED]
    labels = data.concepts[:, counted].sum(axis=1) % 2
    return replace(data, labels=labels, classes=("even", "odd"))


def subtypes(n: int = 600, seed: int = 0) -> Dataset:
    """Sixteen classes, each of which fixes all the findings. The lesion is in the middle."""
    labels = np.arange(n) % len(_PATTERNS)
    images = [
        draw_scan(_PATTERNS[label], np.random.default_rng([seed, row]), centred=True)[0]
        for row, label in enumerate(labels)
    ]
    classes = tuple(f"type {number + 1}" for number in range(len(_PATTERNS)))
    return Dataset(images, labels, _PATTERNS[labels], phantom.SCHEMA, classes)
