"""How often does the interval of a gain in AUROC hold the truth, and how often does it find one?

Two ridge classifiers are cross-validated on Gaussian features, so their true AUROCs have a closed
form. Run: python tests/benchmarks/paired.py OUT.csv [TRIALS]
"""

import sys

import numpy as np
from draws import store
from scipy.special import expit
from scipy.stats import norm

from cbmlib import Dataset, Schema
from cbmlib.metrics.predictions import Predictions
from cbmlib.workbench.study.comparison import differences

LACKING, UNRELATED, HALF = "lacks one feature", "has other features", "shares half the features"
STUDIES = [  # cases, features, the model's AUROC and the rival
    *(
        (250, p, auroc, rival)
        for p in (6, 49)
        for auroc in (0.85, 0.5)
        for rival in (LACKING, UNRELATED, HALF)
    ),
    (60, 49, 0.85, LACKING),
    (60, 49, 0.5, UNRELATED),
]


def ridge(inputs, labels):
    mean = inputs.mean(axis=0)
    centred, targets = inputs - mean, 2.0 * labels - 1
    weights = np.linalg.solve(centred.T @ centred + np.eye(len(mean)), centred.T @ targets)
    return weights, targets.mean() - mean @ weights


def trial(cases, features, auroc, rival, random):
    """The true gain, and its estimate with the interval."""
    # The distance between the classes at which so many cases teach about this AUROC.
    learned = 2 * norm.ppf(auroc) ** 2
    distance = np.sqrt(learned / 2 + np.sqrt(learned**2 / 4 + 4.2 * learned * features / cases))
    means = np.zeros(2 * features)
    means[[0, features]] = distance
    own = np.arange(features)
    theirs = {
        LACKING: np.delete(own, 1),
        UNRELATED: own + features,
        HALF: np.where(own < features // 2, own, own + features),
    }[rival]
    if rival == LACKING:  # which costs five points
        kept = 0.81 if features < 10 else 0.84
        means[:2] = distance * kept, distance * np.sqrt(1 - kept**2)
    labels, folds = 1 * (np.arange(cases) < 0.4 * cases), np.arange(cases) % 5
    inputs = random.normal(size=(cases, len(means))) + labels[:, None] * means
    data = Dataset(
        list(map(str, range(cases))), labels, np.zeros((cases, 0)), Schema([]), ("a", "b")
    )
    sides, truths = {}, []
    for name, columns in {"model": own, "rival": theirs}.items():
        seen, scores = inputs[:, columns], np.zeros(cases)
        for held in (folds == each for each in range(5)):
            weights, bias = ridge(seen[~held], labels[~held])
            scores[held] = seen[held] @ weights + bias
        risks = expit(3 * scores)
        sides[name] = Predictions(data, np.c_[1 - risks, risks], 1 * (risks > 0.5), folds=folds)
        weights = ridge(seen, labels)[0]
        truths.append(norm.cdf(weights @ means[columns] / np.linalg.norm(weights) / 2**0.5))
    row = differences(sides, [("model", "rival")]).set_index("metric").loc["class_auroc"]
    return truths[0] - truths[1], row["low"], row["high"]


def study(cases, features, auroc, rival, trials):
    random = np.random.default_rng(2027)
    gain, low, high = np.transpose(
        [trial(cases, features, auroc, rival, random) for _ in range(trials)]
    )
    return {
        "cases": cases,
        "features": features,
        "auroc": auroc,
        "rival": rival,
        "trials": trials,
        "true_gain": gain.mean(),
        "coverage": np.mean((low <= gain) & (gain <= high)),
        "coverage_of_mean": np.mean((low <= gain.mean()) & (gain.mean() <= high)),
        "power": np.mean(low > 0),
    }


if __name__ == "__main__":
    out, trials = [*sys.argv[1:], 500][:2]
    store((study(*each, int(trials)) for each in STUDIES), out)
