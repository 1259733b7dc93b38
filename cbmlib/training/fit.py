"""`fit`: check what was asked, build the model, and run the loop."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from cbmlib._features.devices import choose_device, memory_advice, private_random_state
from cbmlib._features.pretrained import create_backbone
from cbmlib._features.threads import one_thread
from cbmlib._guards.novelty import SAMPLE
from cbmlib._guards.provenance import Provenance
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.errors import InputError
from cbmlib.methods import METHODS
from cbmlib.methods.base import ConceptMethod
from cbmlib.methods.recipe.rois import marks_of
from cbmlib.metrics.clinical import check_both_kinds, plan_decision
from cbmlib.metrics.predictions import owners_of
from cbmlib.model import Model
from cbmlib.settings.training import FIRST_DEFAULTS
from cbmlib.training._arguments import resolve, warn_of_cem
from cbmlib.training._checkpoints import (
    backbone_to_resume,
    begun_in_format_1,
    identify,
    resume,
    save_checkpoint,
)
from cbmlib.training.features import Feed
from cbmlib.training.loop import Trainer
from cbmlib.training.state import Progress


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
    positive: str | None = None,
    sensitivity: float | None = None,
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
        positive: The class to look for, such as "malignant". The scores then include its
            sensitivity, specificity, PPV, NPV and Brier score.
        sensitivity: Choose a threshold for the positive class that reaches this sensitivity on
            `val`, and save it with the model. By default, the likeliest class is the diagnosis.
        **settings: Those of `TrainingSettings`, such as `frozen`, `epochs` and `seed`, and the
            method's own.
    """
    path = Path(checkpoint).expanduser() if checkpoint else None
    if path and path.is_dir():
        raise InputError(f"The checkpoint {path} is a folder. Give the path of a file.")
    if earlier_run := path and begun_in_format_1(path):
        method, settings = _as_it_began(earlier_run, method, preset, settings)
        train = replace(train, rois=None)  # which that release did not read
    method, usual, training, own = resolve(method, backbone, preset, settings)
    if backbone is None:
        backbone = backbone_to_resume(path, usual) if path else usual
    _check_labels(train, method)
    val = val.recoded(train.schema, train.classes) if val is not None and len(val) else None
    decision = plan_decision(positive, sensitivity, train.classes)
    check_both_kinds(val.labels if val else np.zeros(0), decision)
    device = choose_device(device)
    progress = progress and not os.environ.get("TQDM_DISABLE")

    with private_random_state(device), memory_advice(training.batch_size, training.image_size):
        torch.manual_seed(training.seed)
        network = create_backbone(backbone, training)
        if earlier_run:
            network.preprocessing = replace(network.preprocessing, format_1=True)
        else:
            network.preprocessing = replace(network.preprocessing, grey_range=train.grey_range)
        torch.manual_seed(training.seed)  # the same layers, however the backbone was built
        has_rois = bool(train.rois)
        model = Model(network, method, own, training, train.schema, train.classes, has_rois)
        model.to(device)
        run = identify(model, train, val) if path else {}
        if model.method.locator:
            marked = train.subset(train.has_roi)
            marks = marks_of(marked.rois or [], marked.images, network)
            model.method.locator.fit(model.feature_maps(marked), marks)
        trainer = Trainer(network, model.method, train, val, training, progress)
        state = resume(path, run, trainer.weights) if path and path.exists() else Progress()
        model._history, model._training_ids = state.history, train.ids
        model.provenance = Provenance.of(train, val)

        total = training.epochs * len(trainer.stages)
        done = len(state.history)
        with tqdm(
            desc=method, total=total, initial=done, unit="epoch", disable=not progress
        ) as bar:
            for _ in trainer.epochs(state):
                if path:
                    save_checkpoint(path, run, trainer.weights, state)
                bar.set_postfix({k: v for k, v in state.history[-1].items() if "loss" in k}, False)
                bar.update()
                if after_epoch:
                    after_epoch(model)
            bar.total = bar.n  # stopping early is no failure
        _learn_what_is_usual(model, train, trainer.feeds[0])
        if val and sensitivity:
            decision = decision.tuned(val.labels, model.class_probabilities(val))
    model.decision = decision
    return model


def _learn_what_is_usual(model: Model, train: Dataset, feed: Feed) -> None:
    rows = np.sort(np.random.default_rng(0).permutation(len(train))[:SAMPLE])
    vectors = torch.cat([model.method.overview(maps).cpu() for maps in feed.feature_maps(rows)])
    with one_thread():
        model.novelty.fit(vectors, torch.from_numpy(owners_of(train)[rows]))


def _check_labels(train: Dataset, method: str) -> None:
    if len(set(train.labels)) < 2:
        raise InputError("The training images must come from two or more classes. Add some.")
    if absent := [name for i, name in enumerate(train.classes) if i not in train.labels]:
        warnings.warn(
            f"No training image has the class {', '.join(map(str, absent))}, so the model cannot "
            "learn it. Add images of it to the training set.",
            stacklevel=3,
        )
    if not issubclass(METHODS[method], ConceptMethod):
        return
    if not train.labeled.any():
        raise InputError(
            f"No training image has a concept label, and {method} needs some. Label a few images, "
            "keep a larger share of the labels, or take method='blackbox'."
        )
    blank = np.flatnonzero((train.concepts == MISSING).all(axis=0))
    if unseen := [train.schema.names[column] for column in blank]:
        warnings.warn(
            f"No training image has a label for {', '.join(unseen)}, so what the model says of "
            "these concepts means nothing. Label some images, or leave them out.",
            stacklevel=3,
        )


def _as_it_began(
    run: dict[str, Any], method: str | None, preset: str | None, given: dict[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    """The same call must go on with a run of the first release, whose defaults were other ones."""
    if method is None and preset is None and run["method"] == "cem":
        warn_of_cem("the checkpoint is that of an unfinished CEM")
        method = "cem"
    retuned = {name: run[name] for name in ("learning_rate", "resize")}
    return method, FIRST_DEFAULTS | retuned | given
