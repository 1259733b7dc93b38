"""What a model said of some labelled images, and its scores with their intervals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING, Schema, column_title
from cbmlib.metrics import WITHIN_CLASS, Scores, class_scores, concept_scores, together
from cbmlib.metrics.agreement import GRADE_METRICS, grade_scores, resampled_grade_scores
from cbmlib.metrics.bootstrap import resampled_class_scores, resampled_concept_scores
from cbmlib.metrics.clinical import Decision, Positive, proportions, risk_of, wilson
from cbmlib.metrics.intervals import (
    DRAWS,
    FEWEST_PATIENTS,
    LEVEL,
    Support,
    around,
    between_models,
    cross_validation_inflation,
    draw_patients,
    margin,
    support_of,
)

REVERSED = (
    "The diagnosis is clearly worse than a guess. This table may code the classes the other way "
    "round from the one that the model was trained on."
)


def by_unit(
    probabilities: np.ndarray, units: Sequence[str] | None, withheld: np.ndarray | None = None
) -> np.ndarray:
    """Give each image the mean probabilities (N, ...) of its case, if cases are named.

    A picture whose diagnosis is `withheld` counts only in a case that has no other.
    """
    if units is None:
        return probabilities
    flat = pd.DataFrame(probabilities.reshape(len(units), -1))
    means = flat.groupby(np.asarray(units)).transform("mean")
    if withheld is not None:
        flat[withheld] = np.nan
        means = flat.groupby(np.asarray(units)).transform("mean").fillna(means)
    return means.to_numpy(copy=True).reshape(probabilities.shape)


def prediction_table(
    names: Sequence[str],
    classes: Sequence[str],
    probabilities: np.ndarray,
    predicted: np.ndarray,
    schema: Schema,
    concepts: np.ndarray | None,
    untaught: Sequence[str],
    reserved: Sequence[str] = (),
) -> pd.DataFrame:
    """What `Model.predict` returns. No concept's column takes a `reserved` title."""
    columns: dict[str, Any] = {"image": list(names)}
    columns["prediction"] = [classes[label] for label in predicted]
    columns |= {f"p({name})": p for name, p in zip(classes, probabilities.T, strict=True)}
    if concepts is not None:
        concepts = np.where(np.isin(schema.names, untaught).repeat(schema.widths), np.nan, concepts)
        bits = zip(schema.bit_names, concepts.T, strict=True)
        columns |= {column_title(name, [*columns, *reserved]): p for name, p in bits}
    return pd.DataFrame(columns)


