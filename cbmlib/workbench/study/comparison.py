"""Paired differences between runs on the same cases."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cbmlib._images.decoding import fingerprint
from cbmlib.data.schema import MISSING
from cbmlib.errors import InputError
from cbmlib.metrics.intervals import (
    FEWEST_PATIENTS,
    around_difference,
    between_models,
    draw_patients,
    paired_inflation,
)
from cbmlib.metrics.predictions import Predictions

COLUMNS = ["run", "against", "metric", "score", "other", "difference", "low", "high"]
AT_A_THRESHOLD = ["class_accuracy", "sensitivity", "specificity"]
UNTUNED = (
    "These folds were stored with a logistic regression that was not tuned, and that saw "
    "only the mean features. That flatters the model. Train again for a fair comparison."
)
_METRICS = ["class_auroc", "positive_auroc", "brier", *AT_A_THRESHOLD]
_OF_CONCEPTS = ["concept_auroc", "concept_auroc_within_class", "concept_balanced_accuracy"]
_OF_CONCEPTS += ["concept_kappa", "concept_mean_error"]
# The scores that rest on no threshold, each with the AUROC that says how strong its signal is.
_SIGNALS = {name: name for name in ("class_auroc", "positive_auroc", "concept_auroc")}
_SIGNALS["brier"] = "class_auroc"


def compare(sides: Mapping[str, Predictions], pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """The `differences` between runs, on the cases and the concept labels that all of them have."""
    sides = _on_shared_cases(sides)
    patients = min(side.data.patient_ids.max() + 1 for side in sides.values())
    if patients < FEWEST_PATIENTS:
        raise InputError(
            f"The runs share the test images of {patients} patients, too few to compare them. "
            "Train them on one table with the same --seed, or with --folds."
        )
    if len({len(set(side.data.units or side.data.ids)) for side in sides.values()}) > 1:
        warnings.warn("The runs have different units, and each is scored by its own.", stacklevel=2)
    return differences(_on_shared_labels(sides), pairs)


def differences(sides: Mapping[str, Predictions], pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """Subtract the second side's scores from the first's in each pair, with 95% intervals.

    Each resample draws the same patients for every side, so the luck of the sample cancels.
    """
    # Any side that knows the patients knows them for all.
    known = min((side.data for side in sides.values()), key=lambda data: data.patient_ids.max())
    patient_of = dict(zip(known.ids, known.patient_ids, strict=True))
    times_drawn = draw_patients(known.patient_ids.max() + 1)
    scores = {name: side.scores() for name, side in sides.items()}
    drawn = {
        name: side.resampled(times_drawn[:, [patient_of[image] for image in side.data.ids]])
        for name, side in sides.items()
    }
    by_fold = {name: side.by_fold() for name, side in sides.items()}
    patients = times_drawn.shape[1]
    rows = []
    for one, other in pairs:
        pair = sides[one], sides[other]
        gains = drawn[one] - drawn[other]
        inflations = pd.Series(max(side.inflation for side in pair), gains.columns)
        is_stable = not any(side.fine_tuned for side in pair)
        if np.array_equal(np.asarray(pair[0].folds), np.asarray(pair[1].folds)):
            own_folds, folds = by_fold[one]
            fold_gains = own_folds - by_fold[other][0]
            unstable = between_models(fold_gains, gains, folds, patients, is_stable)
        else:
            unstable = 0 * inflations
        same_concepts = pair[0].data.schema == pair[1].data.schema
        for metric in _METRICS + _OF_CONCEPTS if same_concepts else _METRICS:
            if metric not in scores[one] or metric not in scores[other]:
                continue
            ours = scores[one][metric]
            theirs = scores[other][metric]
            interval = partial(
                around_difference, ours - theirs, gains[metric], pair[0].support(metric)
            )
            ends = interval(inflations[metric] + unstable[metric])
            if inflations[metric] > 1 and is_stable and metric in _SIGNALS:
                best = max(scores[name].get(_SIGNALS[metric], 0.5) for name in (one, other))
                less = paired_inflation(drawn[one][metric], drawn[other][metric], best, patients)
                low, high = interval(less + unstable[metric])
                if low > 0 or high < 0:  # a gain that may be none may be all noise
                    ends = low, high
            rows.append([one, other, metric, ours, theirs, ours - theirs, *ends])
    return pd.DataFrame(rows, columns=COLUMNS)


def _on_shared_labels(sides: Mapping[str, Predictions]) -> dict[str, Predictions]:
    """A concept label counts only if every run with that concept has it."""
    gaps = {
        (side.data.ids[row], side.data.schema.names[k])
        for side in sides.values()
        for row, k in np.argwhere(side.data.concepts == MISSING).tolist()
    }
    shared = {}
    for name, side in sides.items():
        data = side.data
        lacking = [
            [(image, concept) in gaps for concept in data.schema.names] for image in data.ids
        ]
        concepts = np.where(lacking, MISSING, data.concepts)
        shared[name] = replace(side, data=replace(data, concepts=concepts))
    return shared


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
    files = defaultdict(set)
    for side in sides.values():
        for name, image in zip(side.data.ids, side.data.images, strict=True):
            if isinstance(image, str | Path):
                files[name].add(image)
    moved = {name: paths for name, paths in files.items() if len(paths) > 1}
    if unlike := sorted(n for n, paths in moved.items() if len(set(map(fingerprint, paths))) > 1):
        warnings.warn(
            f"{len(unlike)} images, such as {unlike[0]}, have the same name in two runs and are "
            "different files. The pairing means nothing unless they show the same cases.",
            stacklevel=3,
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
