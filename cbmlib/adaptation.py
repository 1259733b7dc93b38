"""The arithmetic of `Model.adapt`: a local calibration and threshold, and what they are worth."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cbmlib.data.dataset import Dataset
from cbmlib.errors import InputError
from cbmlib.metrics.calibration import Calibration
from cbmlib.metrics.clinical import Decision, name_of
from cbmlib.metrics.predictions import Predictions

_FEWEST = 5  # patients of each kind
_MOST_FOLDS = 20


def check_enough(local: Dataset, aim: Decision) -> None:
    aim.check_support(local.labels, local.patient_ids)
    kinds = local.labels if aim.positive is None else np.isin(local.labels, aim.positive)
    counts = pd.Series(local.patient_ids).groupby(kinds).nunique()
    if (counts >= _FEWEST).sum() >= 2:
        return
    needed = f"{_FEWEST} patients in each of two classes"
    found = " and ".join(map(str, [*counts.nlargest(2), 0][:2]))
    if aim.positive is not None:
        name = name_of(aim.positive, local.classes)
        needed = f"{_FEWEST} patients who are {name} and {_FEWEST} who are not"
        found = f"{counts.get(True, 0)} and {counts.get(False, 0)}"
    raise InputError(f"Adapting needs {needed}, and there are {found}. Add local cases.")


def recalibrate(logits: np.ndarray, local: Dataset, aim: Decision) -> tuple[Calibration, Decision]:
    """Fit both to the local images, whose class logits are (N, L)."""
    calibration = Calibration.fitted(logits, local.labels, local.patient_ids, local.units)
    probabilities = calibration.probabilities(logits, local.units)
    said = Predictions(local, probabilities, probabilities.argmax(axis=1))
    decision = said.tune(aim) if aim.sensitivity else aim.at_mean_risk(said.cases.probabilities)
    return calibration, replace(decision, chosen_on="local cases")


def before_and_after(logits: np.ndarray, before: Predictions, aim: Decision) -> pd.DataFrame:
    """The scores, with intervals. Each patient's are after adapting to the other patients.

    The AUROC is left out. Adapting hardly changes it, and folds with unlike intercepts would.
    """
    local = before.data
    patients = local.patient_ids
    # In the order of their classes, so that each fold gets its share of the positive ones.
    ranks = pd.Series(before.truth if aim.positive is not None else local.labels)
    ranks = ranks.groupby(patients).max().rank(method="first")
    folds = ranks.to_numpy(int)[patients] % _MOST_FOLDS
    probabilities = np.zeros_like(before.probabilities)
    predicted = np.zeros_like(before.predicted)
    for fold in np.unique(folds):
        held = folds == fold
        calibration, decision = recalibrate(logits[~held], local.subset(~held), aim)
        probabilities[held] = calibration.probabilities(logits, local.units)[held]
        predicted[held] = decision(probabilities[held])
    after = replace(before, probabilities=probabilities, predicted=predicted)
    tables = [
        side.cases.intervals()[["score", "low", "high"]].set_axis(
            [name, f"{name}_low", f"{name}_high"], axis=1
        )
        for name, side in {"before": before, "after": after}.items()
    ]
    return pd.concat(tables, axis=1).drop(["class_auroc", "positive_auroc"], errors="ignore")
