"""Synthetic images whose brightness is a grade, and readers who disagree on it."""

import numpy as np

from cbmlib import Concept, Dataset, Schema

GRADED = Schema([Concept("margin", tuple("12345"), ordered=True), "halo"])


def graded_data(n=120, seed=0, readers=3):
    random = np.random.default_rng(seed)
    labels = np.arange(n) % 2
    level = labels + random.normal(0, 0.8, n)
    images = (110 + 25 * level[:, None, None] + random.normal(0, 5, (n, 16, 16))).clip(0, 255)
    seen = (level + labels)[:, None] + random.normal(0.8, 0.7, (n, readers))
    halo = random.random((n, readers)) < 0.2 + 0.6 * labels[:, None]
    readings = np.stack([seen.round().clip(0, 4), halo], axis=2).astype(int)
    if readers > 1:
        readings[::3, -1] = -1  # some images have one reader fewer
    return Dataset(
        list(images.astype(np.uint8)),
        labels,
        GRADED.consensus(readings),
        GRADED,
        ("benign", "malignant"),
        readings=readings if readers > 1 else None,
    )
