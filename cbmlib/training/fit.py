"""`fit`: check what was asked, build the model, and run the loop."""

import os
import warnings
from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
from torch import nn
from tqdm.auto import tqdm

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.errors import InputError, check_choice
from cbmlib.features import cache
from cbmlib.features.devices import choose_device, memory_advice, private_random_state
from cbmlib.features.pretrained import create_backbone
from cbmlib.methods import METHODS
from cbmlib.methods.base import ConceptMethod, Method
from cbmlib.model import Model
from cbmlib.settings import Settings, TrainingSettings
from cbmlib.training.checkpoints import method_of, resume, save_checkpoint
from cbmlib.training.loop import Progress, Trainer
from cbmlib.training.presets import PRESETS


def fit(
    train: Dataset,
    val: Dataset | None = None,
    *,
    method: str | None = None,
    backbone: str | nn.Module | None = None,
    preset: str | None = None,
    device: str | torch.device | None = None,
    checkpoint: str | Path | None = None,
    progress: bool = True,
    after_epoch: Callable[[Model], object] | None = None,
    **settings: Any,
) -> Model:
    """Train a model.

    Args:
        train: The training images. Some, or all, have concept labels.
        val: Decides when to stop and which epoch's weights to keep. Without it, all epochs run.
        method: "blackbox", "cbm", "cem", "cbm+ssl", "cem+ssl", "sscbm", "hypercbm", "procosa"
            or "recipe". By default the one that we recommend, which may change between releases:
            "recipe"; or "cem" if you give a setting that only a CEM has, or one for training
            the backbone, or an untrained backbone or a module without `frozen=True`.
        backbone: A timm name, a transformers name, or a module that turns normalised images into
            a feature map. By default "facebook/dinov2-small" for the pretrained recipe, and
            otherwise "resnet18".
        preset: A paper's settings: "sscbm", "hypercbm-breast", "hypercbm-pas",
            "hypercbm-skincon" or "procosa". Other arguments override it.
        device: By default CUDA if there is one, then Apple's MPS, then the CPU.
        checkpoint: A file to save the run to after each epoch. If it exists, the run goes on from
            it and ends as if it had never stopped.
        progress: Show a progress bar.
        after_epoch: Called with the model after each epoch.
        **settings: Those of `TrainingSettings`, such as `frozen`, `epochs` and `seed`, and the
            method's own.
    """
    if method is None and preset is None and checkpoint and method_of(Path(checkpoint)) == "cem":
        method = "cem"  # once the default, so the call that began the run may have named none
    method, backbone, training, own = resolve(method, backbone, preset, settings)
    _check_labels(train, method)
    if checkpoint and Path(checkpoint).is_dir():
        raise InputError(f"The checkpoint {checkpoint} is a folder. Give the path of a file.")
    val = val.recoded(train.schema, train.classes) if val is not None and len(val) else None
    place = choose_device(device)
    progress = progress and not os.environ.get("TQDM_DISABLE")

    with private_random_state(place), memory_advice(training.batch_size, training.image_size):
        torch.manual_seed(training.seed)
        network = create_backbone(backbone, training)
        torch.manual_seed(training.seed)  # the same layers, however the backbone was built
        model = Model(network, method, own, training, train.schema, train.classes).to(place)
        run = _identify(model, train, val) if checkpoint else {}
        trainer = Trainer(network, model.method, train, val, training, progress)
        state = Progress()
        if checkpoint and Path(checkpoint).exists():
            state = resume(Path(checkpoint), run, trainer.weights)
        model._history, model._training_ids = state.history, train.ids

        total = training.epochs * len(model.method.stages())
        done = len(state.history)
        with tqdm(
            desc=method, total=total, initial=done, unit="epoch", disable=not progress
        ) as bar:
            for _ in trainer.epochs(state):
                if checkpoint:
                    save_checkpoint(Path(checkpoint), run, trainer.weights, state)
                bar.set_postfix({k: v for k, v in state.history[-1].items() if "loss" in k}, False)
                bar.update()
                if after_epoch:
                    after_epoch(model)
            bar.total = bar.n  # stopping early is no failure
    return model


def recommended(backbone: str | nn.Module | None, given: dict[str, Any]) -> str:
    """The recipe, unless the call is about training a backbone or sets what only a CEM has."""
    cem, recipe = ({f.name for f in fields(METHODS[name].Settings)} for name in ("cem", "recipe"))
    if given.keys() & (cem ^ recipe):
        return "cem" if given.keys() & (cem - recipe) else "recipe"
    untrained = isinstance(backbone, nn.Module) or given.get("pretrained") is False
    tuned = untrained or given.keys() & {"frozen", "augment", "backbone_rate", "precision"}
    return "cem" if tuned and not given.get("frozen") else "recipe"


def method_and_backbone(
    method: str | None, backbone: str | nn.Module | None, preset: str | None, given: dict[str, Any]
) -> tuple[str, str | nn.Module]:
    """Those that were named, or else the preset's, or else the ones that we recommend."""
    if preset is not None:
        check_choice("preset", preset, PRESETS)
    paper = PRESETS.get(preset or "")
    if method is None:
        method = paper.method if paper else recommended(backbone, given)
    check_choice("method", method, METHODS)
    if backbone is None:  # untrained weights need no download, but a transformer's layout would
        usual = METHODS[method].backbone if given.get("pretrained", True) else Method.backbone
        backbone = paper.backbone if paper else usual
    return method, backbone


def resolve(
    method: str | None, backbone: str | nn.Module | None, preset: str | None, given: dict[str, Any]
) -> tuple[str, str | nn.Module, TrainingSettings, Settings]:
    """The method, the backbone, the loop's settings and the method's, all checked."""
    method, backbone = method_and_backbone(method, backbone, preset, given)
    paper, kind = PRESETS.get(preset or ""), METHODS[method].Settings
    shared, own = ([setting.name for setting in fields(k)] for k in (TrainingSettings, kind))
    for name in given:
        check_choice(f"setting of {method}:", name, shared + own)
    if paper:  # another method takes the paper's training, as its baselines did
        given = paper.shared | (paper.own if method == paper.method else {}) | given
    given = METHODS[method].defaults | given
    training = TrainingSettings(**{name: given[name] for name in shared if name in given})
    return method, backbone, training, kind(**{name: given[name] for name in own if name in given})


def _check_labels(train: Dataset, method: str) -> None:
    if len(set(train.labels)) < 2:
        raise InputError("The training images must come from two or more classes. Add some.")
    if not issubclass(METHODS[method], ConceptMethod):
        return
    if not train.labeled.any():
        raise InputError(
            f"No training image has a concept label, and {method} needs some. Label a few images, "
            "keep a larger share of the labels, or take method='blackbox'."
        )
    seen = (train.concepts != MISSING).any(axis=0)
    if unseen := [name for name, any_ in zip(train.schema.names, seen, strict=True) if not any_]:
        warnings.warn(
            f"No training image has a label for {', '.join(unseen)}, so what the model says of "
            "these concepts means nothing. Label some images, or leave them out.",
            stacklevel=3,
        )


def _identify(model: Model, train: Dataset, val: Dataset | None) -> dict[str, Any]:
    """All that decides how a run ends, so that a checkpoint serves no other."""
    parts: list[object] = [model.classes, model.schema.bit_names]
    for data in filter(None, [train, val]):
        parts += [cache.digest_images(data.images), data.labels, data.concepts]
    return {
        "method": model.method_name,
        "backbone": [model.backbone.blueprint["name"], cache.digest_weights(model.backbone)],
        "data": cache.digest(parts),
        **asdict(model.training_settings),
        **asdict(model.method.settings),
    }
