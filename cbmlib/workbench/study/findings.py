"""Finding by finding: how often it was found, and whether the model sees it or only infers it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cbmlib.data.schema import MISSING, NOT_LEARNED, Concept
from cbmlib.metrics import auroc_within
from cbmlib.metrics.agreement import between_readers, median_grade, with_readers
from cbmlib.metrics.bootstrap import resampled_auroc
from cbmlib.metrics.intervals import around, around_difference, draw_patients, margin, support_of
from cbmlib.metrics.predictions import Predictions

SEEN = "seen in the image"
WITH_THE_DIAGNOSIS = "seen, together with the diagnosis"
INFERRED = "only inferred from the diagnosis"
NOT_SEEN = "not seen"
UNKNOWN = "too few labels to tell"
MATERIAL = 0.1  # a gain in AUROC that the interval must exclude, before a finding is called unseen


def findings(
    predictions: Predictions,
    rivals: Mapping[str, Predictions],
    taught: np.ndarray | None,
    repeats: int = 1,
    untaught: Sequence[str] = (),
) -> pd.DataFrame:
    """A row for each yes/no or ordered concept, and for each value of the others.

    `present` images truly show it, and in `found` of them the model says so. Of the `absent` ones,
    it says so in `false_alarms`. Those counts are means over the repeats. `gain` is the AUROC less
    that `from_class`. `taught` (2, L, T) counts the training labels, as `count_findings` does.

    An ordered concept is present `from_grade` up, which divides its labels most evenly. It has a
    `kappa` and a `mean_error`, and with several readers so has every row.
    """
    if predictions.concepts is None:
        return pd.DataFrame()
    data = predictions.data
    schema = predictions.data.schema
    rows = []
    sides = {"auroc": predictions, "from_class": rivals["predicted class"]}
    sides |= {name: rivals[name] for name in rivals.keys() & {"regression"}}
    scores = {name: side.concepts for name, side in sides.items() if side.concepts is not None}
    decided = {name: sides[name].findings for name in scores}
    weights = draw_patients(data.patient_ids.max() + 1)
    readings = data.all_readings
    for k, (concept, span) in enumerate(zip(schema, schema.spans, strict=True)):
        known = data.concepts[:, k] != MISSING
        for title, codes in _rows_of(concept, data.concepts[known, k]).items():
            bits = span.start + codes - concept.binary
            truth = np.isin(data.concepts[known, k], codes)
            called = np.isin(decided["auroc"][known, k], codes)
            counts = {"present": truth, "found": truth & called}
            counts |= {"absent": ~truth, "false_alarms": ~truth & called}
            row: dict[str, object] = {"finding": title}
            row |= {name: cases.sum() / repeats for name, cases in counts.items()}
            if taught is not None:
                row["training_labels"] = taught[:, :, bits[0]].sum()
                row["training_present"] = taught[1][:, bits].sum()
            own = {name: each[known][:, bits].sum(axis=1) for name, each in scores.items()}
            if concept.ordered:
                row["from_grade"] = concept.values[codes[0]]
                own = {
                    name: each[known, span] @ np.arange(len(concept.values))
                    for name, each in scores.items()
                }
            if concept.ordered or data.readings is not None:
                named = {name: each[:, k] for name, each in decided.items()} | {
                    "": readings[:, :, k]
                }
                if not concept.ordered:
                    named = {n: np.where(c == MISSING, c, c == codes[0]) for n, c in named.items()}
                row |= _agreement(named.pop(""), named, predictions, weights)
            judged = _judged(truth, own, predictions, known, weights)
            row |= judged | {
                "verdict": NOT_LEARNED if concept.name in untaught else verdict(judged)
            }
            rows.append(row)
    return pd.DataFrame(rows)


def _rows_of(concept: Concept, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's title, with the codes at which it is present."""
    if not concept.ordered:
        return {title: np.array([code]) for code, title in concept.findings().items()}
    grades = np.arange(1, len(concept.values))
    imbalance = np.abs((labels[:, None] >= grades).sum(axis=0) - len(labels) / 2)
    return {concept.name: grades[imbalance.argmin() :]}


