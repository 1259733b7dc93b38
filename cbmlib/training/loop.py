"""The one training loop. It never asks which method it trains."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cbmlib._features.backbones import Backbone
from cbmlib._features.threads import one_thread
from cbmlib.data.dataset import Dataset
from cbmlib.errors import TrainingError
from cbmlib.methods.base import Method, Stage
from cbmlib.settings import TrainingSettings
from cbmlib.training.features import Feed
from cbmlib.training.state import Progress

_SMALL = 2**24  # numbers; on fewer, further threads cost more than they save


class Trainer:
    """Trains a method, and the backbone under it unless that is frozen."""

    def __init__(
        self,
        backbone: Backbone,
        method: Method,
        train: Dataset,
        val: Dataset | None,
        settings: TrainingSettings,
        bar: bool = False,
    ) -> None:
        self.backbone, self.method, self.settings, self.bar = backbone, method, settings, bar
        self.splits = [train] if val is None else [train, val]
        self.weights = nn.ModuleDict({"method": method})  # all that training changes
        if not settings.frozen:
            self.weights["backbone"] = backbone
        self.stages = method.stages()
        if settings.head_first:
            self.stages = [replace(s, tunes_backbone=False) for s in self.stages] + self.stages
        frozen = settings.frozen or settings.head_first
        self.feeds = self._feeds(frozen)
        with one_thread() if frozen and self.feeds[0].inputs.size < _SMALL else nullcontext():
            method.prepare(self.feeds[0].training_set())

    def _feeds(self, frozen: bool) -> list[Feed]:
        model = self.backbone, self.method
        return [Feed(data, *model, self.settings, frozen, self.bar) for data in self.splits]

    def epochs(self, progress: Progress) -> Iterator[None]:
        """Train on from `progress`, keeping it up to date. Yields after each epoch."""
        settings = self.settings
        for stage in self.stages[progress.stage :]:
            frozen = settings.frozen or not stage.tunes_backbone
            # In a later stage, the features of an earlier one may be out of date.
            if frozen != self.feeds[0].frozen or (progress.stage and settings.head_first):
                self.feeds = self._feeds(frozen)
            optimizer = self._optimizer(stage, frozen, progress.optimizer)
            # float16 gradients underflow unless the loss is scaled up first.
            scaled = self.feeds[0].precision == torch.float16 and not frozen
            scaler = torch.amp.GradScaler(self.backbone.device.type, enabled=scaled)
            if progress.scaler:
                scaler.load_state_dict(progress.scaler)

            while not progress.finished(settings):
                # Seeded by its number, an epoch is the same whether or not the run was resumed.
                seeds = np.random.SeedSequence([settings.seed, progress.stage, progress.epoch])
                torch.manual_seed(int(seeds.generate_state(1)[0]))
                self.method.before_epoch(self.feeds[0].training_set())
                with one_thread() if frozen else nullcontext():  # a method's own layers are small
                    train_terms = self._train_epoch(stage, progress.epoch, optimizer, scaler)
                    self._record(progress, stage, train_terms, self._validate(stage))
                progress.optimizer = optimizer.state_dict()["state"]
                progress.scaler = scaler.state_dict()
                yield

            self.weights.load_state_dict(progress.kept_weights)
            progress.begin_next_stage()
        self.weights.eval().zero_grad()

    def _train_epoch(
        self, stage: Stage, done: int, optimizer: torch.optim.Optimizer, scaler: Any
    ) -> dict[str, float]:
        feed, count = self.feeds[0], len(self.splits[0])
        self.method.train()
        # A head that is trained already would lose its features if their normalisation changed.
        self.backbone.train(not (feed.frozen or self.settings.head_first))
        # Batches of even size: a last batch of one image would upset batch normalisation.
        batches = torch.randperm(count).tensor_split(math.ceil(count / self.settings.batch_size))
        totals: dict[str, Any] = defaultdict(float)
        for step, rows in enumerate(batches):
            share = (done + step / len(batches)) / self.settings.epochs
            if self.settings.schedule == "cosine":
                for group in optimizer.param_groups:
                    group["lr"] = group["initial_lr"] * (1 + math.cos(math.pi * share)) / 2
            warmed_up = self.settings.head_first and not feed.frozen
            batch = feed.batch(feed.training_features(rows), rows, stage, 1 if warmed_up else share)
            terms = self.method.losses(batch)
            optimizer.zero_grad()
            scaler.scale(sum(terms.values())).backward()
            scaler.step(optimizer)
            scaler.update()
            for name, term in terms.items():
                totals[name] += term.detach()  # stays on the device until the epoch ends
        return {name: total.item() / len(batches) for name, total in totals.items()}

    @torch.no_grad()
    def _validate(self, stage: Stage) -> dict[str, np.ndarray]:
        """Each term of each validation image's loss. A term that no image has is left out."""
        self.method.eval()
        terms: dict[str, np.ndarray] = {}
        for feed in self.feeds[1:]:
            start = 0
            for features in feed.feature_maps():
                rows = start + torch.arange(len(features))
                losses = self.method.validation_losses(feed.batch(features, rows, stage))
                for name, values in losses.items():
                    term = terms.setdefault(name, np.zeros(len(feed.labels)))
                    term[rows.numpy()] = values.cpu().numpy()
                start += len(features)
        return terms

    def _record(
        self,
        progress: Progress,
        stage: Stage,
        train_terms: dict[str, float],
        val_losses: dict[str, np.ndarray],
    ) -> None:
        progress.epoch += 1
        val_terms = {name: float(losses.mean()) for name, losses in val_losses.items()}
        finite = all(weight.isfinite().all() for weight in self.method.parameters())
        if not (finite and math.isfinite(sum(train_terms.values()) + sum(val_terms.values()))):
            raise TrainingError(
                f"The loss became NaN or infinite in epoch {progress.epoch}. Lower learning_rate "
                f"(now {self.settings.learning_rate:g}), or set precision='float32'."
            )
        row: dict[str, Any] = {"stage": stage.name, "epoch": len(progress.history) + 1}
        for split, terms in [("train", train_terms), ("val", val_terms)]:
            if terms:
                row[f"{split}_loss"] = sum(terms.values())
            row |= {f"{split}_{name}": value for name, value in terms.items()}

        each_image = np.sum(list(val_losses.values()), axis=0) if val_losses else np.zeros(0)
        if progress.judge(each_image, self.settings):
            progress.keep(self.weights.state_dict(), self.settings)
        progress.history.append(row)
        for epoch, of_this_stage in enumerate(progress.history[-progress.epoch :], start=1):
            of_this_stage["kept"] = epoch == progress.kept_epoch

    def _optimizer(
        self, stage: Stage, frozen: bool, state: dict[int, dict[str, Tensor]]
    ) -> torch.optim.Optimizer:
        settings = self.settings
        rates = {stage.layers: settings.learning_rate}
        if not frozen:
            tuned = self.feeds[0].blocks or self.backbone
            rates[tuned] = settings.learning_rate * settings.backbone_rate
        groups: list[dict[str, Any]] = [
            {"params": list(layers.parameters()), "lr": rate, "initial_lr": rate}
            for layers, rate in rates.items()
        ]
        kind: Any = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam}.get(settings.optimizer)
        options: dict[str, Any] = {"weight_decay": settings.weight_decay, "fused": True}
        optimizer = (
            kind(groups, **options) if kind else torch.optim.SGD(groups, momentum=0.9, **options)
        )
        weights = [weight for group in groups for weight in group["params"]]
        if not kind and not state:  # fused SGD leaves these unset if the scaler skips step one
            state = {i: {"momentum_buffer": torch.zeros_like(w)} for i, w in enumerate(weights)}
        # A fused step assumes that each moment is laid out in memory as its weight is.
        moments = {
            index: {
                name: value if name == "step" else torch.empty_like(weights[index]).copy_(value)
                for name, value in saved.items()
            }
            for index, saved in state.items()
        }
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        return optimizer
