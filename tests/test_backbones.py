"""Networks from timm, from transformers and of the user's own, trained, saved and loaded."""

import json
import shutil
import socket
from contextlib import contextmanager

import numpy as np
import pytest
import timm
import torch
import transformers
from conftest import skip_unless_required
from tiny import same_weights, toy_data, toy_fit
from torch import nn
from toy_methods import close

import cbmlib
from cbmlib import InputError
from cbmlib.features.pretrained import create_backbone
from cbmlib.settings import TrainingSettings

TRAIN, TEST = toy_data(8).hide_concepts(0.5), toy_data(3, seed=1)
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}


@contextmanager
def no_network():
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("the network is blocked")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", refuse)
        patch.setattr(socket, "getaddrinfo", refuse)
        yield
    assert not attempts


def check_round_trip(model, folder, module=None):
    model.save(folder)
    with no_network():
        loaded = cbmlib.load(folder, backbone=module, device="cpu")
    assert same_weights(loaded, model)
    assert loaded.predict(TEST.images).equals(model.predict(TEST.images))


def fit(backbone, **settings):
    defaults = {"method": "hypercbm", "epochs": 1, "image_size": 32, "precision": "float32"}
    return toy_fit(TRAIN, backbone=backbone, **(defaults | settings))


def normalised(model, mean, std):
    squares = np.stack([model.backbone.preprocessing.square(image) for image in TEST.images])
    return torch.tensor((squares / 255 - mean) / std).float().permute(0, 3, 1, 2)


def as_tokens(model):
    return next(model.feature_maps(TEST.images)).flatten(2).mT


@pytest.mark.parametrize(("name", "shape"), [("test_resnet", (96, 1, 1)), ("test_vit", (64, 2, 2))])
def test_timm_networks(name, shape, tmp_path):
    with no_network():
        model = fit(name, pretrained=False)
    assert model.backbone.shape == shape
    check_round_trip(model, tmp_path)


def test_a_timm_vit_gives_its_patch_tokens_in_reading_order():
    model = fit("test_vit", pretrained=False, frozen=True, image_size=48)
    config = timm.get_pretrained_cfg("test_vit")
    tokens = model.backbone.network.forward_features(normalised(model, config.mean, config.std))
    close(as_tokens(model), tokens[:, 1:])


@pytest.mark.parametrize(
    ("kind", "options", "skipped"),
    [("vit", {"intermediate_size": 16}, 1), ("dinov2", {}, 1), ("dinov2_with_registers", {}, 5)],
)
def test_transformers_networks(kind, options, skipped, tmp_path):
    source, mean, std = tmp_path / "source", [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
    config = transformers.AutoConfig.for_model(kind, image_size=48, **SMALL, **options)
    transformers.AutoModel.from_config(config).save_pretrained(source)
    levels = {"image_mean": mean, "image_std": std}
    (source / "preprocessor_config.json").write_text(json.dumps(levels))

    frozen, tuned = fit(str(source), frozen=True), fit(str(source))
    reference = transformers.AutoModel.from_pretrained(source)
    resize = {"interpolate_pos_encoding": True} if kind == "vit" else {}
    tokens = reference(normalised(frozen, mean, std), **resize).last_hidden_state
    close(as_tokens(frozen), tokens[:, skipped:])
    assert not torch.allclose(as_tokens(tuned), as_tokens(frozen))
    shutil.rmtree(source)
    check_round_trip(tuned, tmp_path / "model")


class Tokens(nn.Conv2d):
    def forward(self, images):
        patches = super().forward(images).flatten(2).mT
        return torch.cat([patches.mean(dim=1, keepdim=True), patches], dim=1)


MODULES = {
    "map": (lambda: nn.Conv2d(3, 5, (8, 16), (8, 16)), (5, 4, 2)),
    "tokens": (lambda: Tokens(3, 5, 8, 8), (5, 4, 4)),
    "vector": (lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 5)), (5, 1, 1)),
    "no weights": (lambda: nn.AvgPool2d(8), (3, 4, 4)),
    "fixed weights": (lambda: nn.Conv2d(3, 5, 8, 8).requires_grad_(False), (5, 4, 4)),
}


@pytest.mark.parametrize("method", ["hypercbm", "procosa"])
@pytest.mark.parametrize("kind", MODULES)
def test_a_module_of_your_own(kind, method, tmp_path):
    build, shape = MODULES[kind]
    model = fit(build(), method=method)
    assert model.backbone.shape == shape
    check_round_trip(model, tmp_path, build())


@pytest.mark.parametrize(
    ("name", "size", "shape"),
    [("resnet18", 64, (512, 2, 2)), ("facebook/dinov2-small", 28, (384, 2, 2))],
)
def test_published_weights(name, size, shape, tmp_path):
    try:
        again = create_backbone(name, TrainingSettings(image_size=size))
    except InputError as error:
        skip_unless_required(f"the published weights are out of reach: {error}")
    model = fit(name, frozen=True, image_size=size, seed=1)
    assert model.backbone.shape == shape
    close(model.backbone.probe(), again.probe(), tolerance=1e-3)  # so they are not random
    check_round_trip(model, tmp_path)
