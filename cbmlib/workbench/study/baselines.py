"""The simple rivals that a model must beat, each trained on the model's own rows."""

import warnings
from collections import defaultdict
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cbmlib.data.dataset import Dataset
from cbmlib.data.folds import INNER_FOLDS, deal_folds
from cbmlib.errors import InputError
from cbmlib.metrics.predictions import by_unit
from cbmlib.model import Model

# Each is scikit-learn's C times the number of inputs: the variance of the prior on a logit.
PRIOR_VARIANCES = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000)
_UNTUNED = 30
_MOST_TO_TUNE_ON = 2_000  # images
_MOST_FEATURES = 2_000
_MOST_COMPONENTS = 1_000
_LOGIT_SCALE = 4  # near one half, a logit changes so many times as fast as its probability
_TINY = 1e-6


Folds = list[tuple[np.ndarray, np.ndarray]]  # the training rows and the held-out rows of each


def standardised(inputs: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    """Both at about unit length. Very many features are rotated onto their main directions."""
    sample = inputs[_sample(len(inputs))]
    rotation = PCA(min(len(sample), _MOST_COMPONENTS), svd_solver="full")
    steps = make_pipeline(StandardScaler(), rotation if inputs.shape[1] > _MOST_FEATURES else None)
    with np.errstate(invalid="ignore"):  # features that never vary explain 0 / 0 of the variance
        steps.fit(sample)
    return [steps.transform(each) / inputs.shape[1] ** 0.5 for each in (inputs, new)]


def inner_folds(labels: np.ndarray, patients: np.ndarray) -> Folds:
    """Folds of a sample of the rows, on which to choose a penalty. Too few patients give none."""
    rows = _sample(len(labels))
    with suppress(InputError):
        parts = deal_folds(labels[rows], patients[rows], INNER_FOLDS)
        return [(rows[kept], rows[held]) for kept, held in parts]
    return []


def _sample(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:_MOST_TO_TUNE_ON])


def regress(
    inputs: np.ndarray,
    labels: np.ndarray,
    new: np.ndarray,
    classes: int,
    variance: float = _UNTUNED,
) -> np.ndarray:
    """Fit a logistic regression, and give the class probabilities (N, L) of new inputs."""
    probabilities = np.zeros((len(new), classes))
    present = np.unique(labels)
    probabilities[:, present] = 1
    if len(present) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression = LogisticRegression(C=variance, max_iter=300).fit(inputs, labels)
        probabilities[:, present] = regression.predict_proba(new)
    return probabilities


def tuned_regression(inputs: np.ndarray, train: Dataset, new: np.ndarray) -> np.ndarray:
    """`regress` on the classes of `train`, with the penalty that does best in inner folds.

    scikit-learn's own search fails where a fold lacks a rare class.
    """
    labels = train.labels
    classes = len(train.classes)
    folds = inner_folds(labels, train.patient_ids)
    losses: dict[float, float] = defaultdict(float)
    best: float = _UNTUNED
    for variance in PRIOR_VARIANCES if folds else []:
        for kept, held in folds:
            predicted = regress(inputs[kept], labels[kept], inputs[held], classes, variance)
            losses[variance] -= np.log(predicted[np.arange(len(held)), labels[held]] + _TINY).sum()
        best = min(losses, key=losses.__getitem__)
        if variance >= 10 * best:  # a weaker penalty will not be better, and is slower to fit
            break
    return regress(inputs, labels, new, classes, best)


def ridge(inputs: np.ndarray, targets: np.ndarray, new: np.ndarray, folds: Folds) -> np.ndarray:
    """Fit a ridge regression to one-hot targets (N, V), with the penalty that does best in folds.

    It ranks as a logistic regression does. One fit tries every penalty, each on its own copy of the
    targets, which is quick enough for hundreds of findings.
    """
    penalties = _LOGIT_SCALE / np.array(PRIOR_VARIANCES)
    copies = np.tile(targets, len(penalties))
    errors = np.zeros(copies.shape[1])
    for kept, held in folds:
        regression = Ridge(penalties.repeat(targets.shape[1]), solver="svd")
        predicted = regression.fit(inputs[kept], copies[kept]).predict(inputs[held])
        errors += np.square(predicted - copies[held]).sum(axis=0)
    best = errors.reshape(len(penalties), -1).sum(axis=1).argmin()
    return Ridge(penalties[best]).fit(inputs, targets).predict(new)


def regressions(model: Model, train: Dataset, test: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """What tuned regressions on the model's features say of the classes and of the bits (N, T)."""
    known, new = standardised(model.features(train), model.features(test))

    @cache  # most findings are labelled on the same images
    def folds_of(*rows: int) -> Folds:
        return inner_folds(train.labels[list(rows)], train.patient_ids[list(rows)])

    bits = [np.zeros((len(test), 0))]
    for concept, labels in zip(
        train.schema, train.schema.distributions(train.targets), strict=True
    ):
        grades = np.arange(len(concept.choices))
        rows = np.flatnonzero(~np.isnan(labels[:, 0]))
        targets = labels[rows] @ grades[:, None] if concept.ordered else labels[rows]
        scores = np.zeros((len(test), targets.shape[1]))
        if len(rows) and model.has_concepts:
            scores = ridge(known[rows], targets.astype(float), new, folds_of(*rows))
        if concept.ordered:  # the two grades around the predicted one, which is then their mean
            predicted = (1 - np.abs(scores.reshape(-1, 1).clip(0, grades[-1]) - grades)).clip(min=0)
        else:
            predicted = softmax(_LOGIT_SCALE / 2 * scores, axis=1)
        bits.append(predicted[:, 1:] if concept.binary else predicted)
    return by_unit(tuned_regression(known, train, new), test.units), np.hstack(bits)


def looked_up(probabilities: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The findings (N, T) that go with the predicted classes (N, L), given `count_findings`.

    One imagined label at the overall prevalence stands in where a class has few.
    """
    absent, present = counts
    usual = (present.sum(axis=0) + 0.5) / (counts.sum(axis=(0, 1)) + 1)
    return probabilities @ ((present + usual) / (present + absent + 1))


def with_covariates(
    train: Dataset,
    test: Dataset,
    covariates: tuple[pd.DataFrame, pd.DataFrame],
    probabilities: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Class probabilities (N, 2, L) from the covariates alone, and joined with the model's own.

    Each pair is of `train` and of `test`. The former's probabilities must be held-out ones.
    """
    imputer: Any = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    known, new = (pd.get_dummies(part, dtype=float).to_numpy() for part in covariates)
    known = imputer.fit_transform(known)
    new = imputer.transform(new)
    parts = zip((known, new), probabilities, strict=True)
    joined = tuple(np.hstack([inputs, _logits(risks)]) for inputs, risks in parts)
    predicted = [
        tuned_regression(inputs, train, others)
        for inputs, others in (standardised(known, new), standardised(*joined))
    ]
    return by_unit(np.stack(predicted, axis=1), test.units)


def _logits(probabilities: np.ndarray) -> np.ndarray:
    logarithms = np.log(probabilities + _TINY)
    return logarithms - logarithms.mean(axis=1, keepdims=True)
