"""Predict held-out images, and keep all that a report on them needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cbmlib._guards.provenance import count_findings
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.intervention import one_reader, question_order
from cbmlib.methods.recipe.rois import COORDINATES
from cbmlib.metrics.clinical import Decision, Positive
from cbmlib.metrics.predictions import Predictions, by_unit
from cbmlib.model import Model
from cbmlib.reading import Reading
from cbmlib.workbench.study import baselines
from cbmlib.workbench.study.notes import noting_warnings
from cbmlib.workbench.study.pointing import pointing_hits
from cbmlib.workbench.study.results import POLICIES, HeldOutResults

MOST_POINTED = 100  # images, whose maps are slow to compute for hundreds of concepts
_MOST_ANSWERS = 7
_EXPLAINED_AT_ONCE = 256  # images


def predict_held_out(
    model: Model, data: Dataset, most_pointed: int = MOST_POINTED
) -> HeldOutResults:
    """Predict each image. `data` must use the model's classes and concepts."""
    count = len(data)
    _, probabilities, unfamiliar, _, concepts, reading = model.outputs(data)
    places = np.full((count, len(COORDINATES)), np.nan)
    if model.locates:
        places = model.locate(data)[COORDINATES].to_numpy(dtype=float)
    predicted = model.decision(probabilities)
    results = HeldOutResults.of(
        ids=np.array(list(map(str, data.ids))),
        probabilities=probabilities,
        predicted=predicted,
        hardened=probabilities,
        corrected=predicted,
        unfamiliar=unfamiliar,
        places=places,
        hits=pointing_hits(model, data, most_pointed),
        fold=np.ones(count, dtype=int),
        repeat=np.ones(count, dtype=int),
        threshold_patients=np.full((count, 1), model.decision.patients or 0),
        baseline_kind=np.full(count, "tuned"),
        threshold_kind=np.full(count, "inner folds" if model.decision.sensitivity else "mean risk"),
    )
    if reading is None or concepts is None:
        return results

    blocks = np.split(np.arange(count), range(_EXPLAINED_AT_ONCE, count, _EXPLAINED_AT_ONCE))
    answers = one_reader(data.all_readings)
    after = _after_answers(reading, data, answers)
    diagnoses = model.decision(after)
    counts = model.provenance.counts.get("findings")
    own_classes = reading.class_probabilities()  # of each image, and not of its case
    return replace(
        results,
        concepts=concepts,
        lean=np.broadcast_to(reading.lean, concepts.shape),
        hardened=by_unit(reading.strict().class_probabilities(), data.units),
        corrected=diagnoses[:, 0, -1],
        answered=np.where(data.labeled[:, None, None], diagnoses[..., :-1], MISSING),
        after_answers=after.astype(np.float32),
        contributions=np.concatenate(
            [reading.subset(rows).contributions(classes=predicted[rows]) for rows in blocks]
        ),
        looked_up=baselines.looked_up(own_classes, np.array(counts))
        if counts
        else results.looked_up,
    )


def _after_answers(reading: Reading, data: Dataset, answers: np.ndarray) -> np.ndarray:
    """The class probabilities (N, policies, A + 1, L) after 1 to A answers, and after all."""
    rows = np.flatnonzero(data.labeled)
    most = min(_MOST_ANSWERS, len(data.schema))
    after = []
    for policy in POLICIES:
        turns = np.full(answers.shape, most)  # at which each concept is asked about
        if len(rows):
            order = question_order(reading.subset(rows), answers[rows], policy, most=most)
            turns[rows[:, None], order] = np.arange(most)
        given = (np.where(turns <= turn, answers, MISSING) for turn in range(most + 1))
        after.append([reading.class_probabilities(data.schema.to_bits(each)) for each in given])
    return by_unit(np.moveaxis(np.array(after), 2, 0), data.units)


def shortfalls(decision: Decision, results: HeldOutResults) -> list[str]:
    """The warnings that the model's threshold, or the folds', had too few cases to go by."""
    messages = [decision.shortfall()]
    if results.folds > 1 and results.threshold_patients.size and not messages[0]:
        of_folds = replace(decision, patients=int(results.threshold_patients.min()))
        if message := of_folds.shortfall("One fold's threshold"):
            messages.append(
                f"{message} The final model's was chosen on all cases, which is enough."
            )
    return [message for message in messages if message]


