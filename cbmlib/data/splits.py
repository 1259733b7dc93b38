"""Seeded draws: which images go to which split, and which keep their concept labels."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

SPLITS = ("train", "val", "test")
SHARES = (0.7, 0.1, 0.2)


def assign_splits(
    labels: np.ndarray, patients: Sequence[Hashable], shares: np.ndarray, seed: int
) -> np.ndarray:
    """A position in SPLITS for each image. Classes keep their shares and patients stay whole.

    scikit-learn's splitters make folds of equal size, or else ignore either classes or patients.
    """
    rows_of = defaultdict(list)
    for row, patient in enumerate(patients):
        rows_of[patient].append(row)
    groups = list(rows_of.values())
    groups = [groups[i] for i in np.random.default_rng(seed).permutation(len(groups))]
    by_class = defaultdict(list)
    for rows in groups:
        by_class[Counter(labels[rows].tolist()).most_common(1)[0][0]].append(rows)

    total = len(labels)
    val = round(shares[1] * total)
    test = math.ceil(round(shares[2] * total, 6))
    wanted = np.array([total - val - test, val, test]) / total
    sizes = np.zeros(3)
    parts = np.zeros(total, dtype=int)
    for label in sorted(by_class):
        for position, rows in enumerate(by_class[label]):
            # Each patient goes where images are most lacking; a class's first goes to training.
            lacking = wanted * (sizes.sum() + len(rows)) - sizes
            parts[rows] = part = lacking.argmax() if position else 0
            sizes[part] += len(rows)
    return parts


def draw_by_class(labels: np.ndarray, keep: float, seed: int) -> np.ndarray:
    """Draw a share of the rows, evenly over classes. A larger share contains a smaller one."""
    random = np.random.default_rng(seed)
    turn = np.zeros(len(labels))
    for label in np.unique(labels):
        rows = random.permutation(np.flatnonzero(labels == label))
        turn[rows] = (np.arange(len(rows)) + random.random()) / len(rows)
    count = max(1, round(keep * len(labels))) if keep else 0
    return np.argsort(turn)[:count]


def order_to_label(labels: np.ndarray, waiting: np.ndarray) -> np.ndarray:
    """Put the `waiting` rows in a random order that keeps the labelled share of all classes level.

    However many of them are labelled, they are then a fair sample for scoring.
    """
    rows = np.random.default_rng(0).permutation(len(labels))
    rows = rows[np.argsort(waiting[rows], kind="stable")]  # after those that are done
    rank = pd.Series(rows).groupby(labels[rows]).cumcount().to_numpy()
    rows = rows[np.argsort((rank + 0.5) / np.bincount(labels)[labels[rows]], kind="stable")]
    return rows[waiting[rows]]
