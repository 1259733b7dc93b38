"""Ordered concepts, and learning from several readers."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import CONCEPT_METHODS, same_weights, toy_backbone, toy_fit
from toy_readers import GRADED, graded_data

import cbmlib
from cbmlib import Concept, InputError
from cbmlib.intervention import correction_curve, expert_answers
from cbmlib.training.threshold import pooled

TEST = graded_data(300, seed=1)


@cache
def recipe(readers=3, **settings):
    return toy_fit(graded_data(200, readers=readers), method="recipe", epochs=6, **settings)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 99),
    readers=st.sampled_from([1, 3]),
    side_channel=st.sampled_from([True, False, "hidden"]),
    error_rate=st.sampled_from([None, 0, 0.3]),
    halo=st.sampled_from([-1, 0, 1]),
)
def test_the_risk_is_monotone_in_the_grade(seed, readers, side_channel, error_rate, halo):
    """So few labels leave some grades with one or none."""
    train = graded_data(40, seed, readers).hide_concepts(0.2, seed)
    model = toy_fit(train, method="recipe", side_channel=side_channel)
    answers = GRADED.to_bits(np.array([[[grade, halo] for grade in range(5)]]))
    logits = model.read(TEST.images[:20], error_rate=error_rate).class_logits(answers)
    steps = np.diff(logits[..., 1] - logits[..., 0], axis=1)
    assert (steps > -1e-4).all() or (steps < 1e-4).all()


@pytest.mark.parametrize("readers, error_rate", [(1, 0.05), (3, 0)])
def test_an_answer_counts_by_bayes_rule_with_slips_on_neighbours(readers, error_rate):
    reading = recipe(readers).read(TEST.images[0])
    true = reading.propagation.given_class[0, :, :5].double().numpy()  # (L, grades)
    for grade in range(5):
        beside = (true[:, max(grade - 1, 0)] + true[:, min(grade + 1, 4)]) / 2
        chance = (1 - error_rate) * true[:, grade] + error_rate * beside
        joint = reading.class_probabilities()[0] * chance
        after = reading.class_probabilities(GRADED.to_bits(np.array([grade, -1])))[0]
        assert after == pytest.approx(joint / joint.sum(), abs=1e-5)


def test_the_order_lets_few_labels_teach_more_than_categories_do():
    errors = {True: [], False: []}
    for seed, ordered in np.ndindex(5, 2):
        schema = cbmlib.Schema([Concept("margin", tuple("12345"), bool(ordered)), "halo"])
        train = replace(graded_data(100, seed, readers=1), schema=schema).hide_concepts(0.12, seed)
        grades = toy_fit(train, method="recipe").read(TEST.images).concept_probabilities()[:, :5]
        errors[bool(ordered)].append(np.mean((grades @ np.arange(5) - TEST.concepts[:, 0]) ** 2))
    assert np.mean(errors[True]) < np.mean(errors[False])


@pytest.mark.parametrize("side_channel", [True, False])
def test_each_grade_is_called_as_often_as_it_is_read_and_an_answer_stands(side_channel):
    model = recipe(side_channel=side_channel)
    reading = model.read(TEST)
    called = np.bincount(reading.findings()[:, 0], minlength=5) / len(TEST)
    assert called == pytest.approx(np.nanmean(TEST.targets[:, :5], axis=0), abs=0.07)
    as_trained = model.method.as_read(reading.state).probabilities[:, :5].argmax(dim=1)
    assert (as_trained.numpy() == reading.findings()[:, 0]).all()
    for grade in "12345":
        assert model.explain(TEST.images[0], {"margin": grade}).concepts["value"]["margin"] == grade


def test_the_consensus_is_the_median_grade_and_targets_are_shares_of_the_readers():
    readings = np.array([[[0, 1], [1, 0], [4, -1]], [[1, 0], [3, 0], [-1, 1]], [[-1, -1]] * 3])
    assert GRADED.consensus(readings).tolist() == [[1, 1], [3, 0], [-1, -1]]
    concepts = np.array([[1, 1], [-1, 0], [2, -1]])  # one was removed, and one added
    data = replace(TEST.subset(range(3)), concepts=concepts, readings=readings)
    wanted = [[1 / 3, 1 / 3, 0, 0, 1 / 3, 0.5], [*[np.nan] * 5, 1 / 3], [0, 0, 1, 0, 0, np.nan]]
    np.testing.assert_allclose(data.targets, wanted, atol=1e-6)
    np.testing.assert_allclose(
        pooled(data, graded_data(2, readers=1)).targets[:3], wanted, atol=1e-6
    )


@pytest.mark.parametrize("method", CONCEPT_METHODS)
def test_every_method_learns_from_all_readings_and_from_no_hidden_one(method):
    data = graded_data(48)
    kept = data.hide_concepts(0.5).labeled
    other = replace(data, readings=np.where(kept[:, None, None], data.readings, 0))
    ours, theirs, consensus = (
        toy_fit(each.hide_concepts(0.5), method=method)
        for each in (data, other, replace(data, readings=None))
    )
    assert same_weights(ours, theirs) and not same_weights(ours, consensus)


def test_the_expert_is_one_real_reader_whose_answers_help():
    reading = recipe().read(TEST)
    answers = expert_answers(reading)
    assert (answers[:, None] == TEST.readings).all(axis=2).any(axis=1).all()
    assert (answers >= 0).all() and (answers != TEST.concepts).any()
    assert (np.abs(expert_answers(reading, error_rate=1) - answers) == 1).all()
    curve = correction_curve(reading)
    assert curve.equals(correction_curve(reading, answers=answers))
    assert (curve["class_auroc"].diff()[1:] > 0).all()


def test_a_saved_model_keeps_its_order_its_cuts_and_its_trust_in_a_reader(tmp_path):
    recipe().save(tmp_path)
    loaded = cbmlib.load(tmp_path, backbone=toy_backbone(), device="cpu")
    assert loaded.schema == GRADED and torch.equal(loaded.method.lean(), recipe().method.lean())
    assert loaded.predict(TEST, {"margin": 5}).equals(recipe().predict(TEST, {"margin": 5}))


def test_what_cannot_be_ordered_is_refused():
    with pytest.raises(InputError, match="needs its grades"):
        Concept("halo", ordered=True)
    with pytest.raises(InputError, match='categorical="bits"'):
        toy_fit(TEST, method="recipe", categorical="bits")
