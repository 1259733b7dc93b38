"""`fit`: build a backbone and a method, and train them epoch by epoch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cbmlib.data.dataset import Dataset
from cbmlib.methods import METHODS
from cbmlib.methods.base import Sizes
from cbmlib.model import Model
from cbmlib.training import _steps as steps
from cbmlib.training._arguments import resolve
from cbmlib.training._checkpoint import Checkpoint
from cbmlib.training.loop import Trainer
from cbmlib.training.threshold import inner_predictions, pooled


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
    positive: str | list[str] | None = None,
    sensitivity: float | None = None,
    transfer_from: Dataset | None = None,
    **settings: Any,
) -> Model:
    """Train a model.

    Args:
        train: The training images. Some, or all, have concept labels. If some have ROIs, the
            recipe learns from them where to look; the other methods do not use them.
        val: Guards against overfitting: see the setting `keep`. Without it, the last weights
            are kept.
        method: "blackbox", "cbm", "cem", "cbm+ssl", "cem+ssl", "sscbm", "hypercbm", "procosa"
            or "recipe". With no method and no preset, it is the recipe.
        backbone: A timm name (also "hf-hub:owner/name"), a transformers name, or a module that
            turns normalised images into a feature map. By default "facebook/dinov2-small" for
            the pretrained recipe, and otherwise "resnet18".
        preset: A paper's settings: "sscbm", "hypercbm-breast", "hypercbm-pas",
            "hypercbm-skincon" or "procosa". With "-code" at its end, a HyperCBM preset trains as
            the authors' code does. Other arguments override a preset.
        device: By default CUDA if torch can use it, then Apple's MPS, then the CPU.
        checkpoint: A file to save the run to after each epoch. If it exists, the run goes on from
            it and ends as if it had never stopped.
        progress: Show a progress bar.
        after_epoch: Called with the model after each epoch.
        positive: The class to look for, such as "malignant", or several. The scores then include
            sensitivity, specificity, PPV, NPV and Brier score. The threshold is then the mean risk
            in `train`, which is about its prevalence. With no such class, the likeliest one wins.
        sensitivity: Choose a threshold that reaches this on new cases, on average. That takes three
            more fits, which cross-validate the patients of `train` and `val`.
        transfer_from: Another dataset, such as "varied_phantom", on which the recipe first learns
            the concepts that have the same names as ours. Our labels decide how far to trust that.
        **settings: Those of `TrainingSettings`, such as `frozen`, `epochs` and `seed`, and the
            method's own.
    """
    stored = Checkpoint(checkpoint)
    plan = resolve(method, backbone, preset, settings)  # the arguments, with all defaults
    splits = steps.check_data(plan, train, val, transfer_from, progress)
    train = splits.train
    decision = steps.check_decision(splits, positive, sensitivity)

    with steps.seeded_on(device, plan) as device:
        network = steps.build_backbone(plan, train, device, stored.grey_rule)
        channels = network.shape[0]
        sizes = Sizes(channels, train.schema, len(train.classes), network.depths, bool(train.rois))
        layers = METHODS[plan.method](sizes, plan.own).to(device)  # such as a HyperCBM
        steps.check_room(network, layers, len(train), plan)
        layers.before_training(network, train, splits.source, plan.training)

        trainer = Trainer(network, layers, splits, plan.training)
        state = stored.resume(plan.method, trainer)
        model = Model(network, layers, steps.record_of(plan, splits, state), decision)
        for _ in steps.with_bar(trainer.epochs(state), plan.method, trainer, state):
            stored.save(trainer, state)
            if after_epoch:
                after_epoch(model)
        steps.fit_novelty(model, trainer)

    if sensitivity:
        choices = {"method": method, "backbone": backbone, "preset": preset, "device": device}
        settings |= choices | {"transfer_from": splits.source, "progress": False}
        held_out = inner_predictions(pooled(train, splits.val), partial(fit, **settings))
        model.decision = held_out.tune(decision)
    elif decision.positive is not None:
        model.decision = decision.at_mean_risk(model.predictions(train).cases.probabilities)
    return model
