"""Does the class show where it should not, as in a caption or in one scanner's frame?"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.ensemble import RandomForestClassifier

from cbmlib._features.cache import cached_features, identify, image_sizes
from cbmlib._features.store import measured
from cbmlib._images.decoding import ImageSource, fingerprint
from cbmlib.data.dataset import Dataset
from cbmlib.data.folds import deal_folds
from cbmlib.data.roi import ROI
from cbmlib.metrics import auroc
from cbmlib.metrics.intervals import around, draw_patients
from cbmlib.metrics.predictions import Predictions
from cbmlib.model import Model
from cbmlib.workbench.study.baselines import regress, standardised
from cbmlib.workbench.study.pointing import lesion_of

BORDER = 0.15  # of each side of what the model sees
SUSPICIOUS = 0.75  # the share of the whole image's lead over chance that a shortcut keeps
SIDES = ("top", "bottom", "left", "right")
MOST_IMAGES = 300
_MOST_CLASSES = 8
_FEWEST_PATIENTS = 20
_FOLDS = 5
_MARGIN = 0.25  # around the lesion's box, as a share of its sides, so that its rim goes too
_FITTING = 0.75  # the share of the lesions whose width, and whose height, the blanked box holds
_PIXELS = 96  # the side of the grey square whose strips are read

_Classifier = Callable[[np.ndarray, np.ndarray, np.ndarray, int], np.ndarray]


class Audit(NamedTuple):
    """How well a cross-validated classifier tells the class from each part of the images.

    The table has a row for each part that could be checked. `auroc`, from `low` to `high`, is on
    the part, and `whole` is on the same images unaltered. A part is `suspicious` if it is clearly
    above chance and keeps most of the whole image's lead. For the size, the first is enough.
    """

    table: pd.DataFrame
    means: dict[str, np.ndarray]  # each class's mean image, as the model sees it


def audit(model: Model, data: Dataset, with_backbone: bool = True) -> Audit:
    """The "border" and the image "without lesion" need a backbone that has not learned `data`."""
    sample = _sample(data)
    if not _is_enough(sample):
        return Audit(pd.DataFrame(), {})
    preprocessing = model.backbone.preprocessing
    rows = {}
    whole = np.nan

    def border(image: np.ndarray, _: int) -> None:
        left, top, right, bottom = preprocessing.window(*image.shape[:2])
        across = round(BORDER * (right - left))
        down = round(BORDER * (bottom - top))
        image[top + down : bottom - down, left + across : right - across] = 0

    if with_backbone:
        whole = _probe(sample, _mean_features(model, sample.images))["score"]
        rows["border"] = _judged(
            sample,
            _altered_features(model, sample, border, [["border", BORDER]] * len(sample)),
            whole,
        )
        rows |= _without_lesion(model, _sample(data.subset(data.has_roi)))

    # The sides are read as pixels, since a backbone would mix each with the others.
    def grey_squares(rows: list[int]) -> list[np.ndarray]:
        squares = (Image.fromarray(preprocessing.square(sample.images[row])) for row in rows)
        small = (square.convert("L").resize((_PIXELS, _PIXELS)) for square in squares)
        return [np.asarray(square).ravel() for square in small]

    measures = [["grey square", repr(preprocessing)]] * len(sample)
    greys = measured(sample.images, measures, _PIXELS**2, grey_squares).reshape(
        -1, _PIXELS, _PIXELS
    )
    sizes = np.array(image_sizes(sample.images, preprocessing))
    width = round(BORDER * _PIXELS)
    strips = greys[:, :width], greys[:, -width:], greys[:, :, :width], greys[:, :, -width:]
    for side, strip in zip(SIDES, strips, strict=True):
        rows[side] = _judged(sample, strip.reshape(len(strip), -1), whole)
    if np.ptp(sizes, axis=0).any():
        rows["size"] = _judged(sample, sizes, whole, _forest)
        rows["size"]["suspicious"] = rows["size"]["low"] > 0.5
    labels = np.unique(sample.labels)
    means = {str(data.classes[each]): greys[sample.labels == each].mean(axis=0) for each in labels}
    return Audit(pd.DataFrame.from_dict(rows, orient="index"), means)


def _is_enough(data: Dataset) -> bool:
    sizes = Counter(data.labels).values()
    return (
        len(set(data.patient_ids)) >= _FEWEST_PATIENTS and len(sizes) > 1 and max(sizes) >= _FOLDS
    )


def _sample(data: Dataset) -> Dataset:
    """Take some images of the commonest classes, from each class in turn."""
    commonest = np.argsort(-np.bincount(data.labels), kind="stable")[:_MOST_CLASSES]
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(data.labels, commonest)))
    turn = pd.Series(rows).groupby(data.labels[rows]).cumcount().to_numpy()
    return data.subset(np.sort(rows[turn.argsort(kind="stable")][:MOST_IMAGES]))


def _without_lesion(model: Model, data: Dataset) -> dict[str, dict[str, float]]:
    """Every image gets a black box of one size, or the box itself would show the lesion's size."""
    if not _is_enough(data):
        return {}
    boxes = _boxes(data, image_sizes(data.images, model.backbone.preprocessing))
    sides = np.ptp(boxes, axis=2) * (1 + 2 * _MARGIN)
    size = np.quantile(sides, _FITTING, axis=0, method="higher").clip(max=1)
    fits = (sides.clip(max=1) <= size).all(axis=1)
    data = data.subset(fits)
    corners = (boxes[fits].mean(axis=2) - size / 2).clip(0, 1 - size)
    if not _is_enough(data):
        return {}

    def blank(image: np.ndarray, row: int) -> None:
        top, left = (corners[row] * image.shape[:2]).astype(int)
        height, width = np.ceil(size * image.shape[:2]).astype(int)
        image[top : top + height, left : left + width] = 0

    whole = _probe(data, _mean_features(model, data.images))["score"]
    alterations = [["blank", *corner, *size] for corner in corners]
    return {
        "without lesion": _judged(data, _altered_features(model, data, blank, alterations), whole)
    }


