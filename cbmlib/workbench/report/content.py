"""All the numbers of a report, computed once for its page and for its export."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve
from tqdm import tqdm

from cbmlib import intervention, trust
from cbmlib.metrics import auroc
from cbmlib.workbench.study import shortcuts, tabulation
from cbmlib.workbench.study.held_out import Evaluation
from cbmlib.workbench.study.pointing import POINTERS

_MOST_CORRECTED = 500  # images in the correction curve
_MOST_SEARCHED = 32  # bits; the cost of the searching policies grows with their number cubed


@dataclass(frozen=True, eq=False)
class Content:
    """A table that does not apply is empty."""

    evaluation: Evaluation
    scores: pd.DataFrame
    folds: pd.DataFrame
    patients: pd.DataFrame
    groups: pd.DataFrame
    confusion: pd.DataFrame
    roc: pd.DataFrame
    calibration: pd.DataFrame
    findings: pd.DataFrame
    effects: pd.DataFrame
    pointing: pd.DataFrame
    shortcuts: pd.DataFrame
    curves: dict[str, pd.DataFrame]
    bottleneck: dict[str, float]


def gather(evaluation: Evaluation, bar: bool) -> Content:
    model, predictions, results = evaluation.model, evaluation.predictions, evaluation.results
    repeats, nothing = results.repeats, pd.DataFrame()
    shares_patients = evaluation.data.patient_ids.max() + 1 < len(evaluation.data)
    quiet = {} if bar else {"disable": True}  # disable=False would overrule TQDM_DISABLE
    with tqdm(desc="Scoring", total=4, unit="step", leave=False, **quiet) as progress:

        def now(doing: str) -> None:
            progress.update()
            progress.set_description(doing)

        scores = predictions.intervals()
        folds = (
            tabulation.fold_scores(results, predictions) if evaluation.cross_validated else nothing
        )
        now("Scoring patients and groups")
        by_patient = tabulation.by_patient(predictions, results.repeat) if shares_patients else None
        groups = (
            tabulation.by_group(predictions, evaluation.groups, repeats)
            if evaluation.groups.size
            else None
        )
        now("Correcting findings")
        curves, bottleneck = _curves(evaluation), _bottleneck(evaluation)
        now("Looking for shortcuts")
        audit = shortcuts.audit(model, evaluation.audited, progress.refresh)

    if predictions.positive is None:
        calibration = trust.reliability(predictions.probabilities, predictions.data.labels)
    else:
        calibration = tabulation.risk_groups(predictions, repeats)
    knows_an_average = bool(model.provenance.counts)
    effects = (
        model.effects(None if knows_an_average else evaluation.data) if model.has_concepts else None
    )
    return Content(
        evaluation,
        scores,
        folds,
        by_patient.intervals() if by_patient else nothing,
        nothing if groups is None else groups,
        tabulation.confusion(predictions, repeats),
        _roc(evaluation),
        calibration,
        tabulation.findings(predictions, repeats),
        nothing if effects is None else effects,
        _pointing(evaluation),
        audit,
        curves,
        bottleneck,
    )


def _roc(evaluation: Evaluation) -> pd.DataFrame:
    """The ROC curve of the positive class or, with two classes and none named, of the second."""
    predictions = evaluation.predictions
    positive = (
        1
        if predictions.positive is None and len(predictions.data.classes) == 2
        else predictions.positive
    )
    if positive is None or len(set(truth := predictions.data.labels == positive)) < 2:
        return pd.DataFrame()
    false_alarms, found, thresholds = roc_curve(truth, predictions.probabilities[:, positive])
    columns = {"threshold": thresholds.clip(max=1), "sensitivity": found}
    return pd.DataFrame(
        {"class": predictions.data.classes[positive], **columns, "specificity": 1 - false_alarms}
    )


def _pointing(evaluation: Evaluation) -> pd.DataFrame:
    hits = pd.DataFrame(evaluation.results.hits, columns=list(POINTERS)).dropna(how="all")
    table = pd.DataFrame({"in_lesion": hits.mean(), "judged": hits.count()})
    return table.dropna()


def _curves(evaluation: Evaluation) -> dict[str, pd.DataFrame]:
    """The correction curves. They need the predicting model, which cross-validation discards."""
    model, data = evaluation.model, evaluation.data
    if evaluation.cross_validated or not (model.has_concepts and data.labeled.any()):
        return {}
    rows = np.random.default_rng(0).permutation(np.flatnonzero(data.labeled))[:_MOST_CORRECTED]
    reading = model.read(data.subset(np.sort(rows)))
    few_bits = len(model.schema.bit_names) <= _MOST_SEARCHED
    policies = intervention.POLICIES if few_bits else ("random", "uncertain")
    return {policy: intervention.correction_curve(reading, policy) for policy in policies}


def _bottleneck(evaluation: Evaluation) -> dict[str, float]:
    """How far the diagnosis really comes from the findings."""
    model, predictions, results = evaluation.model, evaluation.predictions, evaluation.results
    if not model.has_concepts:
        return {}
    labels, labeled = predictions.data.labels, predictions.data.labeled
    values = {
        "soft": auroc(labels, predictions.probabilities),
        "hard": auroc(labels, results.hardened),
    }
    if labeled.any():
        values["as_predicted"] = np.mean((predictions.predicted == labels)[labeled])
        values["corrected"] = np.mean((results.corrected == labels)[labeled])
    if not evaluation.cross_validated:
        values["leakage"] = trust.leakage(model.read(evaluation.data))
    return {name: float(value) for name, value in values.items() if not np.isnan(value)}
