"""Fine-tuning that starts from the frozen run's model."""

import copy

import pytest
import torch
from tiny import VARIANTS, same_weights, toy_backbone, toy_data, toy_fit
from toy_methods import close

from cbmlib import InputError

TRAIN = toy_data(24).hide_concepts(0.5)
HEAD_FIRST = {"frozen": False, "head_first": True, "precision": "float32"}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_first_half_is_the_frozen_run_and_the_second_moves_the_backbone(variant):
    frozen, epochs = toy_fit(TRAIN, frozen=True, **VARIANTS[variant]), []

    def note(model):
        epochs.append(copy.deepcopy(model))

    tuned = toy_fit(TRAIN, after_epoch=note, **HEAD_FIRST, **VARIANTS[variant])
    assert len(epochs) == 2 * len(frozen.history)
    assert same_weights(epochs[len(frozen.history) - 1], frozen)
    assert not torch.equal(tuned.backbone.network[0].weight, frozen.backbone.network[0].weight)
    assert torch.equal(tuned.method.center, frozen.method.center)


def test_batch_normalisation_keeps_its_statistics():
    before = toy_backbone()[1].running_mean
    for head_first in (True, False):
        after = toy_fit(TRAIN, head_first=head_first).backbone.network[1].running_mean
        assert torch.equal(after, before) == head_first


def test_the_first_step_of_fine_tuning_has_the_frozen_models_loss():
    shared = {"method": "blackbox", "batch_size": len(TRAIN), "augment": "none"}
    chances = toy_fit(TRAIN, frozen=True, **shared).class_probabilities(TRAIN)
    expected = -torch.tensor(chances[range(len(TRAIN)), TRAIN.labels]).log().mean()
    close(toy_fit(TRAIN, **HEAD_FIRST, **shared).history["train_loss"][2], expected.item())


def test_the_trained_head_goes_on_at_the_backbones_rate():
    shared = {"method": "cem", "batch_size": len(TRAIN), "epochs": 1, "weight_decay": 0.0}
    shared |= {"learning_rate": 0.1, "backbone_rate": 0.01}
    frozen, tuned = toy_fit(TRAIN, frozen=True, **shared), toy_fit(TRAIN, **HEAD_FIRST, **shared)
    pairs = zip(frozen.method.parameters(), tuned.method.parameters(), strict=True)
    # Adam's first step moves every weight that has a gradient by the rate itself.
    assert max((new - old).abs().max().item() for old, new in pairs) == pytest.approx(1e-3, 0.01)


def test_procosas_ramp_does_not_start_again():
    history = toy_fit(TRAIN, method="procosa", batch_size=len(TRAIN), **HEAD_FIRST).history
    assert list(history["train_alignment"] > 0) == [False, True, True, True]


def test_a_frozen_run_cannot_have_it():
    with pytest.raises(InputError, match="frozen=False"):
        toy_fit(TRAIN, frozen=True, head_first=True)
