"""The methods learn, with a pretrained backbone and a tenth of the concept labels."""

import numpy as np
import pytest
from tiny import CONCEPT_METHODS

import cbmlib
from cbmlib import trust
from cbmlib.datasets import phantom
from cbmlib.methods import METHODS


def few_labels(data):
    train, val, test = data.split(seed=1)
    return train.hide_concepts(0.1, seed=1), val.hide_concepts(0.1, seed=1), test


@pytest.fixture(scope="module")
def synthetic():
    """The book's training set, and 500 further images: its 120 test images are too few to tell."""
    train, val, _ = few_labels(phantom.load(600))
    return train, val, phantom.load(1100).subset(slice(600, None))


@pytest.fixture(scope="module")
def breast(real_data):
    return few_labels(cbmlib.load_dataset("breast", real_data("breast").parent, download=False))


@pytest.mark.parametrize("size", [128, 160], ids=["reduced", "full"])
@pytest.mark.parametrize("method", CONCEPT_METHODS)
def test_on_the_phantom_concepts_beat_the_floor_and_corrections_help(synthetic, method, size):
    train, val, test = synthetic
    settings = {"frozen": True, "image_size": size, "seed": 1, "progress": False}
    if method == "recipe" and size > 128:
        settings["backbone"] = "resnet18"  # its own takes a minute, and is tried at the other size
    reading = cbmlib.fit(train, val, method=method, **settings).read(test)
    scores, accuracy = reading.scores(), trust.stress_test(reading)["class_accuracy"]
    assert scores["concept_accuracy"] > scores["floor_concept_accuracy"] + 0.08
    assert scores["concept_auroc"] > 0.75
    assert scores["class_accuracy"] > scores["floor_class_accuracy"] + 0.15
    assert accuracy["true"] > accuracy["predicted"] > accuracy["flipped"]


@pytest.mark.real_data
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_on_breast_ultrasound(breast, method):
    train, val, test = breast
    model = cbmlib.fit(train, val, method=method, frozen=True, seed=1, progress=False)
    losses, scores = model.history["train_class"], model.evaluate(test)
    assert losses.iloc[-1] < losses.iloc[0]
    assert all(0 <= score <= 1 for score in scores.values())
    fitted = model.class_probabilities(train).argmax(axis=1)
    assert len(np.unique(fitted)) == 2
