"""The metrics of many resamples at once. Calling scikit-learn for each would take minutes.

A resample is a row of `weights` (R, N): how often each image was drawn.
"""

import numpy as np
import pandas as pd

from cbmlib.data.schema import MISSING, Schema
from cbmlib.metrics import WITHIN_CLASS
from cbmlib.metrics.clinical import Positive, proportions, risk_of


@np.errstate(invalid="ignore")
def resampled_class_scores(
    labels: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray,
    predicted: np.ndarray | None = None,
    positive: Positive | None = None,
) -> pd.DataFrame:
    """A row for each resample, and a column for each metric of `metrics.class_scores`."""
    predicted = probabilities.argmax(axis=1) if predicted is None else predicted
    table = _scores(labels, probabilities, predicted, weights, np.zeros_like(labels)).add_prefix(
        "class_"
    )
    if positive is not None:
        truth = np.isin(labels, positive)
        risk = risk_of(probabilities, positive)
        both = np.column_stack([-risk, risk])
        table["positive_auroc"] = resampled_auroc(1 * truth, both, np.zeros_like(labels), weights)
        for name, (rows, right) in proportions(truth, np.isin(predicted, positive)).items():
            table[name] = (weights @ (rows & right)) / (weights @ rows)
        table["brier"] = weights @ (risk - truth) ** 2 / weights.sum(axis=1)
    return table


def resampled_concept_scores(
    schema: Schema,
    truth: np.ndarray,
    probabilities: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray | None = None,
    lean: np.ndarray | float = 0.0,
) -> pd.DataFrame:
    """Likewise for the concepts, averaged over them as in `metrics.concept_scores`."""
    tables = []
    folds = np.zeros_like(classes) if folds is None else folds
    classes = classes * (folds.max() + 1) + folds
    distributions = schema.distributions(probabilities.astype(float))
    called = schema.decide(probabilities.astype(float), lean)
    for k, bits in enumerate(schema.widths):
        known = truth[:, k] != MISSING
        codes = truth[known, k]
        distribution = distributions[k][known]
        drawn = weights[:, known]
        table = _scores(codes, distribution, called[known, k], drawn, folds[known])
        table[WITHIN_CLASS] = resampled_auroc(codes, distribution, classes[known], drawn)
        labels = drawn.sum(axis=1)
        wrong = labels * (1 - table.pop("accuracy"))
        table = table.assign(labels=labels, wrong=wrong)
        tables.append(table.assign(bits=labels * bits, wrong_bits=wrong * min(bits, 2)))
    by_resample = pd.concat(tables).groupby(level=0)
    totals = by_resample.sum()
    scores = by_resample[["balanced_accuracy", "macro_f1", "auroc", WITHIN_CLASS]].mean()
    scores["accuracy"] = 1 - totals["wrong_bits"] / totals["bits"]
    scores["value_accuracy"] = 1 - totals["wrong"] / totals["labels"]
    return scores.add_prefix("concept_")


@np.errstate(invalid="ignore")  # a value that a resample lacks scores 0 / 0, and is left out
def _scores(
    truth: np.ndarray,
    distribution: np.ndarray,
    predicted_codes: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
) -> pd.DataFrame:
    one_hot = np.eye(distribution.shape[1])
    is_true = one_hot[truth]
    is_predicted = one_hot[predicted_codes]  # (N, V)
    actual = weights @ is_true
    predicted = weights @ is_predicted
    right = weights @ (is_true * is_predicted)
    others = actual.sum(axis=1, keepdims=True) - actual
    return pd.DataFrame(
        {
            "accuracy": right.sum(axis=1) / actual.sum(axis=1),
            "balanced_accuracy": pd.DataFrame(right / actual).where(others > 0).mean(axis=1),
            "macro_f1": pd.DataFrame(2 * right / (actual + predicted)).mean(axis=1),
            "auroc": resampled_auroc(truth, distribution, folds, weights),
        }
    )


@np.errstate(invalid="ignore")
def resampled_auroc(
    truth: np.ndarray, distribution: np.ndarray, classes: np.ndarray, weights: np.ndarray
) -> pd.Series:
    """What `metrics.auroc_within` gives for each resample."""
    wins, pairs = np.zeros((2, len(weights), distribution.shape[1]))
    for rows in (classes == label for label in np.unique(classes)):
        values = np.unique(truth[rows])
        drawn = weights[:, rows]
        for value in values if len(values) > 1 else []:
            positive = truth[rows] == value
            wins[:, value] += _wins(positive, distribution[rows, value], drawn)
            pairs[:, value] += (drawn @ positive) * (drawn @ ~positive)
    return pd.DataFrame(wins / pairs).mean(axis=1)


def _wins(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The pairs in which a positive image scores above a negative one. A tie counts as half."""
    negatives = np.flatnonzero(~positive)
    negatives = negatives[scores[negatives].argsort()]
    below = np.pad(weights[:, negatives].cumsum(axis=1), [(0, 0), (1, 0)])
    first = scores[negatives].searchsorted(scores[positive], "left")
    last = scores[negatives].searchsorted(scores[positive], "right")
    return (weights[:, positive] * (below[:, first] + below[:, last]) / 2).sum(axis=1)