@dataclass(frozen=True, eq=False)
class Predictions:
    """A row for each prediction. An image may have several, from repeated cross-validation.

    The images of one unit have the same class probabilities, and count once in the class scores.
    """

    data: Dataset
    probabilities: np.ndarray  # (N, L)
    predicted: np.ndarray  # (N,) the diagnoses
    concepts: np.ndarray | None = None  # (N, T) probabilities; None for a black box
    positive: Positive | None = None
    folds: np.ndarray | None = None  # (N,) after cross-validation: a number for each fold's model
    lean: np.ndarray | float = 0.0  # (T,) or (N, T), as in `Schema.decide`
    fine_tuned: bool = False  # so that each fold's model has much luck of its own

    def __post_init__(self) -> None:
        if self.data.is_copy is not None:  # a picture counts once
            concepts = np.where(np.reshape(self.data.is_copy, (-1, 1)), MISSING, self.data.concepts)
            object.__setattr__(self, "data", replace(self.data, concepts=concepts, is_copy=None))

    @property
    def truth(self) -> np.ndarray:
        """Whether each row is truly positive."""
        return np.isin(self.data.labels, self.positive or 0)

    @property
    def called(self) -> np.ndarray:
        return np.isin(self.predicted, self.positive or 0)

    @property
    def risk(self) -> np.ndarray:
        return risk_of(self.probabilities, self.positive or 0)

    @property
    def findings(self) -> np.ndarray:
        """The codes (N, K) that are called. A black box calls none."""
        if self.concepts is None:
            return np.full_like(self.data.concepts, MISSING)
        return self.data.schema.decide(self.concepts.astype(float), self.lean)

    @property
    def inflation(self) -> float:
        patients = self.data.patient_ids.max() + 1
        return 1.0 if self.folds is None else cross_validation_inflation(patients)

    @cached_property
    def case_rows(self) -> np.ndarray:
        """The first row of each case. Without units, every row is one."""
        if self.data.units is None:
            return np.arange(len(self.data))
        keys = pd.DataFrame({"unit": self.data.units, "fold": self.folds})
        return np.flatnonzero(~keys.duplicated())

    @cached_property
    def cases(self) -> Predictions:
        """The diagnoses alone, once for each case."""
        return replace(self, concepts=None).subset(self.case_rows)

    def subset(self, rows: np.ndarray) -> Predictions:
        concepts, folds = (
            None if each is None else each[rows] for each in (self.concepts, self.folds)
        )
        return Predictions(
            self.data.subset(rows),
            self.probabilities[rows],
            self.predicted[rows],
            concepts,
            self.positive,
            folds,
            np.asarray(self.lean)[rows] if np.ndim(self.lean) == 2 else self.lean,
            self.fine_tuned,
        )

    def is_worse_than_a_guess(self) -> bool:
        return bool(self.cases.intervals()["high"].get("class_auroc", 1) < 0.5)

    def tune(self, decision: Decision) -> Decision:
        """The decision with its threshold chosen on these held-out cases."""
        cases = self.cases
        return decision.tuned(cases.data.labels, cases.probabilities, cases.data.patient_ids)

    def scores(self) -> Scores:
        data = self.data
        cases = self.cases
        scores = class_scores(
            cases.data.labels, cases.probabilities, cases.predicted, self.positive
        )
        if data.units is not None:
            scores.notes.append(f"The class scores are of {len(set(data.units))} cases.")
        if self.concepts is None:
            return scores
        concepts = concept_scores(
            data.schema, data.concepts, self.concepts, data.labels, self.folds, self.lean
        )
        concepts |= grade_scores(data.schema, self.findings, data.all_readings, data.labels)
        return together(concepts, scores, data.concepts)

    def resampled(self, weights: np.ndarray) -> pd.DataFrame:
        """The scores of each resample, from how often it holds each row: (R, N)."""
        data = self.data
        cases = self.cases
        drawn = resampled_class_scores(
            cases.data.labels,
            cases.probabilities,
            weights[:, self.case_rows],
            cases.predicted,
            self.positive,
        )
        if self.concepts is None or not data.labeled.any():
            return drawn
        graded = resampled_grade_scores(data.schema, self.findings, data.all_readings, weights)
        return drawn.join(graded).join(
            resampled_concept_scores(
                data.schema,
                data.concepts,
                self.concepts,
                data.labels,
                weights,
                self.folds,
                self.lean,
            )
        )

    def by_fold(self) -> tuple[pd.DataFrame, float]:
        """Each fold's own scores, and how many folds hold all patients. One split is one fold."""
        folds = np.zeros(len(self.data)) if self.folds is None else self.folds
        patients = pd.Series(self.data.patient_ids)
        count = patients.nunique() / patients.groupby(folds).nunique().mean()
        return self.resampled(1.0 * (np.unique(folds)[:, None] == folds)), count

    def shares(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each score that is a share of cases, the rows that count and which are right."""
        right = self.predicted == self.data.labels
        clinical = {} if self.positive is None else proportions(self.truth, self.called)
        return {"class_accuracy": (np.ones_like(right), right), **clinical}

    def support(self, metric: str) -> Support:
        data = self.data
        patients = self.data.patient_ids
        if metric in self.shares():
            counted = patients[self.shares()[metric][0]]
            return support_of(np.zeros_like(counted), counted)
        if not metric.startswith("concept"):
            of_positive = metric in ("positive_auroc", "brier")
            return support_of(self.truth if of_positive else data.labels, patients)
        if metric in ("concept_accuracy", "concept_value_accuracy", *GRADE_METRICS):
            labels = support_of(np.zeros_like(patients[data.labeled]), patients[data.labeled])
            return labels._replace(cases=labels.cases * len(data.schema))
        return self._support_of_concepts(within_class=metric.endswith(WITHIN_CLASS))

    def _support_of_concepts(self, within_class: bool) -> Support:
        """That of a mean over the concepts, each of which rests on its rarest value."""
        patients = self.data.patient_ids
        each = []
        for codes in self.data.concepts.T:
            known = codes != MISSING
            if len(set(codes[known])) > 1 and len(set(patients[known])) >= FEWEST_PATIENTS:
                each.append(support_of(codes[known], patients[known]))
        if not each:
            return Support(0, 0)
        counts, degrees = np.array(each).T
        count = len(each) ** 2 / np.sum(1 / counts) / (2 if within_class else 1)
        return Support(count, min(degrees.sum(), len(set(patients[self.data.labeled])) - 1))

    def intervals(self, draws: int = DRAWS, level: float = LEVEL, seed: int = 0) -> pd.DataFrame:
        """What `trust.intervals` returns."""
        patient_ids = self.data.patient_ids
        cases = self.cases
        drawn = self.resampled(draw_patients(patient_ids.max() + 1, draws, seed)[:, patient_ids])
        table = self.scores().to_frame()
        shares = cases.shares()
        ends = []
        by_fold, folds = self.by_fold()
        inflations = self.inflation + between_models(by_fold, drawn, folds, patient_ids.max() + 1)
        for metric in table.index:
            score = table["score"][metric]
            inflation = inflations[metric]
            if metric in shares:
                rows, right = shares[metric]
                ends.append(wilson(right[rows], cases.data.patient_ids[rows], level, inflation))
            elif metric in GRADE_METRICS:
                reach = margin(drawn[metric], self.support(metric), inflation, level)
                lowest, highest = GRADE_METRICS[metric]
                ends.append(tuple(np.clip([score - reach, score + reach], lowest, highest)))
            else:
                ends.append(around(score, drawn[metric], self.support(metric), inflation, level))
        table.insert(1, "low", [low for low, _ in ends])
        table.insert(2, "high", [high for _, high in ends])
        return table
