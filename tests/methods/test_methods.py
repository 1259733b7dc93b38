"""What must hold for every method in the table."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from tiny import SCHEMA, VARIANTS, same_weights, toy_backbone, toy_data, toy_fit
from toy_methods import CONCEPT_VARIANTS, close, rows_of, toy_batch, toy_method, training_set

import cbmlib
from cbmlib import Schema
from cbmlib.methods.base import Batch

every_variant = pytest.mark.parametrize("variant", VARIANTS)
BATCHES = {
    "none labelled": [0, 1, 3],
    "all labelled": [2, 5],
    "one unlabelled": [0],
    "one labelled": [2],
}


@every_variant
@pytest.mark.parametrize("kind", BATCHES)
def test_any_batch_gives_finite_losses_and_gradients(variant, kind):
    data = toy_batch(hide="image")
    method = toy_method(variant, data).train()
    for stage in method.stages():
        terms = method.losses(rows_of(data, BATCHES[kind], stage.name))
        sum(terms.values()).backward()
        assert all(term.ndim == 0 and term.isfinite() for term in terms.values())
    gradients = [weight.grad for weight in method.parameters() if weight.grad is not None]
    assert gradients
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("variant", ["cbm", "cem", "cbm+ssl", "cem+ssl", "sscbm", "hypercbm"])
def test_a_term_with_nothing_to_learn_from_is_zero(variant):
    data = toy_batch(hide="image")
    method = toy_method(variant, data)
    assert method.losses(rows_of(data, BATCHES["none labelled"]))["concept"] == 0
    terms = method.losses(rows_of(data, BATCHES["all labelled"]))
    assert terms.get("alignment", 0) == terms.get("pseudo", 0) == 0


@every_variant
def test_a_step_stays_on_its_device_and_never_reads_a_value(variant):
    """Meta tensors hold no values, so whatever would make the host wait for a GPU raises."""
    data = toy_batch()
    method = toy_method(variant, data).train().to("meta")
    if getattr(method, "pseudo_labels", None) is not None:
        method.pseudo_labels = method.pseudo_labels.to("meta")
    parts = [part.to("meta") for part in (data.features, data.labels, data.targets, data.rows)]
    for stage in method.stages():
        loss = sum(method.losses(Batch(*parts, stage.name)).values())
        loss.backward()
        assert loss.is_meta


@every_variant
@pytest.mark.parametrize("column", [0, 1], ids=["binary", "categorical"])
def test_one_concept_is_enough(variant, column):
    data = toy_data(16)
    data = data.recoded(Schema([SCHEMA.concepts[column]]), data.classes)
    model = toy_fit(data.hide_concepts(0.5), data, epochs=1, **VARIANTS[variant])
    assert np.isfinite(model.predict(data).iloc[:, 2:].to_numpy()).all()


@every_variant
@pytest.mark.parametrize("keep", [0.01, 1], ids=["one labelled image", "all labelled"])
def test_training_in_batches_of_one(variant, keep):
    train = toy_data(6).hide_concepts(keep)
    model = toy_fit(train, epochs=1, batch_size=1, **VARIANTS[variant])
    close(model.class_probabilities(train).sum(axis=1), np.ones(6))


@pytest.fixture(scope="module", params=list(product(VARIANTS, ["frozen", "tuned"])), ids="-".join)
def trained(request):
    variant, frozen = request.param[0], request.param[1] == "frozen"
    train, val = toy_data(32).hide_concepts(0.5, by="entry"), toy_data(8, seed=1)
    return toy_fit(train, val, frozen=frozen, learning_rate=0.02, **VARIANTS[variant])


def test_a_prediction_does_not_depend_on_its_batch(trained):
    images = toy_data(70, seed=2).images  # more than one chunk
    together = trained.predict(images).iloc[:, 2:].to_numpy().copy()
    for rows in ([0], [69], [68, 3, 40]):
        apart = trained.predict([images[row] for row in rows]).iloc[:, 2:].to_numpy().copy()
        close(apart, together[rows], tolerance=1e-5)


def test_a_prediction_does_not_depend_on_the_labels_beside_the_image(trained):
    test = toy_data(8, seed=2)
    other = replace(toy_data(8, seed=3), images=test.images)
    pd.testing.assert_frame_equal(trained.predict(test), trained.predict(other), check_exact=True)


def test_a_loaded_model_is_the_one_that_was_saved(trained, tmp_path):
    trained.save(tmp_path)
    loaded, test = cbmlib.load(tmp_path, backbone=toy_backbone(), device="cpu"), toy_data(8, seed=2)
    assert same_weights(trained, loaded)
    assert (loaded.schema, loaded.classes) == (trained.schema, trained.classes)
    assert loaded.method.settings == trained.method.settings
    assert loaded.training_settings == trained.training_settings
    assert loaded.history.equals(trained.history)
    corrections = {"tone": "mid"} if trained.has_concepts else None
    for given in (None, corrections):
        assert loaded.predict(test, given).equals(trained.predict(test, given))


@pytest.mark.parametrize("variant", CONCEPT_VARIANTS)
def test_every_method_learns_the_toy_concepts(variant):
    train, test = toy_data(96).hide_concepts(0.5), toy_data(48, seed=1)
    settings = {"frozen": True, "epochs": 10, "learning_rate": 0.03, "concept_weight": 1.0}
    scores = toy_fit(train, **settings, **VARIANTS[variant]).evaluate(test)
    assert scores["concept_auroc"] > 0.8
    assert scores["concept_accuracy"] > scores["floor_concept_accuracy"] + 0.1


def test_hypercbm_with_both_parts_off_is_sscbm():
    train, shared = toy_data().hide_concepts(0.3), {"alignment_weight": 0.1, "neighbors": 2}
    off = toy_fit(train, method="hypercbm", hecrl=False, hidp=False, **shared)
    assert same_weights(off, toy_fit(train, method="sscbm", **shared))
    assert not same_weights(off, toy_fit(train, method="hypercbm", hecrl=False, **shared))


@every_variant
def test_the_training_loss_reaches_every_weight(variant):
    data = toy_batch()
    method = toy_method(variant, data)
    for stage in method.stages():
        sum(method.losses(replace(data, stage=stage.name)).values()).backward()
    for name, weight in method.named_parameters():
        assert not weight.requires_grad or torch.count_nonzero(weight.grad), name


@pytest.mark.parametrize("variant", ["cbm", "cbm+ssl", "procosa-scalar"])
def test_on_centred_features_a_concept_starts_at_its_prevalence(variant):
    batch = toy_batch(40)
    method = toy_method(variant, batch, categorical="bits")
    method.prepare(training_set(batch, frozen=True))
    torch.nn.init.zeros_(method.bottleneck.score.bias)
    average_image = batch.features.mean(dim=0, keepdim=True)
    expected = []
    for column, values in zip(batch.targets.T.tolist(), [2, 3, 3, 3, 2, 2], strict=True):
        labels = [label for label in column if label in (0, 1)]
        expected.append((sum(labels) + 1) / (len(labels) + values))
    close(method.encode(average_image).probabilities[0], expected)
