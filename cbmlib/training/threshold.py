"""Choose a threshold for a sensitivity on predictions by models that never saw the patient."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cbmlib.data.dataset import Dataset
from cbmlib.data.folds import INNER_FOLDS, make_folds
from cbmlib.data.schema import MISSING
from cbmlib.errors import InputError
from cbmlib.metrics.predictions import Predictions
from cbmlib.model import Model


def inner_predictions(data: Dataset, train: Callable[[Dataset], Model]) -> Predictions:
    """Predict each third of the patients with a model that is trained on the other two.

    A model knows its own training images too well for a threshold or a regression to be fitted on
    what it says of them.
    """
    probabilities = np.zeros((len(data), len(data.classes)))
    try:
        with warnings.catch_warnings(action="ignore"):  # the model's own training has given them
            for fold in make_folds(data, INNER_FOLDS):
                probabilities[fold.held] = train(fold.train).class_probabilities(fold.test)
    except InputError as error:
        raise InputError(
            "A sensitivity or a covariate needs further models, each on two thirds of the "
            f"training images, and those are too few. {error}"
        ) from error
    return Predictions(data, probabilities, probabilities.argmax(axis=1))


def pooled(train: Dataset, val: Dataset | None) -> Dataset:
    """Both as one dataset. A patient's id means the same in both, and a case's name need not."""
    if not val:
        return train
    patients: list[str] = []
    units: list[str] = []
    for name, part in {"train": train, "val": val}.items():
        cases = [
            f"{name} {each}" for each in (range(len(part)) if part.units is None else part.units)
        ]
        patients += cases if part.patients is None else map(str, part.patients)
        units += cases
    most = max(part.all_readings.shape[1] for part in (train, val))
    readings = [
        np.pad(each, [(0, 0), (0, most - each.shape[1]), (0, 0)], constant_values=MISSING)
        for each in (train.all_readings, val.all_readings)
    ]
    return replace(
        train,
        images=[*train.images, *val.images],
        labels=np.concatenate([train.labels, val.labels]),
        concepts=np.concatenate([train.concepts, val.concepts]),
        rois=[roi for part in (train, val) for roi in part.rois or [None] * len(part)],
        patients=patients,
        units=units,
        ids=(),
        splits=None,
        regions=None,
        is_copy=None,
        readings=None if train.readings is None else np.concatenate(readings),
    )
