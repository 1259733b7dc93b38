"""Eight mistakes that are easy to make in these methods, and that inflate or blur a score."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from tiny import toy_data, toy_fit
from toy_methods import close, head_inputs, toy_batch, toy_method

from cbmlib import Schema
from cbmlib.methods.neighbors import pseudo_label
from cbmlib.metrics import concept_scores

NAN = torch.nan


@pytest.mark.parametrize("variant", ["cem", "cem+ssl", "sscbm", "hypercbm"])
def test_1_randint_leaves_unlabelled_images_alone(variant):
    batch, inputs = toy_batch(hide="image"), []
    for rate in (0, 1):
        method = toy_method(variant, batch, randint=rate)
        seen = head_inputs(method)
        method.losses(batch)
        inputs += seen
    touched = (inputs[0] != inputs[1]).any(dim=1)
    assert torch.equal(touched, ~batch.targets.isnan().all(dim=1))


def test_2_neighbours_are_rows_of_the_whole_table():
    # The labelled images are rows 3 and 4, which are positions 0 and 1 among the labelled.
    vectors = torch.tensor([[10.0], [0], [9], [1], [11]])
    targets = torch.tensor([[NAN], [NAN], [NAN], [0], [1]])
    close(pseudo_label([vectors], targets, 1, "euclidean").flatten(), [1, 0, 1, NAN, NAN])


@pytest.mark.parametrize("variant", ["cbm+ssl", "cem+ssl", "sscbm", "hypercbm"])
@pytest.mark.parametrize("k", [2, 3])
def test_3_a_unanimous_vote_gives_one_and_not_one_over_k(variant, k):
    batch = toy_batch(12, hide="image")
    missing = batch.targets.isnan()
    batch.targets[~missing] = 1
    guesses = toy_method(variant, batch, neighbors=k).pseudo_labels[missing]
    close(guesses, torch.ones_like(guesses))


@pytest.mark.parametrize("method", ["sscbm", "hypercbm"])
def test_4_only_training_images_vote(method):
    # Each held-out image is a twin of a training image, so it would win any vote it took part in.
    data = toy_data(24)
    twins = replace(data, concepts=np.ones_like(data.concepts))
    train = replace(data, concepts=np.zeros_like(data.concepts)).hide_concepts(0.25)
    guesses = toy_fit(train, twins, method=method).pseudo_labels
    assert list(guesses.index) == list(train.ids)
    assert guesses["red"].dropna().tolist() == [0] * 18


def test_5_imbalance_weights_count_observed_labels_alone():
    schema = Schema(["rare"])
    targets = torch.tensor([1.0] + [0.0] * 7 + [NAN] * 40)[:, None]
    batch = replace(toy_batch(48, schema), targets=targets)
    method = toy_method("cbm", batch, schema, balance=True, concept_weight=1.0)
    close(method.prevalence, [0.2])  # 1 of 8, with one more sighting of each value
    even = torch.zeros(1, 1)
    close(method.concept_loss(even, torch.ones(1, 1)), np.log(2) * 0.5 / 0.2)
    close(method.concept_loss(even, torch.zeros(1, 1)), np.log(2) * 0.5 / 0.8)


def test_6_auroc_comes_from_probabilities_and_not_from_decisions():
    truth, p = np.array([0, 0, 0, 1, 1]), np.array([0.1, 0.2, 0.3, 0.4, 0.9])
    scores = concept_scores(Schema(["a"]), truth[:, None], p[:, None])
    assert scores["concept_auroc"] == 1
    assert scores["concept_balanced_accuracy"] == roc_auc_score(truth, p > 0.5) == 0.75


def test_7_metrics_cover_the_whole_split_and_not_its_batches():
    model, test = toy_fit(toy_data(), method="cbm"), toy_data(70, seed=1)
    test = test.subset(np.argsort(test.labels))  # batches that differ in size and in class
    scores, table = model.evaluate(test), model.predict(test)
    said = table["prediction"].map(test.classes.index)
    classes = table[[f"p({name})" for name in test.classes]]
    close(scores["class_accuracy"], np.mean(said == test.labels))
    close(scores["class_balanced_accuracy"], balanced_accuracy_score(test.labels, said))
    close(scores["class_auroc"], roc_auc_score(test.labels, classes, multi_class="ovr"))
    truth, names = test.schema.to_bits(test.concepts), test.schema.bit_names
    aurocs = [roc_auc_score(truth[:, span], table[names[span]]) for span in test.schema.spans]
    close(scores["concept_auroc"], np.mean(aurocs))


def test_8_the_labelled_subset_is_drawn_by_the_seed():
    data = toy_data()
    draws = np.array([data.hide_concepts(0.25, seed).labeled for seed in range(200)])
    assert len(np.unique(draws, axis=0)) == 200
    assert np.abs(draws.mean(axis=0) - 0.25).max() < 0.12  # early rows are not favoured