def _agreement(
    readings: np.ndarray,
    called: dict[str, np.ndarray],
    predictions: Predictions,
    weights: np.ndarray,
) -> dict[str, float]:
    """How the model, its rivals, a guess and other readers agree with readings (N, R)."""
    once = np.ones((1, len(readings)))
    row = {"readers_kappa": between_readers(readings, once)["kappa"][0]}
    for name, codes in (called | {"floor": median_grade(readings)}).items():
        scores = with_readers(codes, readings, once).iloc[0]
        row |= dict(scores if name == "auroc" else scores.add_prefix(f"{name}_"))
    patients = predictions.data.patient_ids
    labelled = patients[(readings != MISSING).any(axis=1)]
    drawn = with_readers(called["auroc"], readings, weights[:, patients])["kappa"]
    reach = margin(drawn, support_of(np.zeros_like(labelled), labelled), predictions.inflation)
    row["kappa_low"], row["kappa_high"] = np.clip(row["kappa"] + np.array([-reach, reach]), -1, 1)
    return row


def _judged(
    truth: np.ndarray,
    scores: dict[str, np.ndarray],
    predictions: Predictions,
    known: np.ndarray,
    weights: np.ndarray,
) -> dict[str, float]:
    """The AUROC of each side's scores, and the intervals of the model's and of its gain."""
    ends = [
        "auroc_within_class",
        "within_class_low",
        "within_class_high",
        "from_class_within_class",
        "low",
        "high",
        "gain",
        "gain_low",
        "gain_high",
    ]
    row = dict.fromkeys([*scores, *ends], np.nan)
    if len(set(truth)) < 2:
        return row
    labels = predictions.data.labels[known]
    patients = predictions.data.patient_ids[known]
    folds = np.zeros_like(labels) if predictions.folds is None else predictions.folds[known]
    codes = 1 * truth
    both = {name: np.column_stack([-p, p]) for name, p in scores.items()}
    row |= {name: auroc_within(codes, each, folds) for name, each in both.items()}
    classes = labels * (folds.max() + 1) + folds
    drawn = {}
    for name in ("auroc", "from_class"):
        row[f"{name}_within_class"] = auroc_within(codes, both[name], classes)
        drawn[name] = resampled_auroc(codes, both[name], folds, weights[:, patients])
    evidence = support_of(truth, patients), predictions.inflation
    row["low"], row["high"] = around(row["auroc"], drawn["auroc"], *evidence)
    within = resampled_auroc(codes, both["auroc"], classes, weights[:, patients])
    # Only the rarer value in each class makes pairs.
    is_rare = (pd.Series(truth).groupby(labels).transform("mean") < 0.5).to_numpy() == truth
    row["within_class_low"], row["within_class_high"] = around(
        row["auroc_within_class"], within, support_of(is_rare, patients), predictions.inflation
    )
    row["gain"] = row["auroc"] - row["from_class"]
    gains = drawn["auroc"] - drawn["from_class"]
    row["gain_low"], row["gain_high"] = around_difference(row["gain"], gains, *evidence)
    return row


def verdict(row: Mapping[str, float]) -> str:
    """A finding is seen if it clearly beats both a guess and its look-up from the predicted class.

    It must lead within the true classes too, or it may only be a better diagnosis. Where the
    diagnosis follows from the finding, as from a nodule's size, the look-up is as good. Then the
    finding shows itself by telling apart cases of one class, which no true diagnosis could.
    """
    if not row["low"] > 0.5:
        return NOT_SEEN if row["high"] < 0.5 + MATERIAL else UNKNOWN
    if row["gain_low"] > 0 and row["auroc_within_class"] > row["from_class_within_class"]:
        return SEEN
    if row["within_class_low"] > 0.5 + MATERIAL:
        return WITH_THE_DIAGNOSIS
    # A gain is called small only if one twice as large was possible.
    has_no_gain = row["gain_high"] < min(MATERIAL, (1 - row["from_class"]) / 2)
    return INFERRED if has_no_gain or row["within_class_high"] < 0.5 + MATERIAL else UNKNOWN
