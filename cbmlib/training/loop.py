"""The one training loop. It never asks which method it trains."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cbmlib.data.dataset import Dataset
from cbmlib.errors import TrainingError
from cbmlib.features.backbones import Backbone
from cbmlib.features.cache import features_of, in_chunks, squares_of
from cbmlib.features.devices import choose_precision, send
from cbmlib.methods.base import Batch, Method, Stage, TrainingSet
from cbmlib.settings import TrainingSettings
from cbmlib.training.augmentation import augment


@dataclass
class Progress:
    """Where a run stands between two epochs: with the weights, all it takes to go on."""

    stage: int = 0
    epoch: int = 0  # finished in this stage
    best_epoch: int = 0
    best_loss: float = math.inf
    history: list[dict[str, Any]] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    scaler: dict[str, Any] = field(default_factory=dict)


class _Feed:
    """A split, ready for batching: resized images or, for a frozen backbone, its features."""

    def __init__(
        self,
        data: Dataset,
        backbone: Backbone,
        method: Method,
        settings: TrainingSettings,
        bar: bool,
    ) -> None:
        self.backbone, self.frozen, self.style = backbone, settings.frozen, settings.augment
        self.precision = choose_precision(settings.precision, backbone.device)
        self.labels = torch.from_numpy(data.labels).to(backbone.device)
        self.targets = torch.from_numpy(data.schema.to_bits(data.concepts)).to(backbone.device)
        if self.frozen:
            self.inputs = features_of(data.images, backbone, bar, method.condense)
        else:
            self.inputs = squares_of(data.images, backbone.preprocessing, bar)

    def feature_maps(self) -> Iterator[Tensor]:
        """Of all images in order, without augmentation or gradient."""
        chunks = in_chunks(self.inputs)
        if self.frozen:
            return (send(torch.from_numpy(chunk), self.backbone.device) for chunk in chunks)
        return self.backbone.scan(chunks, self.precision)

    def training_features(self, rows: Tensor) -> Tensor:
        inputs = np.asarray(self.inputs[rows.numpy()])
        if self.frozen:
            return send(torch.from_numpy(inputs), self.backbone.device)
        pixels = augment(self.backbone.load(inputs), self.style)
        with self.backbone.autocast(self.precision):
            features = self.backbone(pixels)
        return features.float()  # the methods are cheap, and some need all 32 bits

    def batch(self, features: Tensor, rows: Tensor, stage: Stage, progress: float = 1.0) -> Batch:
        rows = send(rows, self.backbone.device)
        return Batch(features, self.labels[rows], self.targets[rows], rows, stage.name, progress)

    def training_set(self) -> TrainingSet:
        return TrainingSet(self.targets, self.feature_maps, self.frozen, self.labels)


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
        self.feeds = self._feeds(settings.frozen)
        method.prepare(self.feeds[0].training_set())

    def _feeds(self, frozen: bool) -> list[_Feed]:
        settings = replace(self.settings, frozen=frozen)
        return [_Feed(data, self.backbone, self.method, settings, self.bar) for data in self.splits]

    def epochs(self, progress: Progress) -> Iterator[None]:
        """Train on from `progress`, keeping it up to date. Yields after each epoch."""
        settings, stages = self.settings, self.method.stages()
        for stage in stages[progress.stage :]:
            frozen = settings.frozen or not stage.tunes_backbone
            if frozen != self.feeds[0].frozen:
                self.feeds = self._feeds(frozen)
            optimizer = self._optimizer(stage, frozen, progress.optimizer)
            # float16 gradients underflow unless the loss is scaled up first.
            scaled = self.feeds[0].precision == torch.float16 and not frozen
            scaler = torch.amp.GradScaler(self.backbone.device.type, enabled=scaled)
            if progress.scaler:
                scaler.load_state_dict(progress.scaler)

            while progress.epoch < min(settings.epochs, progress.best_epoch + settings.patience):
                # Seeded by its number, an epoch is the same whether or not the run was resumed.
                seeds = np.random.SeedSequence([settings.seed, progress.stage, progress.epoch])
                torch.manual_seed(int(seeds.generate_state(1)[0]))
                self.method.before_epoch(self.feeds[0].training_set())
                trained = self._train_epoch(stage, progress.epoch, optimizer, scaler)
                self._record(progress, stage, trained, self._validate(stage))
                progress.optimizer = optimizer.state_dict()["state"]
                progress.scaler = scaler.state_dict()
                yield

            self.weights.load_state_dict(progress.best_weights)
            vars(progress).update(vars(Progress(progress.stage + 1, history=progress.history)))
        self.weights.eval().zero_grad()

    def _train_epoch(
        self, stage: Stage, done: int, optimizer: torch.optim.Optimizer, scaler: Any
    ) -> dict[str, float]:
        feed, count = self.feeds[0], len(self.splits[0])
        self.method.train()
        self.backbone.train(not feed.frozen)
        # Batches of even size: a last batch of one image would upset batch normalisation.
        batches = torch.randperm(count).tensor_split(math.ceil(count / self.settings.batch_size))
        totals: dict[str, Any] = defaultdict(float)
        for step, rows in enumerate(batches):
            share = (done + step / len(batches)) / self.settings.epochs
            if self.settings.schedule == "cosine":
                for group in optimizer.param_groups:
                    group["lr"] = group["initial_lr"] * (1 + math.cos(math.pi * share)) / 2
            terms = self.method.losses(feed.batch(feed.training_features(rows), rows, stage, share))
            optimizer.zero_grad()
            scaler.scale(sum(terms.values())).backward()
            scaler.step(optimizer)
            scaler.update()
            for name, term in terms.items():
                totals[name] += term.detach()  # stays on the device until the epoch ends
        return {name: total.item() / len(batches) for name, total in totals.items()}

    @torch.no_grad()
    def _validate(self, stage: Stage) -> dict[str, float]:
        """Each term's mean over the whole split. A term with no labels is left out."""
        self.method.eval()
        parts, start = defaultdict(list), 0
        for feed in self.feeds[1:]:
            for features in feed.feature_maps():
                batch = feed.batch(features, start + torch.arange(len(features)), stage)
                for name, losses in self.method.validation_losses(batch).items():
                    parts[name].append(losses)
                start += len(features)
        terms = {name: torch.cat(losses) for name, losses in parts.items()}
        return {name: losses.mean().item() for name, losses in terms.items() if losses.any()}

    def _record(
        self, progress: Progress, stage: Stage, trained: dict[str, float], held: dict[str, float]
    ) -> None:
        progress.epoch += 1
        sound = all(weight.isfinite().all() for weight in self.method.parameters())
        if not (sound and math.isfinite(sum(trained.values()) + sum(held.values()))):
            raise TrainingError(
                f"The loss became NaN or infinite in epoch {progress.epoch}. Lower learning_rate "
                f"(now {self.settings.learning_rate:g}), or set precision='float32'."
            )
        row: dict[str, Any] = {"stage": stage.name, "epoch": len(progress.history) + 1}
        for split, terms in [("train", trained), ("val", held)]:
            row |= {f"{split}_loss": sum(terms.values())} if terms else {}
            row |= {f"{split}_{name}": value for name, value in terms.items()}
        progress.history.append(row)
        if not held or row["val_loss"] < progress.best_loss:  # unwatched, the latest is best
            progress.best_epoch, progress.best_loss = progress.epoch, row.get("val_loss", math.inf)
            weights = self.weights.state_dict()  # no copy is needed of what each epoch replaces
            progress.best_weights = {k: v.clone() for k, v in weights.items()} if held else weights

    def _optimizer(
        self, stage: Stage, frozen: bool, state: dict[int, dict[str, Tensor]]
    ) -> torch.optim.Optimizer:
        settings = self.settings
        rates = {stage.layers: settings.learning_rate}
        if not frozen:
            rates[self.backbone] = settings.learning_rate * settings.backbone_rate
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
