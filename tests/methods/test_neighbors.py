"""Pseudo-labels from the nearest labelled images."""

import pytest
import torch
from tiny import toy_data, toy_fit
from toy_methods import (
    close,
    cosine_distance,
    euclidean_distance,
    noise,
    toy_batch,
    toy_method,
    votes_by_loop,
)

from cbmlib._features import arrays
from cbmlib.methods import neighbors
from cbmlib.methods.neighbors import pseudo_label, vote

DISTANCES = {"cosine": cosine_distance, "euclidean": euclidean_distance}


def test_a_worked_vote():
    labels = torch.tensor([[1.0, 0], [1, 1], [0, 1]])
    close(vote(torch.tensor([[1.0, 9, 3]]), labels, k=2), [[0.75, 0.25]])


def test_an_identical_image_decides_alone():
    close(vote(torch.tensor([[0.0, 0.5]]), torch.tensor([[1.0], [0.0]]), k=2), [[1.0]])


@pytest.mark.parametrize("metric", DISTANCES)
@pytest.mark.parametrize("hide", ["image", "entry", "all", "none"])
@pytest.mark.parametrize("k", [1, 3, 50])
def test_pseudo_labels_match_the_loop(k, hide, metric):
    vectors, targets = noise(20, 5), toy_batch(20, hide=hide).targets
    expected = votes_by_loop(vectors, targets, k, DISTANCES[metric])
    close(pseudo_label([vectors], targets, k, metric), expected)


def test_a_concept_that_nobody_labelled_gets_no_guess():
    targets = toy_batch(12, hide="image").targets
    targets[:, 0] = torch.nan
    guesses = pseudo_label([noise(12, 5)], targets, 2, "cosine")
    assert guesses[:, 0].isnan().all()
    assert torch.equal(guesses[:, 1:].isnan(), ~targets[:, 1:].isnan())


@pytest.mark.parametrize("metric", DISTANCES)
def test_a_search_in_chunks_from_disk_equals_one_search(metric, monkeypatch):
    vectors, targets = noise(70, 9), toy_batch(70).targets
    whole = pseudo_label([vectors], targets, 2, metric)
    sizes, measure = [], neighbors.distances

    def noted(queries, references, metric):
        sizes.extend([len(queries), len(references)])
        return measure(queries, references, metric)

    monkeypatch.setattr(neighbors, "distances", noted)
    monkeypatch.setattr(neighbors, "_BLOCK", 8)
    monkeypatch.setattr(arrays, "LARGE", 0)
    close(pseudo_label(vectors.split(11), targets, 2, metric), whole)
    assert max(sizes) == 8


@pytest.mark.parametrize("variant", ["sscbm", "cbm+ssl", "cem+ssl", "hecrl-only"])
def test_sscbm_and_its_kin_vote_by_the_cosine_of_pooled_features(variant):
    batch = toy_batch(15)
    expected = votes_by_loop(batch.features.mean(dim=(2, 3)), batch.targets, 3, cosine_distance)
    close(toy_method(variant, batch, neighbors=3).pseudo_labels, expected)


def test_sscbm_votes_once_before_the_backbone_is_tuned():
    train = toy_data().hide_concepts(0.3)
    tuned = toy_fit(train, method="sscbm", precision="float32")
    frozen = toy_fit(train, method="sscbm", frozen=True)
    assert tuned.pseudo_labels.equals(frozen.pseudo_labels)
