"""The losses of CBM, CEM, the SSL baselines, SSCBM and HyperCBM, written out plainly."""

import math

import numpy as np
import pytest
import torch
from tiny import SCHEMA
from torch.nn import functional as F
from toy_methods import bce, close, head_inputs, noise, sigmoid, toy_batch, toy_method

from cbmlib.methods.cem import randint
from cbmlib.methods.concepts import ConceptState, Layout
from cbmlib.methods.recipe.drawing import draw_findings

EMBEDDING = {"embedding_size": 4, "randint": 0.0}


def mean_bce(logits, targets):
    pairs = zip(logits.flatten().tolist(), targets.flatten().tolist(), strict=True)
    return np.mean([bce(sigmoid(z), target) for z, target in pairs if not math.isnan(target)])


@torch.no_grad()
def cem_by_loop(method, features):
    """Logits (B, T) and mixed embeddings (B, T, M), with a layer for each concept."""
    embed, logits, mixed = method.bottleneck.embed, [], []
    for weight, bias in zip(embed.weight.split(8), embed.bias.split(8), strict=True):
        pair = F.leaky_relu(features.mean(dim=(2, 3)) @ weight.T + bias)
        logits.append(z := method.bottleneck.score(pair))
        mixed.append(z.sigmoid() * pair[:, :4] + (1 - z.sigmoid()) * pair[:, 4:])
    return torch.cat(logits, dim=1), torch.stack(mixed, dim=1)


@pytest.mark.parametrize("variant", ["cbm", "cbm+ssl", "cem", "cem+ssl"])
def test_cbm_cem_and_their_ssl_baselines(variant):
    batch = toy_batch()
    own = (EMBEDDING if "cem" in variant else {}) | (
        {"pseudo_weight": 0.3} if "ssl" in variant else {}
    )
    method = toy_method(variant, batch, categorical="bits", concept_weight=2.0, **own)
    if "cem" in variant:
        logits, mixed = cem_by_loop(method, batch.features)
    else:
        logits = method.bottleneck.score(batch.features.mean(dim=(2, 3)))
        mixed = logits.sigmoid()
    expected = {
        "class": F.cross_entropy(method.head(mixed.flatten(1)), batch.labels),
        "concept": 2 * mean_bce(logits, batch.targets),
    }
    if "ssl" in variant:
        expected["pseudo"] = 0.3 * mean_bce(logits, method.pseudo_labels)
    actual = method.losses(batch)
    assert actual.keys() == expected.keys()
    for name, term in actual.items():
        close(term, expected[name])


@pytest.mark.parametrize("variant", ["sscbm", "hypercbm", "hecrl-only", "hidp-only"])
def test_sscbm_and_hypercbm_are_eq_11(variant):
    batch, weights = toy_batch(), {"concept_weight": 0.5, "alignment_weight": 0.3}
    method = toy_method(variant, batch, categorical="bits", **EMBEDDING, **weights)
    logits, mixed = cem_by_loop(method, batch.features)  # the concepts come before HECRL
    if variant in ("hypercbm", "hecrl-only"):
        before, mixed = mixed, method.hecrl(mixed)
        assert not torch.allclose(before, mixed)
    scores = torch.zeros_like(logits)
    for i, k in np.ndindex(*scores.shape):
        places = batch.features[i].flatten(1).T
        scores[i, k] = sum(method.project(v) @ mixed[i, k] for v in places) / len(places)
    terms, classes = method.losses(batch), method.head(mixed.flatten(1))
    close(method(batch.features), classes)
    close(terms["class"], F.cross_entropy(classes, batch.labels))
    close(terms["concept"], 0.5 * mean_bce(logits, batch.targets))
    close(terms["alignment"], 0.3 * mean_bce(scores, method.pseudo_labels))
    assert torch.equal(method.pseudo_labels.isnan(), ~batch.targets.isnan())


def test_a_categorical_concept_is_one_softmax():
    batch, layout, logits = toy_batch(hide="none"), Layout(SCHEMA.widths), 3 * noise(8, 6)
    losses, _ = layout.cross_entropy(logits, batch.targets)
    close(losses[:, 1], F.cross_entropy(logits[:, 1:4], batch.targets[:, 1:4], reduction="none"))
    close(losses[:, 0].mean(), mean_bce(logits[:, 0], batch.targets[:, 0]))
    close(layout.probabilities(logits)[:, 1:4], logits[:, 1:4].softmax(dim=1))
    close(layout.probabilities(logits)[:, [0, 4, 5]], logits[:, [0, 4, 5]].sigmoid())


def test_randint_corrects_whole_concepts_at_its_rate():
    torch.manual_seed(0)
    targets, half = toy_batch(4000, hide="none").targets, torch.full((4000, 6), 0.5)
    state = ConceptState(half, half, half[..., None], half[..., None])
    after = randint(state, targets, 0.25, Layout(SCHEMA.widths)).probabilities
    changed = after != 0.5
    close(changed.float().mean(dim=0), [0.25] * 6, tolerance=0.02)
    assert torch.equal(after[changed], targets[changed])
    assert torch.equal(changed[:, 1:4].any(dim=1), changed[:, 1:4].all(dim=1))


@pytest.mark.parametrize("variant", ["cem", "cem+ssl", "sscbm", "hypercbm"])
def test_randint_changes_the_class_loss_and_leaves_the_concept_loss(variant):
    batch = toy_batch()
    never, always = (toy_method(variant, batch, randint=rate).losses(batch) for rate in (0, 1))
    assert never["concept"] == always["concept"]
    assert never["class"] != always["class"]


@pytest.mark.parametrize("mode", ["joint", "sequential", "independent"])
def test_only_the_independent_head_learns_from_true_concepts(mode):
    batch = toy_batch(hide="none")
    method = toy_method("cbm", batch, mode=mode)
    seen, predicted = head_inputs(method), method.encode(batch.features).probabilities
    method.losses(batch)
    close(seen[0], batch.targets if mode == "independent" else predicted)


def test_the_independent_head_learns_from_labelled_images_alone():
    batch = toy_batch(hide="image")
    method, rows = toy_method("cbm-independent", batch), ~batch.targets.isnan().all(dim=1)
    expected = F.cross_entropy(method.head(batch.targets[rows]), batch.labels[rows])
    close(method.losses(batch)["class"], expected)


@pytest.mark.parametrize("categorical", ["softmax", "bits"])
def test_with_an_anchor_each_concept_starts_at_its_prevalence(categorical):
    batch = toy_batch(30)
    method = toy_method("cbm", batch, anchor=4.0, categorical=categorical)
    for weight in method.bottleneck.parameters():
        weight.data.zero_()
    values, seen = torch.tensor([2, 3, 3, 3, 2, 2]), (~batch.targets.isnan()).sum(dim=0)
    expected = (batch.targets.nansum(dim=0) + 1) / (seen + values)
    close(method.encode(batch.features).probabilities[0], expected)


def test_a_draw_gives_each_concept_one_value_with_its_probability():
    torch.manual_seed(0)
    chances = torch.tensor([0.3, 0.2, 0.5, 0.3, 0.0, 1.0, torch.nan, torch.nan])
    drawn = draw_findings(chances.expand(20_000, -1), Layout([1, 3, 2, 2]))
    assert (drawn[:, 1:4].sum(dim=1) == 1).all() and drawn[:, 6:].isnan().all()
    assert drawn[:, :6].mean(dim=0).tolist() == pytest.approx(chances[:6].tolist(), abs=0.012)
