"""Each preset against its paper's implementation details."""

from dataclasses import asdict

import numpy as np
import pytest
from tiny import toy_data, toy_fit
from toy_methods import bce, close, noise, sigmoid, toy_batch, toy_method

from cbmlib.methods import METHODS
from cbmlib.training._arguments import resolve
from cbmlib.training.presets import PRESETS

PLAIN = {"keep": "best", "schedule": "constant", "imbalance_weights": False}
PLAIN |= {"categorical": "bits", "anchor": 0, "backbone_rate": 1, "frozen": False, "balance": False}
HYPERCBM = PLAIN | {  # section 4.1
    "method": "hypercbm",
    "image_size": 224,
    "resize": "crop",
    "optimizer": "adam",
    "patience": 5,
    "epsilon": 6,
    "neighbors": 2,
    "randint": 0.25,
    "hecrl": True,
    "hidp": True,
}
PROCOSA = PLAIN | {  # appendix B.4, which follows SSCBM
    "backbone": "resnet34.tv_in1k",
    "image_size": 299,
    "embedding_size": 32,
    "optimizer": "sgd",
    "learning_rate": 0.05,
    "weight_decay": 5e-6,
    "batch_size": 256,
    "epochs": 100,
    "concept_weight": 1,
}


def hypercbm(*values):
    names = "backbone", "epochs", "learning_rate", "k_min", "concept_weight", "alignment_weight"
    return HYPERCBM | dict(zip(names, values, strict=True))


PAPERS = {
    "hypercbm-breast": hypercbm("resnet34.tv_in1k", 150, 5e-4, 2, 0.5, 0.1),
    "hypercbm-pas": hypercbm("resnet34.tv_in1k", 250, 5e-4, 3, 1.0, 0.1),
    "hypercbm-skincon": hypercbm("resnet50.tv_in1k", 100, 5e-3, 3, 2.0, 1.0),
    "sscbm": PROCOSA | {"method": "sscbm", "alignment_weight": 0.1, "neighbors": 2},
    "procosa": PROCOSA
    | {"method": "procosa", "e_step": "literal", "alignment_weight": 1, "spatial_weight": 0.2}
    | {"reduction": "sum"},
}
AS_RELEASED = {"keep": "last", "imbalance_weights": True}
PAPERS |= {f"{name}-code": PAPERS[name] | AS_RELEASED for name in PAPERS if "hypercbm" in name}


def resolved(preset, method=None, **given):
    method, backbone, training, own = resolve(method, None, preset, given)
    return {"method": method, "backbone": backbone} | asdict(training) | asdict(own)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_has_its_papers_settings(preset):
    settings = resolved(preset)
    assert {name: settings[name] for name in PAPERS[preset]} == PAPERS[preset]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_trains_and_arguments_override_it(preset):
    model = toy_fit(toy_data().hide_concepts(0.3), toy_data(12, seed=1), preset=preset)
    assert model.method_name == PAPERS[preset]["method"]
    assert model.training_settings.optimizer == PAPERS[preset]["optimizer"]
    assert len(model.history) == 2
    assert np.isfinite(model.history["val_loss"]).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_baseline_takes_the_papers_training_and_not_its_loss_weights(method):
    settings = resolved("hypercbm-skincon", method)
    assert (settings["backbone"], settings["learning_rate"]) == ("resnet50.tv_in1k", 5e-3)
    if method != "hypercbm":
        assert settings.get("alignment_weight") == resolved(None, method).get("alignment_weight")


def test_imbalance_weights_are_negatives_over_positives_among_the_observed_labels():
    batch = toy_batch(20)
    method = toy_method(
        "cem", batch, categorical="bits", imbalance_weights=True, concept_weight=1.0
    )
    logits, terms = noise(*batch.targets.shape), []
    for row, bit in (~batch.targets.isnan()).nonzero().tolist():
        weight = 1 / method.prevalence[bit] - 1
        terms.append(weight * bce(sigmoid(logits[row, bit]), batch.targets[row, bit]))
    close(method.concept_loss(logits, batch.targets), np.mean(terms))


@pytest.mark.parametrize(
    ("variant", "term"),
    [("sscbm", "alignment"), ("hypercbm", "alignment"), ("cem+ssl", "pseudo")],
)
def test_imbalance_weights_act_on_the_pseudo_labels_too(variant, term):
    """With pseudo-labels for one concept only, the loss grows by that concept's weight."""
    batch = toy_batch(20)
    for bit in range(6):
        losses = []
        for weighted in (False, True):
            method = toy_method(
                variant, batch, categorical="bits", randint=0.0, imbalance_weights=weighted
            )
            method.pseudo_labels[:, np.arange(6) != bit] = np.nan
            losses.append(method.losses(batch)[term])
        positives, negatives = ((batch.targets[:, bit] == value).sum() + 1 for value in (1, 0))
        # The three bits of the categorical concept are smoothed with one label of each value.
        negatives += bit in (1, 2, 3)
        close(losses[1], losses[0] * negatives / positives)
