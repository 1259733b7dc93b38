"""What a report or a comparison rests on: a model, and its results on held-out images."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from cbmlib.data.dataset import Dataset
from cbmlib.metrics.predictions import Predictions
from cbmlib.model import Model
from cbmlib.workbench.study import probes
from cbmlib.workbench.study.held_out import HeldOutResults, predict_held_out


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Predictions on held-out images, with all that is needed to describe them.

    Attributes:
        model: After cross-validation, the final one.
        data: The scored images, once each, in the model's terms.
        audited: The images in which to look for shortcuts.
        positive: The position of the positive class.
        groups: The groups of each image, from `read_groups`.
        warnings: These name what training saw, and values that the model does not know.
        own_split: Whether the run itself held these images out of its table.
    """

    model: Model
    data: Dataset
    results: HeldOutResults
    audited: Dataset
    positive: int | None
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)
    warnings: Sequence[str] = ()
    own_split: bool = False

    @cached_property
    def predictions(self) -> Predictions:
        return self.results.with_labels(self.data, self.positive)

    @property
    def cross_validated(self) -> bool:
        return self.results.folds > 1


def on_images(model: Model, data: Dataset, positive: str | None = None) -> Evaluation:
    position = model.decision.about(positive, model.classes).positive
    with warnings.catch_warnings(record=True) as caught:  # a report must repeat them
        warnings.simplefilter("always")
        data = data.recoded(model.schema, model.classes)
    unknown_values = [str(each.message) for each in caught]
    for message in unknown_values:
        warnings.warn(message, stacklevel=2)
    messages = model.warn_if_trained_on(data) + unknown_values
    return Evaluation(model, data, predict_held_out(model, data), data, position, warnings=messages)


def out_of_fold(
    model: Model, data: Dataset, results: HeldOutResults, positive: str | None
) -> Evaluation:
    """Evaluate by a cross-validation of this data, whose final model this is."""
    data = data.recoded(model.schema, model.classes)
    position = model.decision.about(positive, model.classes).positive
    return Evaluation(model, data, results, data, position, own_split=True)


def baseline_of(evaluation: Evaluation, train: Dataset) -> Predictions:
    """Fit a logistic regression on the same features and training images. It has no threshold."""
    model, probabilities = evaluation.model, evaluation.results.baseline
    if not evaluation.cross_validated:
        train = train.recoded(model.schema, model.classes)
        probabilities = probes.baseline(model, train, evaluation.data)
    data, predicted = evaluation.predictions.data, probabilities.argmax(axis=1)
    return Predictions(data, probabilities, predicted, None, evaluation.positive)
