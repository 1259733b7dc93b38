"""All the numbers of a report, computed once for its page and for its export."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve
from tqdm import tqdm

from cbmlib import intervention, trust
from cbmlib.metrics import auroc
from cbmlib.workbench.study import shortcuts, tabulation
from cbmlib.workbench.study.evaluation import Evidence
from cbmlib.workbench.study.pointing import POINTERS

_MOST_CORRECTED = 500  # images in the correction curve
_MOST_SEARCHED = 32  # bits; the cost of the searching policies grows with their number cubed


@dataclass(frozen=True, eq=False)
class Content:
    """A table that does not apply is empty."""

    evidence: Evidence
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


def gather(evidence: Evidence, bar: bool) -> Content:
    model, said, assessment = evidence.model, evidence.said, evidence.assessment
    repeats, nothing = assessment.repeats, pd.DataFrame()
    shares_patients = evidence.data.patient_ids.max() + 1 < len(evidence.data)
    quiet = {} if bar else {"disable": True}  # disable=False would overrule TQDM_DISABLE
    with tqdm(desc="Scoring", total=4, unit="step", leave=False, **quiet) as progress:

        def now(doing: str) -> None:
            progress.update()
            progress.set_description(doing)

        scores = said.intervals()
        folds = tabulation.fold_scores(assessment, said) if evidence.cross_validated else nothing
        now("Scoring patients and groups")
        by_patient = tabulation.by_patient(said, assessment.repeat) if shares_patients else None
        groups = (
            tabulation.by_group(said, evidence.groups, repeats) if evidence.groups.size else None
        )
        now("Correcting findings")
        curves, bottleneck = _curves(evidence), _bottleneck(evidence)
        now("Looking for shortcuts")
        audit = shortcuts.audit(model, evidence.audited, progress.refresh)

    if said.positive is None:
        calibration = trust.reliability(said.probabilities, said.data.labels)
    else:
        calibration = tabulation.risk_groups(said, repeats)
    knows_an_average = bool(model.provenance.counts)
    effects = (
        model.effects(None if knows_an_average else evidence.data) if model.has_concepts else None
    )
    return Content(
        evidence,
        scores,
        folds,
        by_patient.intervals() if by_patient else nothing,
        nothing if groups is None else groups,
        tabulation.confusion(said, repeats),
        _roc(evidence),
        calibration,
        tabulation.findings(said, repeats),
        nothing if effects is None else effects,
        _pointing(evidence),
        audit,
        curves,
        bottleneck,
    )


def _roc(evidence: Evidence) -> pd.DataFrame:
    """Of the positive class. With two classes and none named, it is of the second."""
    said = evidence.said
    positive = 1 if said.positive is None and len(said.data.classes) == 2 else said.positive
    if positive is None or len(set(truth := said.data.labels == positive)) < 2:
        return pd.DataFrame()
    false_alarms, found, thresholds = roc_curve(truth, said.probabilities[:, positive])
    columns = {"threshold": thresholds.clip(max=1), "sensitivity": found}
    return pd.DataFrame(
        {"class": said.data.classes[positive], **columns, "specificity": 1 - false_alarms}
    )


def _pointing(evidence: Evidence) -> pd.DataFrame:
    hits = pd.DataFrame(evidence.assessment.hits, columns=list(POINTERS)).dropna(how="all")
    table = pd.DataFrame({"in_lesion": hits.mean(), "judged": hits.count()})
    return table.dropna()


def _curves(evidence: Evidence) -> dict[str, pd.DataFrame]:
    """They need the model that made the predictions, which cross-validation does not keep."""
    model, data = evidence.model, evidence.data
    if evidence.cross_validated or not (model.has_concepts and data.labeled.any()):
        return {}
    rows = np.random.default_rng(0).permutation(np.flatnonzero(data.labeled))[:_MOST_CORRECTED]
    reading = model.read(data.subset(np.sort(rows)))
    few_bits = len(model.schema.bit_names) <= _MOST_SEARCHED
    policies = intervention.POLICIES if few_bits else ("random", "uncertain")
    return {policy: intervention.correction_curve(reading, policy) for policy in policies}


def _bottleneck(evidence: Evidence) -> dict[str, float]:
    """How far the diagnosis really comes from the findings."""
    model, said, assessment = evidence.model, evidence.said, evidence.assessment
    if not model.has_concepts:
        return {}
    labels, labeled = said.data.labels, said.data.labeled
    values = {"soft": auroc(labels, said.probabilities), "hard": auroc(labels, assessment.hardened)}
    if labeled.any():
        values["as_predicted"] = np.mean((said.predicted == labels)[labeled])
        values["corrected"] = np.mean((assessment.corrected == labels)[labeled])
    if not evidence.cross_validated:
        values["leakage"] = trust.leakage(model.read(evidence.data))
    return {name: float(value) for name, value in values.items() if not np.isnan(value)}
