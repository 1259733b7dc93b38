"""The folds of every cross-validation: a study's, a sweep's, a baseline's and the audit's."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cbmlib.data.dataset import Dataset
from cbmlib.errors import InputError, check_count

MOST_MODELS = 500
INNER_FOLDS = 3  # within a training set, to choose a threshold or a penalty


class Fold(NamedTuple):
    """One model's share of a cross-validation. Repeats and folds are counted from 1."""

    repeat: int
    number: int
    kept: np.ndarray  # the rows of `train`
    held: np.ndarray  # the rows of `test`
    train: Dataset  # with only the concept labels that training may see
    test: Dataset  # with all of them
    seed: int  # to train with


def make_folds(
    data: Dataset,
    folds: int,
    seed: int = 0,
    repeats: int = 1,
    labeled: float = 1.0,
    hide_by: str = "image",
    redraw: bool = False,
) -> Iterator[Fold]:
    """Deal the patients into folds, and hide concept labels as `Dataset.hide_concepts` does.

    The labels are hidden once, as in a study whose expert has labelled so many. With `redraw`, each
    fold hides its own and has its own seed, so that the folds' mean depends less on one draw.
    """
    random = np.random.default_rng(seed)
    hidden = data.hide_concepts(labeled, seed, hide_by)
    for repeat in range(repeats):
        parts = deal_folds(data.labels, data.patient_ids, folds, random)
        for number, (kept, held) in enumerate(parts, start=1):
            fold = Fold(
                repeat + 1, number, kept, held, hidden.subset(kept), data.subset(held), seed
            )
            if redraw:
                own = (
                    np.random.SeedSequence([seed, repeat * folds + number]).generate_state(1).item()
                )
                train = data.subset(kept).hide_concepts(labeled, own, hide_by)
                fold = fold._replace(train=train, seed=own)
            yield fold


def deal_folds(
    labels: np.ndarray, patients: np.ndarray, folds: int, seed: int | np.random.Generator = 0
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The training rows and the held-out rows of each fold. Patients are numbered from 0."""
    from sklearn.model_selection import StratifiedGroupKFold  # takes a second

    # The patients are numbered at random, since the splitter's own shuffling loses the class
    # balance in some versions of scikit-learn.
    patients = np.random.default_rng(seed).permutation(patients.max() + 1)[patients]
    with warnings.catch_warnings(action="ignore"):  # of a rare class, which `fit` says better
        try:
            parts = list(StratifiedGroupKFold(folds).split(patients, labels, patients))
        except ValueError as error:
            raise InputError(f"No class has {folds} images. Ask for fewer folds.") from error
    if not all(len(held) for _, held in parts):
        raise InputError(f"The patients do not fill {folds} folds. Ask for fewer.")
    return parts


def check_folds(folds: int, repeats: int, patients: int = MOST_MODELS) -> None:
    check_count("The number of folds", folds)
    check_count("The number of repeats", repeats)
    if folds < 2:
        raise InputError("Cross-validation needs two or more folds. Five is usual.")
    if folds * repeats > MOST_MODELS:
        raise InputError(f"Folds times repeats is past the limit of {MOST_MODELS}. Ask for fewer.")
    if folds > patients:
        raise InputError(f"{patients} patients cannot fill {folds} folds. Ask for fewer.")
