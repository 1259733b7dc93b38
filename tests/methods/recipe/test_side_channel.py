"""A true answer must help, and what passes around the findings must be shown."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy.special import logit
from tiny import toy_data, toy_fit

import cbmlib
from cbmlib import Dataset, InputError, Schema, trust
from cbmlib.intervention import correction_curve, next_questions
from cbmlib.methods.concepts import Layout
from cbmlib.methods.recipe.grades import Grades
from cbmlib.methods.recipe.propagation import answer_overlap


def incomplete(n, seed, copies=1):
    """Synthetic images that show the class fairly well, and weaker findings that they do not."""
    random = np.random.default_rng(seed)
    labels = np.arange(n) % 2
    level = 110 + 25 * (labels + random.normal(0, 0.45, n))
    images = (level[:, None, None] + random.normal(0, 5, (n, 16, 16))).clip(0, 255).astype("uint8")
    findings = random.random((n, 3)) < 0.25 + 0.5 * labels[:, None]
    findings = findings[:, [0] * copies + [1, 2]]
    schema = Schema(f"finding {k}" for k in range(copies + 2))
    return Dataset(list(images), labels, findings, schema, ("benign", "malignant"))


@cache
def recipe(side_channel=True, copies=1, **settings):
    train = incomplete(300, 0, copies).hide_concepts(0.4)
    settings |= {"method": "recipe", "positive": "malignant", "epochs": 10}
    return toy_fit(train, side_channel=side_channel, **settings)


TEST = incomplete(600, 1)


@pytest.mark.parametrize("settings", [{}, {"guess_from": "image"}])
def test_each_true_answer_helps(settings):
    curve = correction_curve(recipe(**settings).read(TEST))
    assert (curve["brier"].diff()[1:] < 0).all() and (curve["class_auroc"].diff()[1:] > 0).all()


def test_the_same_answers_harm_a_hidden_side_channel():
    curve = correction_curve(recipe("hidden").read(TEST))
    assert curve["class_auroc"].iloc[-1] < curve["class_auroc"].iloc[0]


def test_five_copies_of_a_finding_count_little_more_than_one():
    model, image = recipe(copies=5), TEST.images[0]
    risks = [
        model.predict(image, {f"finding {k}": True for k in range(count)})["p(malignant)"][0]
        for count in (0, 1, 5)
    ]
    one, five = logit(risks[1:]) - logit(risks[0])
    assert one > 0.5 and 0.8 * one < five < 1.5 * one


def test_the_overlap_is_the_correlation_beyond_chance_with_gaps_and_categories():
    random = np.random.default_rng(0)
    schema = Schema(["a", "copy", "other", cbmlib.Concept("tone", ("x", "y", "z"))])
    codes = random.integers([2, 2, 2, 3], size=(4000, 4))
    codes[:, 1] = codes[:, 3] == 2
    codes[random.random(codes.shape) < 0.3] = -1
    targets = torch.from_numpy(schema.to_bits(codes))
    overlap = answer_overlap(
        targets, targets.nanmean(dim=0)[None], Layout(schema.widths), Grades(schema)
    )
    wanted = np.eye(4)
    wanted[1, 3] = wanted[3, 1] = (2 / 9) / (2 / 9 + 0.05 * 0.95)
    assert overlap.numpy() == pytest.approx(wanted, abs=0.04)


def test_a_strict_bottleneck_reads_the_likeliest_values_and_nothing_finer():
    model = recipe(False)
    reading = model.read(TEST)
    likeliest = (reading.concept_probabilities() > 0.5).astype(float)
    assert (reading.findings() == likeliest).all()
    risks = reading.class_probabilities()
    assert reading.subset([0] * len(TEST)).class_probabilities(likeliest) == pytest.approx(risks)
    assert len(np.unique(risks[:, 1].round(6))) <= 2**3
    assert trust.leakage(reading) == trust.soft_leakage(reading) == 0
    assert model.explain(TEST.images[0], {"finding 0": True}).beyond_concepts == 0
    answered = model.predict(TEST, {"finding 0": True})
    assert answered["finding 1"].equals(model.predict(TEST)["finding 1"])


@pytest.mark.parametrize("answers", [{}, {"finding 1": False}])
def test_beyond_concepts_is_the_gap_to_a_strict_model_that_is_trained_apart(answers):
    predictions = set()
    for image in TEST.images[:6]:
        shown = recipe().explain(image, answers)
        strict = recipe(False).explain(image, shown.concepts["value"].to_dict())
        gap = logit(shown.classes["malignant"]) - logit(strict.classes["malignant"])
        assert shown.beyond_concepts == pytest.approx(gap, abs=1e-4)
        assert "Beyond the findings" in repr(shown) and "cbm-beyond" in shown._repr_html_()
        predictions.add(shown.prediction)
    assert len(predictions) == 2  # the sign is the positive class's, whichever is predicted


def test_an_answer_on_a_finding_that_was_not_learned_says_nothing():
    train = incomplete(100, 0)
    train = replace(train, concepts=np.where([True, True, False], train.concepts, -1))
    with pytest.warns(UserWarning, match="not learned"):
        model = toy_fit(train, method="recipe")
    before, after = (model.explain(TEST.images[0], each) for each in ({}, {"finding 2": True}))
    assert after.classes.tolist() == pytest.approx(before.classes.tolist(), abs=1e-6)
    assert after.concepts["contribution"]["finding 2"] == 0
    assert next_questions(model.read(TEST.images[0])).index[-1] == "finding 2"


def test_a_curve_takes_other_answers_than_the_labels():
    reading = recipe().read(TEST)
    answers = np.where([True, False, False], 1 - TEST.concepts, -1)
    wanted = reading.class_metrics(TEST.schema.to_bits(answers))
    last = correction_curve(reading, answers=answers).iloc[-1]
    assert last[list(wanted)].to_dict() == pytest.approx(wanted)
    for faulty in (answers[1:], answers + 2, answers / 2):
        with pytest.raises(InputError, match=r"codes of shape \(600, 3\)"):
            correction_curve(reading, answers=faulty)


def test_a_side_channel_is_true_false_or_hidden():
    for value in ("strict", 1, None):
        with pytest.raises(InputError, match="Choose from: True, False, hidden"):
            toy_fit(toy_data(), method="recipe", side_channel=value)


@pytest.mark.parametrize("seed", range(4))
def test_without_any_signal_the_threshold_still_parts_the_cases(seed):
    train, new = (toy_data(60, each, classes=("calm", "ill")) for each in (seed, 99))
    train = replace(train, labels=np.random.default_rng(seed).permutation(60) % 2)
    called = toy_fit(train, method="recipe", positive="ill").predict(new)["prediction"] == "ill"
    assert 0.15 < called.mean() < 0.85
