"""The one training loop. It never asks which method it trains."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from cbmlib._features.backbones import Backbone
from cbmlib._features.devices import on_one_thread_if_frozen, seed_on
from cbmlib.methods.base import Method, Stage
from cbmlib.settings import TrainingSettings
from cbmlib.training._inputs import Splits, prepare
from cbmlib.training._optimizer import build_optimizer, build_scaler
from cbmlib.training.state import TrainingState


class Trainer:
    """Trains a method, and the backbone under it unless that is frozen."""

    def __init__(
        self, backbone: Backbone, method: Method, splits: Splits, settings: TrainingSettings
    ) -> None:
        self.backbone = backbone
        self.method = method
        self.splits = splits
        self.settings = settings
        self.weights = nn.ModuleDict({"method": method})  # all that training changes
        if not settings.frozen:
            self.weights["backbone"] = backbone
        self.stages = method.stages()  # most methods have one
        if settings.head_first:
            self.stages = [replace(s, tunes_backbone=False) for s in self.stages] + self.stages
        frozen = settings.frozen or settings.head_first
        self.train, self.val = splits.features(backbone, method, settings, frozen)
        prepare(method, self.train)

    def epochs(self, state: TrainingState) -> Iterator[None]:
        """Train on from `state`, keeping it up to date. Yields after each epoch."""
        backbone = self.backbone
        method = self.method
        settings = self.settings
        for stage in self.stages[state.stage :]:
            frozen = settings.frozen or not stage.tunes_backbone
            # In a later stage, the features of an earlier one may be out of date.
            if frozen != self.train.frozen or (state.stage and settings.head_first):
                self.train, self.val = self.splits.features(backbone, method, settings, frozen)
            self.optimizer = build_optimizer(stage, self.train, state)
            self.scaler = build_scaler(self.train, state)

            while not state.finished(settings):
                seed_on(backbone.device, state.seed_of_epoch(settings))
                method.before_epoch(self.train.training_set())
                train_terms = self.train_epoch(stage, state.epoch)
                state.record(stage.name, train_terms, self.validate(stage), self.weights, settings)
                state.optimizer = self.optimizer.state_dict()["state"]
                state.scaler = self.scaler.state_dict()
                yield

            self.weights.load_state_dict(state.kept_weights)
            state.begin_next_stage()
        self.weights.eval().zero_grad()

    @on_one_thread_if_frozen
    def train_epoch(self, stage: Stage, epoch: int) -> dict[str, float]:
        """Take one gradient step for each batch, and return the mean of each term of the loss."""
        train = self.train
        settings = self.settings
        count = len(self.train.labels)
        self.method.train()
        # A head that is trained already would lose its features if their normalisation changed.
        self.backbone.train(not (train.frozen or settings.head_first))
        warmed_up = settings.head_first and not train.frozen  # so no loss ramps up again
        # Batches of even size: a last batch of one image would upset batch normalisation.
        batches = torch.randperm(count).tensor_split(math.ceil(count / settings.batch_size))
        totals: dict[str, Any] = defaultdict(float)
        for step, rows in enumerate(batches):
            done = (epoch + step / len(batches)) / settings.epochs
            if settings.schedule == "cosine":
                for group in self.optimizer.param_groups:
                    group["lr"] = group["initial_lr"] * (1 + math.cos(math.pi * done)) / 2

            batch = train.batch(train.for_training(rows), rows, stage, 1 if warmed_up else done)
            terms = self.method.losses(batch)
            loss: Any = sum(terms.values())
            self.optimizer.zero_grad()
            self.scaler.scale(loss).backward()  # only float16 is really scaled
            self.scaler.step(self.optimizer)
            self.scaler.update()

            for name, term in terms.items():
                totals[name] += term.detach()  # stays on the device until the epoch ends
        return {name: total.item() / len(batches) for name, total in totals.items()}

    @on_one_thread_if_frozen
    @torch.no_grad()
    def validate(self, stage: Stage) -> dict[str, np.ndarray]:
        """Each term of each validation image's loss. A term that no image has is left out."""
        self.method.eval()
        if self.val is None:
            return {}
        terms: dict[str, np.ndarray] = {}
        start = 0
        count = len(self.val.labels)
        for maps in self.val.maps():
            rows = start + torch.arange(len(maps))
            losses = self.method.validation_losses(self.val.batch(maps, rows, stage))
            for name, values in losses.items():
                terms.setdefault(name, np.zeros(count))[rows.numpy()] = values.cpu().numpy()
            start += len(maps)
        return terms
