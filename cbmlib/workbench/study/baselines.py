"""The simple rivals that a model must beat, each trained on the model's own rows."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.metrics.predictions import by_unit
from cbmlib.model import Model

# Each is scikit-learn's C times the number of inputs: the variance of the prior on a logit.
PRIOR_VARIANCES = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000)
_UNTUNED, _INNER_FOLDS = 30, 3
_MOST_TO_TUNE_ON, _MOST_COMPONENTS = 2_000, 1_000
_LOGIT_SCALE = 4  # near one half, a logit changes so many times as fast as its probability
_TINY = 1e-6


def regress(
    inputs: np.ndarray,
    labels: np.ndarray,
    new: np.ndarray,
    classes: int,
    patients: np.ndarray | None = None,
) -> np.ndarray:
    """Fit a logistic regression, and give the class probabilities (N, L) of new inputs.

    Given the inputs' patients, it chooses its penalty by inner folds that keep each one whole.
    """
    inputs, new = _standardised(inputs, new)
    sample = _sample(inputs)
    variance: float = _UNTUNED
    if patients is not None and len(set(patients[sample])) >= _INNER_FOLDS:
        variance = _best_variance(inputs[sample], labels[sample], patients[sample], classes)
    return _fitted(inputs, labels, new, classes, variance)


def ridge(
    inputs: np.ndarray, targets: np.ndarray, new: np.ndarray, patients: np.ndarray
) -> np.ndarray:
    """Fit a ridge regression to one-hot targets (N, V), with its penalty chosen by inner folds.

    It ranks as a logistic regression does, and is quick enough for hundreds of findings.
    """
    inputs, new = _standardised(inputs, new)
    sample, values = _sample(inputs), targets.shape[1]
    penalties, errors = _LOGIT_SCALE / np.array(PRIOR_VARIANCES), np.zeros(len(PRIOR_VARIANCES))
    x, y = inputs[sample], np.tile(targets[sample], len(penalties))  # once for each penalty
    for held in inner_folds(targets[sample].argmax(axis=1), patients[sample]):
        if not held.all():
            said = (
                Ridge(penalties.repeat(values), solver="svd")
                .fit(x[~held], y[~held])
                .predict(x[held])
            )
            errors += np.square(said - y[held]).sum(axis=0).reshape(-1, values).sum(axis=1)
    return Ridge(penalties[errors.argmin()]).fit(inputs, targets).predict(new)


def _standardised(inputs: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inputs of about unit length. Many are rotated onto their main directions, only for speed."""
    sample = inputs[_sample(inputs)].astype(float)  # 32 bits would lose the small directions
    mean, spread = sample.mean(axis=0), sample.std(axis=0)
    varies = spread > 1e-12 * np.abs(mean)
    scale = np.where(varies, spread, 1) * inputs.shape[1] ** 0.5
    rotation = None
    if inputs.shape[1] > min(len(inputs), _MOST_COMPONENTS) > 1 and varies.any():
        centred = (sample - mean) / scale  # its (n, n) products are quicker than an SVD
        variances, vectors = np.linalg.eigh(centred @ centred.T)
        main = np.flatnonzero(variances > 1e-10 * variances[-1])[-_MOST_COMPONENTS:]
        rotation = centred.T @ (vectors[:, main] / np.sqrt(variances[main]))

    def transform(rows: np.ndarray) -> np.ndarray:
        blocks = np.split(rows, range(_MOST_TO_TUNE_ON, len(rows), _MOST_TO_TUNE_ON))
        scaled = ((block - mean) / scale for block in blocks)
        return np.vstack([each if rotation is None else each @ rotation for each in scaled])

    return transform(inputs), transform(new)


def _sample(inputs: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(len(inputs))[:_MOST_TO_TUNE_ON])


def inner_folds(labels: np.ndarray, patients: np.ndarray) -> list[np.ndarray]:
    """Masks of the rows that each inner fold holds out. Patients are dealt out class by class."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    turns = pd.Index(pd.unique(patients[shuffled[labels[shuffled].argsort(kind="stable")]]))
    folds = turns.get_indexer(pd.Index(patients)) % _INNER_FOLDS
    return [folds == fold for fold in np.unique(folds)]


def _best_variance(
    inputs: np.ndarray, labels: np.ndarray, patients: np.ndarray, classes: int
) -> float:
    folds, losses = inner_folds(labels, patients), dict[float, float]()
    for variance in PRIOR_VARIANCES:
        losses[variance] = 0
        for held in folds:
            said = _fitted(inputs[~held], labels[~held], inputs[held], classes, variance)
            losses[variance] -= np.log(said[np.arange(len(said)), labels[held]] + _TINY).sum()
        best = min(losses, key=losses.__getitem__)
        if variance >= 10 * best:  # a weaker penalty will not be better, and is slower to fit
            break
    return best


def _fitted(
    inputs: np.ndarray, labels: np.ndarray, new: np.ndarray, classes: int, variance: float
) -> np.ndarray:
    probabilities, present = np.zeros((len(new), classes)), np.unique(labels)
    probabilities[:, present] = 1
    if len(present) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression = LogisticRegression(C=variance, max_iter=300).fit(inputs, labels)
        probabilities[:, present] = regression.predict_proba(new)
    return probabilities


def regressions(model: Model, train: Dataset, test: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """What tuned regressions on the model's features say of the classes and of the bits (N, T)."""
    known, new, patients = model.features(train), model.features(test), train.patient_ids
    classes = regress(known, train.labels, new, len(train.classes), patients)
    bits = [np.zeros((len(test), 0))]
    for concept, codes in zip(train.schema, train.concepts.T, strict=True):
        values, rows = len(concept.choices), codes != MISSING
        said = np.full((len(test), values), 1 / values)
        if rows.any() and model.has_concepts:
            scores = ridge(known[rows], np.eye(values)[codes[rows]], new, patients[rows])
            said = softmax(_LOGIT_SCALE / 2 * scores, axis=1)
        bits.append(said[:, 1:] if concept.binary else said)
    return by_unit(classes, test.units), np.hstack(bits)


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
    known, new = imputer.fit_transform(known), imputer.transform(new)
    parts = zip((known, new), probabilities, strict=True)
    joined = tuple(np.hstack([inputs, _logits(risks)]) for inputs, risks in parts)
    said = [
        regress(inputs, train.labels, others, len(train.classes), train.patient_ids)
        for inputs, others in [(known, new), joined]
    ]
    return by_unit(np.stack(said, axis=1), test.units)


def _logits(probabilities: np.ndarray) -> np.ndarray:
    logarithms = np.log(probabilities + _TINY)
    return logarithms - logarithms.mean(axis=1, keepdims=True)
