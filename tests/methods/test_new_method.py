"""The example of the page "Adding a method"."""

import re
import sys

import pytest
from folders import BOOK
from tiny import same_weights, toy_backbone, toy_data, toy_fit

import cbmlib
from cbmlib.methods import METHODS

pytestmark = pytest.mark.slow


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(BOOK / "reference")
    yield __import__("self_training")
    del METHODS["self-training"], sys.modules["self_training"]


def test_the_page_runs_and_the_method_learns(example):
    page, names = (BOOK / "reference/new_method.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, flags=re.DOTALL)[1], names)
    scores = names["model"].evaluate(names["test"])
    assert scores["concept_accuracy"] > scores["floor_concept_accuracy"] + 0.05
    assert names["model"].history["train_guess"].max() > 0


def test_it_is_a_cbm_but_for_its_guesses_and_can_be_saved_and_corrected(example, tmp_path):
    train = toy_data().hide_concepts(0.3)
    assert same_weights(
        toy_fit(train, method="self-training", confidence=1.0), toy_fit(train, method="cbm")
    )
    model = toy_fit(train, method="self-training", confidence=0.5)
    assert not same_weights(model, toy_fit(train, method="cbm"))
    model.save(tmp_path)
    loaded = cbmlib.load(tmp_path, backbone=toy_backbone(), device="cpu")
    assert loaded.predict(train, {"red": True}).equals(model.predict(train, {"red": True}))
