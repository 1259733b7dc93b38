"""All the numbers of a report, computed once for its page and for its export."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cbmlib import trust
from cbmlib._features.progress import progress_bar
from cbmlib.metrics import auroc
from cbmlib.workbench.study import risks, tabulation
from cbmlib.workbench.study.comparison import differences
from cbmlib.workbench.study.corrections import correction_table
from cbmlib.workbench.study.external import side_by_side
from cbmlib.workbench.study.findings import findings
from cbmlib.workbench.study.held_out import Evaluation
from cbmlib.workbench.study.notes import noting_warnings
from cbmlib.workbench.study.pointing import POINTERS
from cbmlib.workbench.study.shortcuts import SIDES, Audit, audit

_DIAGNOSIS = ["class_auroc", "positive_auroc", "brier"]
_FINDINGS = ["concept_auroc", "concept_auroc_within_class", "concept_kappa", "concept_mean_error"]
_COMPARED = {  # each pair, and the scores by which it is compared
    ("model", "regression"): _DIAGNOSIS + _FINDINGS,
    ("model", "predicted class"): _FINDINGS,
    ("model", "covariates"): _DIAGNOSIS,
    ("joined", "covariates"): _DIAGNOSIS,
    ("joined", "model"): _DIAGNOSIS,
}


@dataclass(frozen=True, eq=False)
class Content:
    """A table that does not apply is empty."""

    evaluation: Evaluation
    characteristics: pd.DataFrame
    scores: pd.DataFrame
    baselines: pd.DataFrame
    folds: pd.DataFrame
    patients: pd.DataFrame
    groups: pd.DataFrame
    confusion: pd.DataFrame
    roc: pd.DataFrame
    calibration: pd.DataFrame
    calibration_line: dict[str, float]
    decision: pd.DataFrame
    findings: pd.DataFrame
    effects: pd.DataFrame
    corrections: pd.DataFrame
    bottleneck: dict[str, float]
    pointing: pd.DataFrame
    audit: Audit
    external: pd.DataFrame


def gather(evaluation: Evaluation, bar: bool) -> Content:
    model = evaluation.model
    predictions = evaluation.predictions
    results = evaluation.results
    cases = predictions.cases
    repeats = results.repeats
    nothing = pd.DataFrame()
    risky = risks.with_risks(cases)
    shares_patients = len(set(cases.data.patient_ids)) * repeats < len(cases.data)
    counts = model.provenance.counts.get("findings")
    taught = None if counts is None else np.array(counts)
    variables = evaluation.groups.drop(columns=evaluation.covariates.columns, errors="ignore")
    variables = pd.concat([evaluation.covariates, variables], axis=1)
    # The backbone of a cross-validation's final model has learned every image, unless it is frozen.
    with_backbone = model.training_settings.frozen or not evaluation.cross_validated
    progress = progress_bar(None, bar, desc="Scoring", total=2, unit="step", leave=False)
    with progress, noting_warnings() as messages:
        scores = predictions.intervals()
        baselines = _baselines(evaluation)
        by_finding = findings(predictions, evaluation.rivals, taught, repeats, model.untaught)
        progress.update()
        progress.set_description("Looking for shortcuts")
        shortcuts = audit(model, evaluation.audited, with_backbone)
    parts = shortcuts.table
    if "border" in parts.index and not parts["suspicious"]["border"]:  # then no side is of interest
        shortcuts = shortcuts._replace(table=parts.drop(list(SIDES)))
    return Content(
        evaluation=replace(evaluation, warnings=[*evaluation.warnings, *messages]),
        characteristics=tabulation.characteristics(evaluation.data, variables),
        scores=scores,
        baselines=baselines,
        folds=tabulation.fold_scores(results, predictions) if results.folds > 1 else nothing,
        patients=tabulation.by_patient(cases).intervals() if shares_patients else nothing,
        groups=tabulation.by_group(cases, evaluation.groups, repeats)
        if evaluation.groups.size
        else nothing,
        confusion=tabulation.confusion(cases, repeats),
        roc=risks.roc(risky) if risky else nothing,
        calibration=trust.reliability(cases.probabilities, cases.data.labels)
        if cases.positive is None
        else risks.risk_groups(cases, repeats),
        calibration_line=risks.calibration_line(risky) if risky else {},
        decision=risks.decision_curve(risky) if risky else nothing,
        findings=by_finding if evaluation.data.labeled.any() else nothing,
        effects=_effects(evaluation, taught) if model.has_concepts else nothing,
        corrections=correction_table(evaluation),
        bottleneck=_bottleneck(evaluation) if model.has_concepts else {},
        pointing=_pointing(evaluation),
        audit=shortcuts,
        external=side_by_side(evaluation) if evaluation.developed_on else nothing,
    )


def _baselines(evaluation: Evaluation) -> pd.DataFrame:
    sides = {"model": evaluation.predictions} | evaluation.rivals
    table = differences(sides, [pair for pair in _COMPARED if set(pair) <= sides.keys()])
    rows = zip(table["run"], table["against"], table["metric"], strict=True)
    return table.loc[[metric in _COMPARED[one, other] for one, other, metric in rows]]


def _effects(evaluation: Evaluation, taught: np.ndarray | None) -> pd.DataFrame:
    """Each effect, and on how many training images its value is labelled, if that is known."""
    model = evaluation.model
    table = model.effects(None if model.provenance.counts else evaluation.data)
    table = table.iloc[:, : len(model.classes)]  # the folds' spread would pass for an uncertainty
    if taught is None:
        return table
    absent, present = taught.sum(axis=1)
    pairs = zip(model.schema, model.schema.spans, strict=True)
    labels = [[*absent[span], *present[span]] if c.binary else present[span] for c, span in pairs]
    return table.assign(**{"training labels": np.concatenate(labels)})


def _pointing(evaluation: Evaluation) -> pd.DataFrame:
    hits = pd.DataFrame(evaluation.results.hits, columns=list(POINTERS)).dropna(how="all")
    table = pd.DataFrame({"in_lesion": hits.mean(), "judged": hits.count()})
    return table.dropna()


def _bottleneck(evaluation: Evaluation) -> dict[str, float]:
    """How far the diagnosis really comes from the findings."""
    cases = evaluation.predictions.cases
    values = {
        "soft": auroc(cases.data.labels, cases.probabilities),
        "hard": auroc(
            cases.data.labels, evaluation.results.hardened[evaluation.predictions.case_rows]
        ),
    }
    if evaluation.model.concept_method().diagnosis_from != "probabilities":
        values["beyond"] = np.abs(evaluation.results.beyond()).mean()
    elif not evaluation.cross_validated:
        values["leakage"] = trust.leakage(evaluation.model.read(evaluation.data))
    return {name: float(value) for name, value in values.items() if not np.isnan(value)}
