"""Paired differences between runs on the same cases."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cbmlib.errors import InputError
from cbmlib.metrics.predictions import FEWEST_PATIENTS, LEVEL, Predictions, draw_patients

COLUMNS = ["run", "against", "metric", "score", "other", "difference", "low", "high"]
_DRAWS = 2000
AT_A_THRESHOLD = ["class_accuracy", "sensitivity", "specificity"]
_METRICS = ["class_auroc", "brier", *AT_A_THRESHOLD]
_OF_CONCEPTS = ["concept_auroc", "concept_balanced_accuracy"]


def compare(sides: Mapping[str, Predictions], pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """Subtract the second side's scores from the first's in each pair, with 95% intervals.

    Each resample draws the same patients for every side, so the luck of the sample cancels.
    """
    sides = _on_shared_cases(sides)
    # Any side that knows the patients knows them for all.
    known = min((side.data for side in sides.values()), key=lambda data: data.patient_ids.max())
    patient_of = dict(zip(known.ids, known.patient_ids, strict=True))
    patients = max(patient_of.values()) + 1
    if patients < FEWEST_PATIENTS:
        raise InputError(
            f"The runs share the test images of {patients} patients, too few to compare them. "
            "Train them on one table with the same --seed, or with --folds."
        )
    times_drawn = draw_patients(patients, _DRAWS)
    scores = {name: side.scores() for name, side in sides.items()}
    drawn = {
        name: side.resampled(times_drawn[:, [patient_of[image] for image in side.data.ids]])
        for name, side in sides.items()
    }
    rows = []
    for one, other in pairs:
        same_concepts = sides[one].data.schema == sides[other].data.schema
        for metric in _METRICS + _OF_CONCEPTS if same_concepts else _METRICS:
            if metric in scores[one] and metric in scores[other]:
                differences = drawn[one][metric] - drawn[other][metric]
                low, high = differences.quantile([(1 - LEVEL) / 2, (1 + LEVEL) / 2])
                ours, theirs = scores[one][metric], scores[other][metric]
                rows.append([one, other, metric, ours, theirs, ours - theirs, low, high])
    return pd.DataFrame(rows, columns=COLUMNS)


def _on_shared_cases(sides: Mapping[str, Predictions]) -> dict[str, Predictions]:
    classes = [side.data.to_frame()["label"].to_dict() for side in sides.values()]
    shared = set(classes[0]).intersection(*classes)
    if not shared:
        raise InputError(
            "The runs share no test image. Train them on one table with the same --seed, or with "
            "--folds."
        )
    if unlike := sorted(str(name) for name in shared if len({each[name] for each in classes}) > 1):
        raise InputError(
            f"The runs give {unlike[0]} different classes, so they answer different questions. "
            "Compare runs that have the same label column."
        )
    if any(len(each) > len(shared) for each in classes):
        warnings.warn(
            f"The runs have different test images, and are compared on the {len(shared)} that all "
            "share. To use all, train with the same --seed, or with --folds.",
            stacklevel=3,
        )
    return {
        name: side.subset(np.array([image in shared for image in side.data.ids]))
        for name, side in sides.items()
    }