def _boxes(data: Dataset, sizes: list[list[int]]) -> np.ndarray:
    """Where each lesion starts and ends (N, 2, 2), down and across, in shares of the sides."""
    rois = [roi or ROI() for roi in data.rois or []]

    def span(row: int) -> np.ndarray:
        lesion = lesion_of(rois[row], *sizes[row])
        down, across = (np.flatnonzero(lesion.any(axis=axis)) for axis in (1, 0))
        return np.array([down[0], down[-1] + 1, across[0], across[-1] + 1])

    masks = [None if roi.mask is None else fingerprint(roi.mask) for roi in rois]
    measures = [["box", r.coordinates, r.foreground, m] for r, m in zip(rois, masks, strict=True)]
    spans = measured(data.images, measures, 4, lambda rows: [span(row) for row in rows])
    return spans.reshape(-1, 2, 2) / np.array(sizes)[:, :, None]


def _mean_features(model: Model, images: Sequence[ImageSource]) -> np.ndarray:
    """The backbone's features (N, C), averaged over each image."""
    chunks = cached_features(
        images, model.backbone, _precision(model), lambda m: m.mean(dim=(2, 3))
    )
    return np.concatenate(list(chunks))


def _altered_features(
    model: Model, data: Dataset, alter: Callable[[np.ndarray, int], None], alterations: list[Any]
) -> np.ndarray:
    """The same of altered images. `alterations` says, for the cache, what is done to each."""
    backbone = model.backbone
    precision = _precision(model)

    def measure(rows: list[int]) -> np.ndarray:
        images = [backbone.preprocessing.read(data.images[row]).copy() for row in rows]
        for row, image in zip(rows, images, strict=True):
            alter(image, row)
        maps = backbone.scan(backbone.preprocessing.squares(images), precision)
        return torch.cat([each.mean(dim=(2, 3)).cpu() for each in maps]).numpy()

    identity = identify(backbone, precision)
    measures = [[identity, alteration] for alteration in alterations]
    return measured(data.images, measures, backbone.shape[0], measure)


def _precision(model: Model) -> torch.dtype:
    return getattr(torch, model.training_settings.prediction_precision)


def _forest(inputs: np.ndarray, labels: np.ndarray, new: np.ndarray, classes: int) -> np.ndarray:
    forest = RandomForestClassifier(50, min_samples_leaf=3, random_state=0).fit(inputs, labels)
    probabilities = np.zeros((len(new), classes))
    probabilities[:, forest.classes_] = forest.predict_proba(new)
    return probabilities


def _judged(
    data: Dataset, vectors: np.ndarray, whole: float, classify: _Classifier = regress
) -> dict[str, float]:
    score, low, high = _probe(data, vectors, classify)[["score", "low", "high"]]
    row = {"images": len(data), "whole": whole, "auroc": score, "low": low, "high": high}
    return row | {"suspicious": bool(low > 0.5 and score - 0.5 >= SUSPICIOUS * (whole - 0.5))}


def _probe(data: Dataset, vectors: np.ndarray, classify: _Classifier = regress) -> pd.Series:
    """The out-of-fold class AUROC, with its interval."""
    patient_ids = data.patient_ids
    labels = data.labels
    folds = np.zeros(len(data), dtype=int)
    probabilities = np.zeros((len(data), len(data.classes)))
    for fold, (kept, held) in enumerate(deal_folds(labels, patient_ids, _FOLDS)):
        known, new = standardised(vectors[kept], vectors[held])
        probabilities[held] = classify(known, labels[kept], new, len(data.classes))
        folds[held] = fold
    predicted = Predictions(replace(data, units=None), probabilities, labels, folds=folds)
    # No final model is at stake here, so what differs between the folds' models does not count.
    drawn = predicted.resampled(draw_patients(patient_ids.max() + 1)[:, patient_ids])["class_auroc"]
    score = auroc(labels, probabilities)
    low, high = around(score, drawn, predicted.support("class_auroc"), predicted.inflation)
    return pd.Series({"score": score, "low": low, "high": high})