def with_regressions(
    results: HeldOutResults, model: Model, train: Dataset, test: Dataset
) -> HeldOutResults:
    classes, bits = baselines.regressions(model, train.recoded(model.schema, model.classes), test)
    return replace(results, baseline=classes, regressed=bits)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Predictions on held-out images, with all that is needed to describe them.

    Attributes:
        model: After cross-validation, the final one.
        data: The scored images, once each, in the model's terms.
        audited: The images in which to look for shortcuts.
        positive: The positive classes.
        groups: The groups of each image, from `read_groups`.
        warnings: Those of reading the data and of training, and of images that training saw.
        own_split: Whether the run itself held these images out of its table.
        covariates: The clinical variables of each image, from `read_covariates`.
        design: What is known of the study: the share `labeled` of the labels that training kept,
            the images on which those `labels_kept` are, whether its clicks were `simulated`, and
            whether it had to `skip_missing` ones.
        developed_on: If these images are of a second source, the name of the first.
        internal: Then also the held-out predictions on that first source, if they are known.
    """

    model: Model
    data: Dataset
    results: HeldOutResults
    audited: Dataset
    positive: Positive | None
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)
    warnings: Sequence[str] = ()
    own_split: bool = False
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    design: dict[str, Any] = field(default_factory=dict)
    developed_on: str | None = None
    internal: Predictions | None = None

    @cached_property
    def predictions(self) -> Predictions:
        predictions = self.results.with_labels(self.data, self.positive)
        return replace(predictions, fine_tuned=not self.model.training_settings.frozen)

    @property
    def cross_validated(self) -> bool:
        return self.results.folds > 1

    @cached_property
    def rivals(self) -> dict[str, Predictions]:
        """The baselines that are known, on the same rows. None of them has a threshold."""
        results = self.results
        ours = self.predictions
        rivals = {}

        def lean_of(bits: np.ndarray) -> np.ndarray:
            """A rival's grades are cut by the model's rule."""
            prevalence = self.model.concept_method().prevalence.cpu().numpy()
            return self.data.schema.lean_to_match(bits, prevalence)

        def saying(classes: np.ndarray, bits: np.ndarray | None = None) -> Predictions:
            has_bits = ours.concepts is not None and bits is not None and bits.size
            return replace(
                ours,
                probabilities=classes,
                predicted=classes.argmax(axis=1),
                concepts=bits if has_bits else None,
                lean=lean_of(bits) if has_bits and bits is not None else 0.0,
            )

        if results.baseline.size:
            rivals["regression"] = saying(results.baseline, results.regressed)
        if results.with_covariates.size:
            rivals["covariates"] = saying(results.with_covariates[:, 0])
            rivals["joined"] = saying(results.with_covariates[:, 1])
        if ours.concepts is not None:
            # Where no training label says what goes with a class, the scored labels must.
            bits = baselines.looked_up(ours.probabilities, count_findings(self.data))
            if results.looked_up.size:
                taught = np.sum(self.model.provenance.counts["findings"], axis=(0, 1)) > 0
                bits = np.where(taught, results.looked_up, bits)
            rivals["predicted class"] = replace(ours, concepts=bits, lean=lean_of(bits))
        return rivals


def on_images(model: Model, data: Dataset, positive: object = None) -> Evaluation:
    """Evaluate on those of the images that training did not see."""
    position = model.decision.about(positive, model.classes).positive
    with noting_warnings() as messages:
        data = model.provenance.unseen(data).recoded(model.schema, model.classes)
    return Evaluation(model, data, predict_held_out(model, data), data, position, warnings=messages)


def out_of_fold(
    model: Model, data: Dataset, results: HeldOutResults, positive: object
) -> Evaluation:
    """Evaluate by a cross-validation of this data, whose final model this is."""
    data = data.recoded(model.schema, model.classes)
    position = model.decision.about(positive, model.classes).positive
    return Evaluation(model, data, results, data, position, own_split=True)
