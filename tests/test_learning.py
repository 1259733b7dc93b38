"""The methods learn, with a pretrained backbone and a tenth of the concept labels."""

import pandas as pd
import pytest
from benchmarks.defaults import SEEDS, as_a_users_table, measure
from tiny import CONCEPT_METHODS

import cbmlib
from cbmlib import trust
from cbmlib.datasets import phantom

MISLEADING = [1, 7, 17]  # splits whose 25 validation scans favour an untrained model


@pytest.fixture(scope="module")
def synthetic():
    """The book's training set, and 500 further images: its 120 test images are too few to tell."""
    train, val, _ = phantom.load(600).split_and_hide(0.1, seed=1)
    return train, val, phantom.load(1100).subset(slice(600, None))


@pytest.fixture(scope="module")
def breast(real_data):
    real_data("breast")
    return as_a_users_table()


@pytest.mark.parametrize("method", CONCEPT_METHODS)
def test_on_the_phantom_concepts_beat_the_floor_and_corrections_help(synthetic, method):
    train, val, test = synthetic
    settings = {"frozen": True, "image_size": 128, "seed": 1, "progress": False}
    settings["backbone"] = "resnet18"  # the recipe's own is slow, and test_readme.py tries it
    reading = cbmlib.fit(train, val, method=method, **settings).read(test)
    scores, accuracy = reading.scores(), trust.stress_test(reading)["class_accuracy"]
    assert scores["concept_accuracy"] > scores["floor_concept_accuracy"] + 0.08
    assert scores["concept_auroc"] > 0.75
    assert scores["class_accuracy"] > scores["floor_class_accuracy"] + 0.15
    assert accuracy["true"] > accuracy["predicted"] > accuracy["flipped"]


@pytest.mark.real_data
@pytest.mark.parametrize("method", CONCEPT_METHODS)
def test_on_breast_ultrasound_the_defaults_learn_and_interventions_have_the_right_sign(
    breast, method
):
    runs = pd.DataFrame(measure(breast, method, seed) for seed in MISLEADING)
    assert runs["effect"].min() > 0.1
    assert runs["class_auroc"].mean() > 0.62


@pytest.mark.real_data
def test_early_stopping_would_keep_an_untrained_model_on_those_splits(breast):
    runs = [measure(breast, "cbm", seed, patience=10) for seed in MISLEADING]
    assert max(run["kept_epoch"] for run in runs) <= 3


@pytest.mark.real_data
def test_the_frozen_black_box_is_level_with_a_logistic_regression(breast):
    runs = pd.DataFrame(measure(breast, "blackbox", seed) for seed in SEEDS)
    assert runs["regression_auroc"].mean() > 0.7
    assert runs["class_auroc"].mean() > runs["regression_auroc"].mean() - 0.02


@pytest.mark.real_data
def test_the_cbm_without_an_anchor_reaches_the_floor(real_data):
    real_data("breast")
    gains = []
    for seed in range(5):
        train, _, test = cbmlib.load_dataset("breast").split(seed)
        model = cbmlib.fit(train, method="cbm", anchor=0, frozen=True, progress=False)
        scores = model.evaluate(test)
        gains.append(scores["concept_accuracy"] - scores["floor_concept_accuracy"])
    assert sum(gains) > 0
