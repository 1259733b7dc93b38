"""Can a model be trusted? Calibration, intervals, leakage, and whether its maps point right."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import as_roi
from cbmlib.errors import InputError, check_count, check_share
from cbmlib.intervention import expert_answers
from cbmlib.methods.saliency import concept_maps, kinds_of
from cbmlib.metrics.intervals import DRAWS, LEVEL
from cbmlib.model import Model
from cbmlib.reading import Reading

__all__ = [
    "calibration_error",
    "intervals",
    "leakage",
    "localization",
    "pointing",
    "reliability",
    "selective_risk",
    "soft_leakage",
    "stress_test",
]


def reliability(probabilities: np.ndarray, labels: np.ndarray, bins: int = 10) -> pd.DataFrame:
    """Mean `confidence`, `accuracy` and `count` in each equal-width bin that holds a prediction.

    Takes class probabilities (N, L) and true classes (N,).
    """
    check_count("bins", bins)
    confidence, right = _judged(probabilities, labels)
    edges = np.arange(1, bins) / bins
    cases = pd.DataFrame({"confidence": confidence, "accuracy": right})
    groups = cases.groupby(np.digitize(confidence, edges, right=True))
    return groups.mean().assign(count=groups.size()).rename_axis("bin")


def calibration_error(probabilities: np.ndarray, labels: np.ndarray, bins: int = 10) -> float:
    """ECE: the gap between confidence and accuracy, averaged over the bins by their counts."""
    table = reliability(probabilities, labels, bins)
    gaps = (table["confidence"] - table["accuracy"]).abs()
    return float(np.average(gaps, weights=table["count"]))


def selective_risk(
    probabilities: np.ndarray | Model,
    labels: np.ndarray | Dataset,
    coverages: Iterable[float] = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0),
) -> pd.Series:
    """ProCoSA's Table 5: the error rate on the given shares of the most confident cases.

    Give a model and a dataset to score the model's own diagnoses, with its threshold, by case.
    Given probabilities (N, L) and true classes (N,), the diagnosis is the likeliest class.
    """
    if isinstance(probabilities, Model) and isinstance(labels, Dataset):
        model = probabilities
        cases = model.predictions(model.provenance.unseen(labels)).cases
        confidence = cases.probabilities.max(axis=1)
        if model.decision.threshold is not None:
            confidence = model.decision.certainty(cases.probabilities)
        right = cases.predicted == cases.data.labels
    else:
        confidence, right = _judged(np.asarray(probabilities), np.asarray(labels))
    wrong = ~right[np.argsort(-confidence, kind="stable")]
    risks = {}
    for coverage in coverages:
        check_share("A coverage", coverage)
        risks[coverage] = wrong[: max(1, round(coverage * len(wrong)))].mean()
    return pd.Series(risks, name="risk").rename_axis("coverage")


def intervals(
    model: Model, data: Dataset, draws: int = DRAWS, level: float = LEVEL, seed: int = 0
) -> pd.DataFrame:
    """Each metric's `score`, its interval from `low` to `high`, and its floors.

    It is Wilson's interval, with the variance from drawing patients with replacement; images, if
    the patients are not known. It covers the luck of the test sample, not that of training. A
    score that rests on too few patients gets none (NaN), unless it is a plain share of cases.
    """
    check_share("The level", level)
    check_count("draws", draws)
    return model.predictions(model.provenance.unseen(data)).intervals(draws, level, seed)


def stress_test(reading: Reading) -> pd.DataFrame:
    """The class metrics under five versions of the concepts.

    "predicted": as they are. "rounded": each set to its likeliest value. "blank": each set to its
    prevalence, the same for every image. "true": as labelled. "flipped": each set to a wrong value.

    A recipe with a side channel takes these as answers, beside what it reads in the image. For
    "rounded", it is its strict bottleneck.
    """
    schema = reading.schema
    versions = {
        "predicted": None,
        "rounded": None,
        "blank": reading.method.prevalence.cpu().numpy(),
        "true": schema.to_bits(expert_answers(reading)),
        "flipped": schema.to_bits(expert_answers(reading, error_rate=1)),
    }
    rows = [
        (reading.strict() if name == "rounded" else reading).class_metrics(bits)
        for name, bits in versions.items()
    ]
    return pd.DataFrame(rows, index=list(versions))


def leakage(reading: Reading, donors: int = 20, seed: int = 0) -> float:
    """The share of the diagnosis that passes around the concepts, from 0 to 1. Needs no labels.

    Each image is given all the concept probabilities of donors that were diagnosed otherwise. The
    result is how often it keeps its own diagnosis nonetheless; NaN if all diagnoses are the same.
    A CBM scores 0, though it can still hide information in its soft probabilities:
    see `soft_leakage`.
    """
    check_count("donors", donors)
    own = reading.decision(reading.class_probabilities())
    if len(set(own)) < 2:
        return np.nan
    random = np.random.default_rng(seed)
    chosen = np.zeros((len(reading), donors), dtype=int)
    for label in np.unique(own):
        shape = (np.sum(own == label), donors)
        chosen[own == label] = random.choice(np.flatnonzero(own != label), shape)
    after = reading.decision(reading.class_probabilities(reading.concept_probabilities()[chosen]))
    return float(np.mean(after == own[:, None]))


def soft_leakage(reading: Reading) -> float:
    """The class AUROC that is lost when each concept is hardened to its likeliest value.

    That much of the diagnosis travels in the fine gradations of the probabilities, or in the
    recipe's side channel, and a list of findings does not show it. It is NaN if all images are of
    one class.
    """
    soft, hard = (each.class_metrics() for each in (reading, reading.strict()))
    return soft["class_auroc"] - hard["class_auroc"]


def localization(model: Model, data: Dataset, threshold: float = 0.5) -> pd.DataFrame:
    """ProCoSA's Table 9 for each kind of map, and for a floor that always points at the centre.

    `pointing` is how often a map peaks inside the concept's region. `iou` compares the region
    with where the map passes `threshold` of its peak. The `_present` columns count only concepts
    that are truly present. A map that is flat points nowhere, and misses.
    """
    check_share("The threshold", threshold)
    if data.regions is None or data.schema != model.schema:
        raise InputError(
            "This needs a dataset with the model's concepts and their regions, such as the test "
            "split of the phantom, BrEaST or CUB. Hiding concepts removes the regions."
        )
    reading = model.read(data)
    schema = data.schema
    rows = []
    bits = schema.to_bits(data.concepts)
    kinds = kinds_of(reading.method)
    each_image = (
        maps
        for view in model.views(data)
        for maps in zip(*(concept_maps(reading.method, view, k) for k in kinds), strict=True)
    )
    for heatmaps, region_of, truth in zip(each_image, data.regions, bits, strict=True):
        regions = region_of()
        shown = [span.start + np.nan_to_num(truth[span]).argmax() for span in schema.spans]
        size = regions.shape[1:]
        maps = {
            k: model.backbone.preprocessing.lay_over(each[shown], *size)
            for k, each in zip(kinds, heatmaps, strict=True)
        }
        maps["centre"] = np.broadcast_to(_centre_map(*size), regions.shape)
        for kind, laid in maps.items():
            rows += [
                {"map": kind, "present": present, **_agreement(heat, region, threshold)}
                for heat, region, present in zip(laid, regions, truth[shown] == 1, strict=True)
                if region.any()
            ]
    if not rows:
        raise InputError("Every region here is empty, so there is nothing for a map to point at.")
    table = pd.DataFrame(rows)
    plain, present = (
        part.groupby("map", sort=False)[["pointing", "iou"]].mean()
        for part in (table, table[table["present"]])
    )
    return plain.join(present.add_suffix("_present"))


def pointing(model: Model, data: Dataset) -> pd.Series:
    """How often the point of `Model.locate` lies in the lesion, and how often the centre does.

    It is judged on the images whose ROI is a box or a mask. The model does not see those ROIs.
    """
    outlined = data.subset(
        [row for row, roi in enumerate(data.rois or []) if roi and not roi.is_click]
    )
    if not outlined.rois:
        raise InputError("This needs images whose ROI is a box or a mask. A click has no inside.")
    hits = []
    found = model.locate(outlined)
    for row, roi in enumerate(outlined.rois):
        height, width = outlined.image(row).shape[:2]
        inside = as_roi(roi).pixels(height, width)
        x, y = found[["x", "y"]].iloc[row]
        hits.append([inside[int(y), int(x)], inside[height // 2, width // 2]])
    return pd.Series(np.mean(hits, axis=0), ["pointing", "floor_pointing"])


def _judged(probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each prediction's confidence, and whether it is right."""
    probabilities = np.asarray(probabilities)
    labels = np.asarray(labels)
    if (
        probabilities.ndim != 2
        or labels.shape != probabilities.shape[:1]
        or not set(labels.tolist()) <= set(range(probabilities.shape[1]))
    ):
        raise InputError(
            "Give class probabilities (N, L) and the position of each true class (N,), such as "
            "model.class_probabilities(data) and data.labels."
        )
    return probabilities.max(axis=1), probabilities.argmax(axis=1) == labels


def _agreement(heat: np.ndarray, region: np.ndarray, threshold: float) -> dict[str, float]:
    # An enlarged grid is level along its border, so a peak there is shared by many pixels.
    peak = heat >= heat.max() - 1e-6
    if peak.all():
        return {"pointing": 0.0, "iou": 0.0}
    hot = heat >= threshold * heat.max()
    return {"pointing": region[peak].mean(), "iou": (hot & region).sum() / (hot | region).sum()}


def _centre_map(height: int, width: int) -> np.ndarray:
    """A cone that falls from 1 at the centre to 0 at the edges."""
    down = np.linspace(-1, 1, height)[:, None]
    across = np.linspace(-1, 1, width)
    return (1 - np.hypot(down, across)).clip(min=0)
