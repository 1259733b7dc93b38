"""Intervals cover the truth, and thresholds reach their sensitivity: a quick seeded simulation.

A nearest-mean classifier stands in for the model, since its true scores have a closed form.
`tests/benchmarks/simulation.py` does the same with the whole pipeline.
"""

import numpy as np
import paired
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

from cbmlib import Dataset, Schema
from cbmlib.metrics.clinical import Decision
from cbmlib.metrics.intervals import around, between_models, draw_patients
from cbmlib.metrics.predictions import Predictions

FEATURES, TRIALS = 20, 200


def cases(random, count, prevalence, signal, views=1):
    patients = np.arange(count) // views
    labels = (np.arange(count // views) < round(prevalence * count / views))[patients].astype(int)
    noise = random.normal(size=(count, FEATURES))
    features = (noise + random.normal(size=(count, FEATURES))[patients]) / 2**0.5
    features[:, 0] += signal * labels
    return features, labels, patients


def direction(features, labels):
    difference = features[labels == 1].mean(axis=0) - features[labels == 0].mean(axis=0)
    return difference / np.linalg.norm(difference)


def auroc_interval(labels, patients, scores, folds):
    names, risks = list(map(str, patients)), expit(scores)
    nothing = np.zeros((len(labels), 0))
    data = Dataset(names, labels, nothing, Schema([]), ("calm", "ill"), patients=names)
    said = Predictions(data, np.column_stack([1 - risks, risks]), 1 * (risks > 0.5), folds=folds)
    weights = np.vstack([np.ones(patients[-1] + 1), draw_patients(patients[-1] + 1, 200)])
    aurocs = said.resampled(weights[:, patients])["class_auroc"]
    return around(aurocs[0], aurocs[1:], said.support("class_auroc"), said.inflation)


def coverage(count, prevalence, signal, views=1, folds=5, told=True):
    """The share of the printed intervals that hold the final model's true AUROC."""
    random, covered = np.random.default_rng(0), []
    for _ in range(TRIALS):
        features, labels, patients = cases(random, count, prevalence, signal, views)
        if folds:
            weight, fold, scores = direction(features, labels), patients % folds, np.zeros(count)
            for held in (fold == each for each in range(folds)):
                scores[held] = features[held] @ direction(features[~held], labels[~held])
        else:
            weight, fold = np.eye(FEATURES)[0], None
            scores = features @ weight
        low, high = auroc_interval(labels, patients, scores, fold if told else None)
        truth = norm.cdf(signal * weight[0] / 2**0.5)
        covered.append(np.nan if np.isnan(low) else low <= truth <= high)
    return pd.Series(covered, dtype=float).mean()


@pytest.mark.parametrize(
    "study",
    [
        (200, 0.5, 0),
        (120, 0.4, 1, 3),
        (30, 0.4, 1.5),
        (30, 0.17, 3, 1, None),
        (60, 0.1, 1.5, 1, None),
    ],
    ids=["pure noise", "repeated patients", "30 cases", "nearly perfect", "a rare class"],
)
def test_an_auroc_interval_covers_the_truth(study):
    assert coverage(*study) >= 0.92


def test_an_interval_that_ignores_the_folds_does_not():
    assert coverage(200, 0.5, 0, told=False) < 0.9


def test_two_positive_cases_get_no_interval():
    assert np.isnan(coverage(30, 0.07, 1.5, folds=None))


@pytest.mark.parametrize(
    ("positives", "wanted"), [(9, 0.9), (10, 0.9), (13, 0.9), (30, 0.9), (25, 0.95), (7, 0.8)]
)
def test_the_mean_true_sensitivity_reaches_the_one_asked_for(positives, wanted):
    random, labels, found = np.random.default_rng(0), np.arange(200) < positives, []
    for _ in range(1000):
        risks = norm.cdf(random.normal(size=200) + labels - 1)  # uniform among the positive cases
        decision = Decision(1, None, wanted).tuned(1 * labels, np.column_stack([1 - risks, risks]))
        found.append(1 - decision.threshold)
    assert wanted - 0.006 < np.mean(found) < wanted + 1.2 / positives and not decision.shortfall()


def test_with_too_few_cases_the_user_is_told():
    labels, risks = 1 * (np.arange(40) < 8), np.linspace(0.9, 0.1, 40)
    probabilities = np.column_stack([1 - risks, risks])
    told = Decision(1, None, 0.9).tuned(labels, probabilities).shortfall()
    assert "chosen on 8" in told and "find 89%" in told
    many = Decision(1, None, 0.8).tuned(labels, probabilities, patients=np.arange(40) // 4)
    assert "chosen on 2" in many.shortfall()


@pytest.mark.slow
def test_a_comparison_finds_a_gain_of_five_points_and_none_in_noise():
    gain = paired.study(250, 49, 0.85, paired.LACKING, trials=60)
    noise = paired.study(250, 49, 0.5, paired.UNRELATED, trials=60)
    assert gain["power"] > 0.6 and min(gain["coverage"], noise["coverage"]) > 0.9


def test_only_a_large_spread_of_the_folds_widens_a_stable_models_interval():
    drawn = pd.DataFrame({"gain": np.random.default_rng(0).normal(0, 0.02, 5000)})
    folds = pd.DataFrame({"gain": np.array([-2, -1, 0, 1, 2]) * 0.02 * 2**0.5})  # luck alone

    def added(times, stable):
        return between_models(folds * times**0.5, drawn, 5, 1000, stable).item()

    assert [added(2, False), added(2, True), added(5, True)] == pytest.approx([5, 0, 20], abs=0.4)


@pytest.mark.parametrize("alike", [0, 0.5, 0.9, 1])
def test_several_scans_of_a_patient_neither_miss_the_sensitivity_nor_far_exceed_it(alike):
    random, found = np.random.default_rng(0), []
    for _ in range(1000):
        patients = np.arange(12).repeat(random.integers(1, 9, 12))
        noise = (1 - alike) ** 0.5 * random.normal(size=len(patients))
        risks = np.r_[norm.cdf(alike**0.5 * random.normal(size=12)[patients] + noise), 0]
        labels, probabilities = 1 * (risks > 0), np.column_stack([1 - risks, risks])
        decision = Decision(1, None, 0.8).tuned(labels, probabilities, np.r_[patients, 12])
        found.append(1 - decision.threshold)
    assert 0.795 < np.mean(found) < 0.9
