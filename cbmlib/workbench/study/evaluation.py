"""What a report or a comparison rests on: a model, and what it said of held-out images."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from cbmlib._storage.description import read_description
from cbmlib.data.dataset import Dataset
from cbmlib.errors import InputError
from cbmlib.metrics.predictions import Predictions
from cbmlib.model import Model
from cbmlib.workbench.runs.run import OUT_OF_FOLD, Record
from cbmlib.workbench.study import probes
from cbmlib.workbench.study.held_out import Assessment, assess, load_assessment


@dataclass(frozen=True, eq=False)
class Evidence:
    """Predictions on held-out images, with all that is needed to describe them.

    Attributes:
        model: After cross-validation, the final one.
        data: The scored images, once each, in the model's terms.
        audited: The images in which to look for shortcuts.
        positive: The position of the positive class.
        groups: By image, as from `read_groups`.
        warnings: Of what training saw already, and of values that the model does not know.
        own_split: Whether the run itself held these images out of its table.
    """

    model: Model
    data: Dataset
    assessment: Assessment
    audited: Dataset
    positive: int | None
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)
    warnings: Sequence[str] = ()
    own_split: bool = False

    @cached_property
    def said(self) -> Predictions:
        return self.assessment.beside(self.data, self.positive)

    @property
    def cross_validated(self) -> bool:
        return self.assessment.folds > 1


def on_images(model: Model, data: Dataset, positive: str | None = None) -> Evidence:
    position = model.decision.about(positive, model.classes).positive
    with warnings.catch_warnings(record=True) as caught:  # a report must repeat them
        warnings.simplefilter("always")
        data = data.recoded(model.schema, model.classes)
    unknown_values = [str(each.message) for each in caught]
    for message in unknown_values:
        warnings.warn(message, stacklevel=2)
    messages = model.warn_if_trained_on(data) + unknown_values
    return Evidence(model, data, assess(model, data), data, position, warnings=messages)


def out_of_fold(
    model: Model, data: Dataset, assessment: Assessment, positive: str | None
) -> Evidence:
    """From a cross-validation of this data, whose final model this is."""
    data = data.recoded(model.schema, model.classes)
    position = model.decision.about(positive, model.classes).positive
    return Evidence(model, data, assessment, data, position, own_split=True)


def of_run(folder: Path, model: Model, record: Record, positive: str | None = None) -> Evidence:
    """On the run's test images, or from its out-of-fold predictions."""
    test = record.source.outlined(record.held_out())
    if not record.cross_validated:
        evidence = replace(on_images(model, test, positive), own_split=True)
        if not model.training_settings.frozen:  # a tuned backbone may know its images by heart
            return evidence
        return replace(evidence, audited=record.source.outlined(record.data))
    assessment, more = load_assessment(folder / OUT_OF_FOLD)
    if more.get("weights_sha256") != read_description(folder)["weights_sha256"]:
        raise InputError(f"{folder / OUT_OF_FOLD} belongs to another model. Train the run again.")
    return out_of_fold(model, test, assessment, positive)


def baseline_of(evidence: Evidence, record: Record) -> Predictions:
    """A logistic regression on the same features and training images, with no threshold."""
    model, probabilities = evidence.model, evidence.assessment.baseline
    if not evidence.cross_validated:
        train = record.trained_on(model.training_settings.seed)
        train = train.recoded(model.schema, model.classes)
        probabilities = probes.baseline(model, train, evidence.data)
    predicted = probabilities.argmax(axis=1)
    return Predictions(evidence.said.data, probabilities, predicted, None, evidence.positive)
