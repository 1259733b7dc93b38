"""Each mistake gets one message that says what to do."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers
from tiny import CONCEPT_METHODS, VARIANTS, toy_backbone, toy_data, toy_fit
from torch import nn

from cbmlib import InputError, TrainingError

DATA = toy_data(16)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "hyper-cbm"}, "Unknown method 'hyper-cbm'. Did you mean 'hypercbm'.*procosa"),
        ({"method": "CEM"}, "Did you mean 'cem'"),
        ({"preset": "hypercbm"}, "Unknown preset.*hypercbm-breast"),
        ({"backbone": "resnet19"}, "Unknown backbone 'resnet19'.*'resnet18'"),
        ({"backbone": "resnet18.none"}, "Unknown backbone 'resnet18.none'"),
        ({"epoch": 3}, "Unknown setting.*'epoch'. Did you mean 'epochs'"),
        ({"method": "cbm", "k_min": 3}, "Unknown setting of cbm.*'k_min'"),
        ({"method": "cbm", "mode": "jointly"}, "Did you mean 'joint'"),
        ({"epochs": 0}, "epochs must be a whole number of at least 1, not 0"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"learning_rate": "0.1"}, "learning_rate must be a number"),
        ({"learning_rate": float("nan")}, "learning_rate must be a number"),
        ({"frozen": "no"}, "frozen must be true or false"),
        ({"method": "cem", "randint": 25}, "randint must be a number from 0 to 1"),
        ({"device": "gpu"}, "no device 'gpu'.*cpu"),
        ({"backbone": nn.AdaptiveMaxPool2d(2, return_indices=True)}, "must return one tensor"),
    ],
)
def test_a_wrong_argument(settings, message):
    with pytest.raises(InputError, match=message):
        toy_fit(DATA, **settings)


def test_numpy_numbers_are_good_settings(tmp_path):
    toy_fit(DATA, epochs=np.int64(1), learning_rate=np.float32(0.5)).save(tmp_path)
    assert '"learning_rate": 0.5' in (tmp_path / "model.json").read_text()


@pytest.mark.parametrize(
    ("name", "owner", "loader"),
    [
        ("resnet18", timm, "create_model"),
        ("facebook/dinov2-small", transformers.AutoConfig, "from_pretrained"),
    ],
)
def test_a_failed_download(name, owner, loader, monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("no route\nand a long trace")

    monkeypatch.setattr(owner, loader, fail)
    with pytest.raises(InputError, match=rf"'{name}' \(no route\).*your connection"):
        toy_fit(DATA, backbone=name)


@pytest.mark.parametrize("ratio", [-0.1, 1.01, 10, float("nan")])
def test_a_ratio_out_of_range(ratio):
    with pytest.raises(InputError, match=r"between 0 and 1 \(0.1 means 10%\)"):
        DATA.hide_concepts(ratio)


@pytest.mark.parametrize("method", CONCEPT_METHODS)
def test_no_concept_labels_at_all(method):
    with pytest.raises(InputError, match="No training image has a concept label.*blackbox"):
        toy_fit(DATA.hide_concepts(0), method=method)


@pytest.mark.parametrize("method", CONCEPT_METHODS)
def test_one_concept_without_labels_is_named_in_a_warning(method):
    train = replace(DATA, concepts=np.where([False, True, False, False], -1, DATA.concepts))
    with pytest.warns(UserWarning, match="label for tone,"):
        toy_fit(train, method=method, epochs=1)


def test_a_class_without_a_training_image_is_named_in_a_warning():
    with pytest.warns(UserWarning, match="has the class c,"):
        toy_fit(DATA.subset(DATA.labels < 2), epochs=1)


def test_one_class_only():
    with pytest.raises(InputError, match="two or more classes"):
        toy_fit(DATA.subset(DATA.labels == 1))


@pytest.mark.parametrize(
    ("corrections", "message"),
    [
        ({"stripe": True}, "Unknown concept 'stripe'. Did you mean 'stripes'"),
        ({"tone": "pale"}, "cannot be 'pale'. Choose from: dark, mid, light"),
    ],
)
def test_a_wrong_correction(corrections, message):
    with pytest.raises(InputError, match=message):
        toy_fit(DATA, epochs=1).predict(DATA, corrections)


def test_asking_a_model_for_what_it_cannot_give():
    model = toy_fit(DATA.hide_concepts(0), method="blackbox", epochs=1)
    with pytest.raises(InputError, match="black box has no concepts"):
        model.predict(DATA, {"red": True})
    with pytest.raises(InputError, match="use predict"):
        model.evaluate(DATA.images)
    with pytest.raises(InputError, match="no images"):
        model.predict([])


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_loss_that_turns_nan(variant):
    settings = {"optimizer": "sgd", "learning_rate": 1e30, "batch_size": 4} | VARIANTS[variant]
    with pytest.raises(TrainingError, match=r"NaN or infinite in epoch 1. Lower learning_rate"):
        toy_fit(DATA.hide_concepts(0.5), **settings)


def test_a_backbone_that_turns_nan_in_the_last_step_gives_no_model():
    backbone = toy_backbone()
    backbone.register_forward_hook(
        lambda module, *_: module[0].bias.register_hook(lambda pull: pull / 0 * 0) and None
    )
    with pytest.raises(TrainingError, match="NaN or infinite in epoch 1"):
        toy_fit(DATA, backbone=backbone, epochs=1, batch_size=len(DATA))


def failing_backbone(fail):
    backbone = toy_backbone()
    backbone.register_forward_hook(lambda module, *_: fail() if module.training else None)
    return backbone


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("MPS backend out of memory (MPS allocated: 17 GB)"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate"),
        MemoryError(),
    ],
    ids=["cuda", "mps", "cpu", "numpy"],
)
def test_running_out_of_memory(error):
    def fail():
        raise error

    with pytest.raises(TrainingError, match="16 images at 16 px. Halve batch_size"):
        toy_fit(DATA, backbone=failing_backbone(fail))


def test_another_failure_is_not_called_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="must match"):
        toy_fit(DATA, backbone=failing_backbone(lambda: torch.ones(2) + torch.ones(3)))
