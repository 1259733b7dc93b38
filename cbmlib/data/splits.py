"""Seeded draws: which images go to which split, and which keep their concept labels."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from cbmlib.errors import InputError, check_count

SPLITS = ("train", "val", "test")
SHARES = (0.7, 0.1, 0.2)
MOST_MODELS = 500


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
    val, test = round(shares[1] * total), math.ceil(round(shares[2] * total, 6))
    wanted = np.array([total - val - test, val, test]) / total
    sizes, parts = np.zeros(3), np.zeros(total, dtype=int)
    for label in sorted(by_class):
        for position, rows in enumerate(by_class[label]):
            # Each patient goes where images are most lacking; a class's first goes to training.
            lacking = wanted * (sizes.sum() + len(rows)) - sizes
            parts[rows] = part = lacking.argmax() if position else 0
            sizes[part] += len(rows)
    return parts


def deal_folds(
    labels: np.ndarray, patients: np.ndarray, folds: int, random: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The training rows and the held-out rows of each fold. Patients are numbered from 0."""
    from sklearn.model_selection import StratifiedGroupKFold  # takes a second

    # The patients are numbered at random, since the splitter's own shuffling loses the class
    # balance in some versions of scikit-learn.
    patients = random.permutation(patients.max() + 1)[patients]
    with warnings.catch_warnings(action="ignore"):  # of a rare class, which `fit` says better
        try:
            parts = list(StratifiedGroupKFold(folds).split(patients, labels, patients))
        except ValueError as error:
            raise InputError(f"No class has {folds} images. Ask for fewer folds.") from error
    if not all(len(held) for _, held in parts):
        raise InputError(f"The patients do not fill {folds} folds. Ask for fewer.")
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


def check_folds(folds: int, repeats: int, patients: int = MOST_MODELS) -> None:
    check_count("The number of folds", folds)
    check_count("The number of repeats", repeats)
    if folds < 2:
        raise InputError("Cross-validation needs two or more folds. Five is usual.")
    if folds * repeats > MOST_MODELS:
        raise InputError(f"Folds times repeats is past the limit of {MOST_MODELS}. Ask for fewer.")
    if folds > patients:
        raise InputError(f"{patients} patients cannot fill {folds} folds. Ask for fewer.")
