"""Fine-tuning only a ResNet's last blocks, on the cached maps of the layers before them."""

import numpy as np
import pytest
import torch
from tiny import toy_data, toy_fit

import cbmlib
from cbmlib._features.blocks import before_last_blocks, last_blocks

TRAIN, VAL = toy_data(24).hide_concepts(0.5), toy_data(8, seed=1)
RESNET = {"backbone": "test_resnet", "pretrained": False, "image_size": 64, "precision": "float32"}


@pytest.mark.parametrize("count", [1, 4])
def test_the_two_parts_make_the_whole(count):
    backbone = toy_fit(TRAIN, frozen=True, **RESNET).backbone
    early = before_last_blocks(backbone, count).probe()
    torch.testing.assert_close(last_blocks(backbone, count)(early), backbone.probe())


@pytest.mark.parametrize("method", ["cem", "hypercbm"])
def test_only_the_last_blocks_change(method):
    before = toy_fit(TRAIN, frozen=True, **RESNET).backbone.network.state_dict()
    after = toy_fit(TRAIN, VAL, method=method, tuned_blocks=2, **RESNET).backbone.network
    changed = {k for k, value in after.state_dict().items() if not torch.equal(value, before[k])}
    assert {name.split(".")[0] for name in changed} == {"layer3", "layer4"}


def test_the_saved_model_predicts_what_training_validated(tmp_path):
    model = toy_fit(TRAIN, VAL, tuned_blocks=1, keep="last", **RESNET)
    model.save(tmp_path / "model")
    chances = cbmlib.load(tmp_path / "model").class_probabilities(VAL)[range(len(VAL)), VAL.labels]
    assert -np.log(chances).mean() == pytest.approx(model.history["val_class"].iloc[-1], abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tuned_blocks": 1}, "needs a ResNet"),
        (RESNET | {"tuned_blocks": 5}, "has 4 blocks"),
        (RESNET | {"tuned_blocks": 1, "frozen": True}, "frozen=False"),
    ],
)
def test_what_cannot_be_tuned_so_is_refused(settings, message):
    with pytest.raises(cbmlib.InputError, match=message):
        toy_fit(TRAIN, **settings)
