"""A split, ready for batching."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from cbmlib._features.arrays import gather, in_chunks
from cbmlib._features.backbones import Backbone
from cbmlib._features.blocks import before_last_blocks, last_blocks
from cbmlib._features.cache import cached_features
from cbmlib._features.devices import choose_precision, send
from cbmlib._features.preprocessing import CHUNK
from cbmlib.data.dataset import Dataset
from cbmlib.methods.base import Batch, Method, Stage, TrainingSet
from cbmlib.metrics.predictions import owners_of
from cbmlib.settings import TrainingSettings
from cbmlib.training.augmentation import augment


class Feed:
    """What the layers that learn will read: resized images, or the frozen layers' features."""

    def __init__(
        self,
        data: Dataset,
        backbone: Backbone,
        method: Method,
        settings: TrainingSettings,
        frozen: bool,
        bar: bool,
    ) -> None:
        self.backbone, self.frozen, self.style = backbone, frozen, settings.augment
        self.precision = choose_precision(settings.precision, backbone.device)
        self.labels = torch.from_numpy(data.labels).to(backbone.device)
        self.targets = torch.from_numpy(data.schema.to_bits(data.concepts)).to(backbone.device)
        owners = owners_of(data)
        self.patients = torch.from_numpy(owners) if owners.any() else None
        self.blocks = None
        if self.frozen:
            precision = getattr(torch, settings.prediction_precision)
            learned = method.locator is not None
            chunks = cached_features(data.images, backbone, precision, method.condense, learned)
        elif settings.tuned_blocks:
            self.blocks = last_blocks(backbone, settings.tuned_blocks)
            early = before_last_blocks(backbone, settings.tuned_blocks)
            chunks = cached_features(data.images, early)
        else:
            chunks = backbone.preprocessing.squares(data.images)
        if bar:
            total = math.ceil(len(data) / CHUNK)
            # A notebook cannot move the cursor up to a second bar, so both use one line.
            chunks = iter(tqdm(chunks, "Reading images", total, leave=False, position=0))
        self.inputs = gather(chunks, len(data))

    def feature_maps(self, rows: np.ndarray | None = None) -> Iterator[Tensor]:
        """Of these rows or all, in order, without augmentation or gradient."""
        chunks = in_chunks(self.inputs, rows)
        if self.frozen:
            return (send(torch.from_numpy(chunk), self.backbone.device) for chunk in chunks)
        if self.blocks is not None:
            return self._scan_blocks(chunks)
        return self.backbone.scan(chunks, self.precision)

    @torch.no_grad()
    def _scan_blocks(self, chunks: Iterator[np.ndarray]) -> Iterator[Tensor]:
        self.backbone.eval()
        for chunk in chunks:
            yield self._through_blocks(chunk)

    def _through_blocks(self, inputs: np.ndarray) -> Tensor:
        assert self.blocks is not None
        maps = send(torch.from_numpy(inputs), self.backbone.device)
        with self.backbone.autocast(self.precision):
            return self.blocks(maps.contiguous(memory_format=self.backbone.memory_format)).float()

    def training_features(self, rows: Tensor) -> Tensor:
        inputs = np.asarray(self.inputs[rows.numpy()])
        if self.frozen:
            return send(torch.from_numpy(inputs), self.backbone.device)
        if self.blocks is not None:
            return self._through_blocks(inputs)
        pixels = augment(self.backbone.load(inputs), self.style)
        with self.backbone.autocast(self.precision):
            features = self.backbone(pixels)
        return features.float()  # the methods are cheap, and some need all 32 bits

    def batch(self, features: Tensor, rows: Tensor, stage: Stage, progress: float = 1.0) -> Batch:
        rows = send(rows, self.backbone.device)
        return Batch(features, self.labels[rows], self.targets[rows], rows, stage.name, progress)

    def training_set(self) -> TrainingSet:
        return TrainingSet(self.targets, self.feature_maps, self.frozen, self.labels, self.patients)
