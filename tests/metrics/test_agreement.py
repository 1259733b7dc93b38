"""Kappa and the mean error, against scikit-learn and by simulation."""

from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score
from toy_readers import GRADED, graded_data

from cbmlib.metrics.agreement import between_readers, with_readers
from cbmlib.metrics.predictions import Predictions


def kappa(pairs):
    one, other = np.transpose([pair for pair in pairs if min(pair) >= 0])
    return cohen_kappa_score(one, other, labels=range(5), weights="quadratic")


@pytest.mark.parametrize("concept", [0, 1])
def test_kappa_is_scikit_learns_over_all_pairs_of_a_resample(concept):
    readings, random = graded_data(40).readings[:, :, concept], np.random.default_rng(0)
    called, times = random.permutation(readings[:, 0]), random.integers(3, size=40)
    rows = np.repeat(np.arange(40), times)
    pairs = [(called[row], code) for row in rows for code in readings[row] if code >= 0]
    ours = with_readers(called, readings, times[None]).iloc[0]
    assert ours["kappa"] == pytest.approx(kappa(pairs))
    assert ours["mean_error"] == pytest.approx(np.mean([abs(a - b) for a, b in pairs]))
    theirs = kappa(pair for row in rows for pair in permutations(readings[row], 2))
    assert between_readers(readings, times[None])["kappa"][0] == pytest.approx(theirs)


def by_brightness(data):
    grades = np.digitize(np.mean(data.images, axis=(1, 2)), [100, 115, 130, 145])
    bits = GRADED.to_bits(np.column_stack([grades, data.labels]))
    return Predictions(data, np.eye(2)[data.labels], data.labels, bits)


def test_the_scores_stand_beside_their_floors_and_the_readers_own():
    data = graded_data(200)
    scores = by_brightness(data).scores()
    grades = data.readings[:, :, 0][data.readings[:, :, 0] >= 0]
    best_guess = min(np.abs(grades - guess).mean() for guess in range(5))
    assert scores["floor_concept_mean_error"] == pytest.approx(best_guess)
    assert scores["floor_concept_kappa"] == pytest.approx(0, abs=1e-9)
    assert scores["concept_kappa"] > scores["class_floor_concept_kappa"] > 0.3
    assert f"Two readers have a kappa of {scores['between_readers_kappa']:.3f}" in repr(scores)


@pytest.mark.thorough
def test_their_intervals_cover_the_truth_on_thirty_images():
    metrics = ["concept_kappa", "concept_mean_error"]
    truth = by_brightness(graded_data(20_000, seed=999)).scores().to_frame()["score"][metrics]
    tables = [
        by_brightness(graded_data(30, seed)).intervals(200).loc[metrics] for seed in range(150)
    ]
    covered = np.mean([(each["low"] <= truth) & (truth <= each["high"]) for each in tables], axis=0)
    assert (covered >= 0.92).all()
