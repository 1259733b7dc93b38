"""The methods learn, with a pretrained backbone and a tenth of the concept labels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from tiny import CONCEPT_METHODS

import cbmlib
from cbmlib import trust
from cbmlib.datasets import phantom

pytestmark = pytest.mark.slow
MISLEADING = [1, 7, 17]  # splits whose 25 validation scans favour an untrained model
SEEDS = range(20)
FROZEN = {"backbone": "resnet18", "frozen": True, "progress": False}
WORRYING = {"Shape": "irregular", "Halo": "yes"}
CALM = {"Shape": "oval", "Halo": "no"}


def as_a_users_table():
    """BrEaST with categorical findings, in one row in four."""
    scans = cbmlib.load_dataset("breast", download=False)
    folder = scans.images[0].parent
    findings = ["Shape", "Echogenicity", "Posterior_features", "Halo", "Skin_thickening"]
    data = cbmlib.read_table(
        next(folder.parent.glob("*.xlsx")),
        folder,
        image="Image_filename",
        label="Classification",
        concepts=findings,
    )
    lesions = data.subset([data.images.index(image) for image in scans.images])
    concepts = np.where(np.arange(len(lesions))[:, None] % 4 == 0, lesions.concepts, -1)
    return replace(lesions, concepts=concepts, labels=scans.labels, classes=scans.classes)


def measure(data, method, seed, **settings):
    """The class AUROC on test scans, and how far an intervention raises p(malignant) there."""
    train, val, test = data.split(seed)
    model = cbmlib.fit(train, val, method=method, seed=seed, **FROZEN, **settings)
    row = {"method": method, "seed": seed, "kept_epoch": model.history["kept"].idxmax() + 1}
    row["class_auroc"] = roc_auc_score(test.labels, model.class_probabilities(test)[:, 1])
    if model.has_concepts:
        worrying, calm = (model.predict(test, each)["p(malignant)"] for each in (WORRYING, CALM))
        return row | {"effect": (worrying - calm).mean()}

    def pooled(part):
        return torch.cat([maps.mean(dim=(2, 3)).cpu() for maps in model.feature_maps(part)]).numpy()

    regression = LogisticRegression(max_iter=5000).fit(pooled(train), train.labels)
    scores = regression.decision_function(pooled(test))
    return row | {"regression_auroc": roc_auc_score(test.labels, scores)}


@pytest.fixture(scope="module")
def synthetic():
    """A training set of the phantom, and 500 further images: its own 120 are too few to tell."""
    train, val, _ = phantom.load(600).split_and_hide(0.1, seed=1)
    return train, val, phantom.load(1100).subset(slice(600, None))


@pytest.fixture(scope="module")
def breast(real_data):
    real_data("breast")
    return as_a_users_table()


# The recipe meets the same conditions in the test of the README's example.
@pytest.mark.parametrize("method", [name for name in CONCEPT_METHODS if name != "recipe"])
def test_on_the_phantom_concepts_beat_the_floor_and_corrections_help(synthetic, method):
    train, val, test = synthetic
    settings = {"frozen": True, "image_size": 128, "seed": 1, "progress": False}
    reading = cbmlib.fit(train, val, method=method, **settings).read(test)
    scores, accuracy = reading.scores(), trust.stress_test(reading)["class_accuracy"]
    assert scores["concept_accuracy"] > scores["floor_concept_accuracy"] + 0.08
    assert scores["concept_auroc"] > 0.75
    assert scores["class_accuracy"] > scores["floor_class_accuracy"] + 0.15
    assert accuracy["true"] > accuracy["predicted"] > accuracy["flipped"]


@pytest.mark.real_data
@pytest.mark.thorough
@pytest.mark.parametrize("method", CONCEPT_METHODS)
def test_on_breast_ultrasound_the_defaults_learn_and_interventions_have_the_right_sign(
    breast, method
):
    runs = pd.DataFrame(measure(breast, method, seed) for seed in MISLEADING)
    assert runs["effect"].min() > 0.1
    assert runs["class_auroc"].mean() > 0.62


@pytest.mark.real_data
@pytest.mark.thorough
def test_early_stopping_would_keep_an_untrained_model_on_those_splits(breast):
    runs = [measure(breast, "cbm", seed, patience=10) for seed in MISLEADING]
    assert max(run["kept_epoch"] for run in runs) <= 3


@pytest.mark.real_data
@pytest.mark.thorough
def test_the_frozen_black_box_is_level_with_a_logistic_regression(breast):
    runs = pd.DataFrame(measure(breast, "blackbox", seed) for seed in SEEDS)
    assert runs["regression_auroc"].mean() > 0.7
    assert runs["class_auroc"].mean() > runs["regression_auroc"].mean() - 0.02


@pytest.mark.real_data
@pytest.mark.thorough
def test_the_cbm_without_an_anchor_reaches_the_floor(real_data):
    real_data("breast")
    gains = []
    for seed in range(5):
        train, _, test = cbmlib.load_dataset("breast").split(seed)
        model = cbmlib.fit(train, method="cbm", anchor=0, frozen=True, progress=False)
        scores = model.evaluate(test)
        gains.append(scores["concept_accuracy"] - scores["floor_concept_accuracy"])
    assert sum(gains) > 0
