"""Does the class show where it should not, as in a caption or in one scanner's frame?"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

from cbmlib._features.preprocessing import CHUNK
from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import ROI
from cbmlib.metrics.predictions import Predictions
from cbmlib.model import Model
from cbmlib.workbench.study.pointing import lesion_of
from cbmlib.workbench.study.probes import mean_features, regress

BORDER = 0.15  # of each side of what the model sees
SUSPICIOUS = 0.75  # the share of the whole image's lead over chance that a shortcut keeps
MOST_IMAGES, _MOST_CLASSES, _FEWEST_PATIENTS, _FOLDS = 128, 8, 20, 5
_MARGIN = 0.25  # around the lesion's box, as a share of its sides, so that its rim goes too

_Alteration = Callable[[np.ndarray, ROI | None], np.ndarray]


def audit(model: Model, data: Dataset, tick: Callable[[], object] = lambda: None) -> pd.DataFrame:
    """How well a cross-validated logistic regression tells the class from part of each image.

    The rows are "border" and "without lesion", if there are enough images for each. `auroc`, from
    `low` to `high`, is on the part. `whole` is on the same images unaltered. A part is `suspicious`
    if it is clearly above chance, and keeps most of the whole image's lead.
    """

    def border(image: np.ndarray, _: ROI | None) -> np.ndarray:
        left, top, right, bottom = model.backbone.preprocessing.window(*image.shape[:2])
        across, down = round(BORDER * (right - left)), round(BORDER * (bottom - top))
        image[top + down : bottom - down, left + across : right - across] = 0
        return image

    rows = {}
    parts = {"border": (data, border), "without lesion": (data.subset(data.has_roi), _blank_lesion)}
    for name, (candidates, alter) in parts.items():
        sample = _sample(candidates)
        if len(set(sample.patient_ids)) >= _FEWEST_PATIENTS and len(set(sample.labels)) > 1:
            whole = _probe(sample, mean_features(model, sample.images))["score"]
            part = _probe(sample, _altered_features(model, sample, alter, tick))
            keeps_lead = part["score"] - 0.5 >= SUSPICIOUS * (whole - 0.5)
            rows[name] = {"images": len(sample), "whole": whole, "auroc": part["score"]}
            rows[name] |= {"low": part["low"], "high": part["high"]}
            rows[name]["suspicious"] = bool(part["low"] > 0.5 and keeps_lead)
    return pd.DataFrame.from_dict(rows, orient="index")


def _sample(data: Dataset) -> Dataset:
    """Take some images of the commonest classes, from each class in turn."""
    commonest = np.argsort(-np.bincount(data.labels), kind="stable")[:_MOST_CLASSES]
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(data.labels, commonest)))
    turn = pd.Series(rows).groupby(data.labels[rows]).cumcount().to_numpy()
    return data.subset(np.sort(rows[turn.argsort(kind="stable")][:MOST_IMAGES]))


def _blank_lesion(image: np.ndarray, roi: ROI | None) -> np.ndarray:
    lesion, spans = lesion_of(roi or ROI(), *image.shape[:2]), []
    for held in (lesion.any(axis=1), lesion.any(axis=0)):
        first, last = np.flatnonzero(held)[[0, -1]]
        margin = round(_MARGIN * (last - first))
        spans.append(slice(max(0, first - margin), last + margin + 1))
    image[tuple(spans)] = 0
    return image


def _altered_features(
    model: Model, data: Dataset, alter: _Alteration, tick: Callable[[], object]
) -> np.ndarray:
    pairs = list(zip(data.images, data.rois or [None] * len(data), strict=True))
    read, chunks = model.backbone.preprocessing.read, []
    for start in range(0, len(data), CHUNK):  # a few at a time, since they are held at full size
        images = [alter(read(image).copy(), roi) for image, roi in pairs[start : start + CHUNK]]
        chunks.append(mean_features(model, images))
        tick()
    return np.concatenate(chunks)


def _probe(data: Dataset, vectors: np.ndarray) -> pd.Series:
    """The out-of-fold class AUROC, with its interval."""
    patient_ids, labels = data.patient_ids, data.labels
    patient_ids = np.random.default_rng(0).permutation(patient_ids.max() + 1)[patient_ids]
    probabilities = np.full((len(data), len(data.classes)), 1 / len(data.classes))
    for kept, held in GroupKFold(_FOLDS).split(vectors, groups=patient_ids):
        if len(set(labels[kept])) > 1:
            fitted = regress(vectors[kept], labels[kept], vectors[held], len(data.classes))
            probabilities[held] = fitted
    predictions = Predictions(data, probabilities, probabilities.argmax(axis=1))
    return predictions.intervals().T["class_auroc"]
