"""A model's results on held-out images, as `out-of-fold.npz` stores them."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbmlib._storage.files import write_file
from cbmlib._storage.migrations import FORMAT_VERSION, upgrade_results
from cbmlib.data.dataset import Dataset
from cbmlib.errors import InputError
from cbmlib.metrics.clinical import Decision, Positive
from cbmlib.metrics.predictions import Predictions, prediction_table
from cbmlib.reading import log_odds

POLICIES = ("information", "random")


@dataclass(frozen=True, eq=False)
class HeldOutResults:
    """A row for each prediction. It holds no label, so that labels added later count.

    A field that does not apply, or that was not stored, has no columns.
    """

    ids: np.ndarray
    probabilities: np.ndarray  # (N, L)
    predicted: np.ndarray
    concepts: np.ndarray  # (N, T)
    lean: np.ndarray  # (N, T) as in `Schema.decide`
    hardened: np.ndarray  # (N, L) from the value that is called for each concept
    corrected: np.ndarray  # (N,) the diagnoses from the true concepts, where those are labelled
    unfamiliar: np.ndarray
    places: np.ndarray  # (N, 6) as from `Model.locate`, or NaN
    hits: np.ndarray  # (N, 3) as from `pointing_hits`
    baseline: np.ndarray  # (N, L) from a logistic regression
    fold: np.ndarray  # from 1
    repeat: np.ndarray
    regressed: np.ndarray  # (N, T) from a ridge regression for each concept
    looked_up: np.ndarray  # (N, T) from the predicted class
    with_covariates: np.ndarray  # (N, 2, L) from those alone, and joined with the model
    answered: np.ndarray  # (N, POLICIES, A) the diagnoses after 1 to A answers, or MISSING
    after_answers: np.ndarray  # (N, POLICIES, A + 1, L) the probabilities then, and after all
    contributions: np.ndarray  # (N, K)
    threshold_patients: np.ndarray  # (N, 1) the positive ones on which its threshold was chosen
    baseline_kind: np.ndarray  # "tuned", or "untuned" and on the mean features alone
    threshold_kind: np.ndarray  # by "inner folds", on images "set aside", or the "mean risk"

    @classmethod
    def of(cls, **arrays: np.ndarray) -> HeldOutResults:
        nothing = np.zeros((len(arrays["ids"]), 0))
        return cls(**{each.name: arrays.get(each.name, nothing) for each in fields(cls)})

    @property
    def folds(self) -> int:
        return int(self.fold.max())

    @property
    def repeats(self) -> int:
        return int(self.repeat.max())

    def beyond(self) -> np.ndarray:
        """Each diagnosis's log-odds (N,), less those from the findings' values alone."""
        chosen = np.arange(self.probabilities.shape[1]) == self.predicted[:, None]
        model, strict = (np.log(p.clip(min=1e-300)) for p in (self.probabilities, self.hardened))
        return log_odds(model, chosen) - log_odds(strict, chosen)

    def with_labels(self, data: Dataset, positive: Positive | None) -> Predictions:
        """Add the true labels, from a dataset of these images with the model's own classes."""
        row_of = {str(name): row for row, name in enumerate(data.ids)}
        # Where names repeat, only their order can tell the images apart.
        in_order = list(map(str, data.ids)) * self.repeats == self.ids.tolist()
        rows = np.arange(len(self.ids)) % len(data) if in_order else [row_of[n] for n in self.ids]
        if self.repeats > 1 and data.patients is None:  # an image's predictions belong together
            data = replace(data, patients=list(map(str, range(len(data)))))
        concepts = self.concepts if self.concepts.shape[1] else None
        folds = self.folds * self.repeat + self.fold if self.folds > 1 else None
        return Predictions(
            data.subset(rows),
            self.probabilities,
            self.predicted,
            concepts,
            positive,
            folds,
            self.lean,
        )

    def table(self, predictions: Predictions, untaught: Sequence[str]) -> pd.DataFrame:
        """The columns of `Model.predict`, with the true `label`, and any `unit` and `fold`."""
        data = predictions.data
        own: dict[str, Any] = {"label": [data.classes[label] for label in data.labels]}
        own |= {"unit": data.units} if data.units is not None else {}
        own |= {"fold": self.fold, "repeat": self.repeat} if self.folds > 1 else {}
        table = prediction_table(
            data.ids,
            data.classes,
            self.probabilities,
            self.predicted,
            data.schema,
            predictions.concepts,
            untaught,
            reserved=["fold", "repeat", *own],
        )
        for position, (title, values) in enumerate(own.items(), start=1):
            table.insert(position, title, values)
        return table

    def diagnosed_by(self, decision: Decision) -> HeldOutResults:
        """Give a fold that was stored with the likeliest classes the threshold of the others."""
        if decision.sensitivity or decision.positive is None or "mean risk" in self.threshold_kind:
            return self
        predicted = decision.at_mean_risk(self.probabilities)(self.probabilities)
        nothing = np.zeros((len(predicted), 0))  # these rested on the earlier diagnoses
        return replace(self, predicted=predicted, answered=nothing, contributions=nothing)

    def subset(self, rows: np.ndarray) -> HeldOutResults:
        return HeldOutResults(**{name: values[rows] for name, values in vars(self).items()})

    def save(self, path: Path, **more: Any) -> None:
        content = io.BytesIO()
        np.savez(content, format_version=FORMAT_VERSION, **vars(self), **more)
        write_file(path, content.getvalue())


def load_results(path: Path) -> tuple[HeldOutResults, dict[str, np.ndarray]]:
    """Read what `HeldOutResults.save` wrote, and the further arrays that it was given."""
    try:
        with np.load(path) as archive:
            if archive.zip.testzip():
                raise ValueError("a checksum is wrong")
            arrays = upgrade_results(dict(archive), path)
        own = {each.name: arrays.pop(each.name) for each in fields(HeldOutResults)}
    except InputError:
        raise
    except Exception as error:  # a flipped bit in a header can raise nearly anything
        raise InputError(f"{path} is missing or damaged. Copy the run's folder again.") from error
    return HeldOutResults(**own), arrays


def join(parts: Sequence[HeldOutResults]) -> HeldOutResults:
    """One after another. A field that any part lacks is left out."""
    columns = {name: [vars(part)[name] for part in parts] for name in vars(parts[0])}
    whole = {name: each for name, each in columns.items() if len({a.shape[1:] for a in each}) == 1}
    return HeldOutResults.of(**{name: np.concatenate(each) for name, each in whole.items()})
