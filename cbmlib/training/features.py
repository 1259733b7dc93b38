"""A split, as the layers that learn read it: cached feature maps, or images for a backbone."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from cbmlib._features.arrays import gather, in_chunks
from cbmlib._features.backbones import Backbone
from cbmlib._features.devices import choose_precision, send
from cbmlib.data.dataset import Dataset
from cbmlib.methods.base import Batch, Stage, TrainingSet
from cbmlib.settings import TrainingSettings
from cbmlib.training.augmentation import augment


class Features:
    """One split's labels, and the `inputs` from which its feature maps come."""

    frozen = False

    def __init__(
        self,
        data: Dataset,
        inputs: Iterable[np.ndarray],
        backbone: Backbone,
        settings: TrainingSettings,
    ) -> None:
        self.inputs = gather(inputs, len(data))
        self.backbone = backbone
        self.settings = settings
        self.precision = choose_precision(settings.precision, backbone.device)
        self.labels = torch.from_numpy(data.labels).to(backbone.device)
        self.targets = torch.from_numpy(data.targets).to(backbone.device)
        self.patients = torch.from_numpy(data.patient_ids) if data.patient_ids.any() else None

    def for_training(self, rows: Tensor) -> Tensor:
        """The feature maps (B, C, H, W) for one gradient step."""
        raise NotImplementedError

    def maps(self, rows: np.ndarray | None = None) -> Iterator[Tensor]:
        """The feature maps of these rows or of all, in order, without augmentation or gradient."""
        raise NotImplementedError

    def batch(self, maps: Tensor, rows: Tensor, stage: Stage, progress: float = 1.0) -> Batch:
        rows = send(rows, self.backbone.device)
        return Batch(maps, self.labels[rows], self.targets[rows], rows, stage.name, progress)

    def training_set(self) -> TrainingSet:
        return TrainingSet(self.targets, self.maps, self.frozen, self.labels, self.patients)


class FrozenFeatures(Features):
    """The inputs are the feature maps themselves, which the backbone has computed once."""

    frozen = True

    def for_training(self, rows: Tensor) -> Tensor:
        return send(torch.from_numpy(np.asarray(self.inputs[rows.numpy()])), self.backbone.device)

    def maps(self, rows: np.ndarray | None = None) -> Iterator[Tensor]:
        device = self.backbone.device
        return (send(torch.from_numpy(chunk), device) for chunk in in_chunks(self.inputs, rows))


class TunedFeatures(Features):
    """The inputs are resized images, which pass through the backbone in every step."""

    def for_training(self, rows: Tensor) -> Tensor:
        pixels = self.backbone.load(np.asarray(self.inputs[rows.numpy()]))
        pixels = augment(pixels, self.settings.augment)
        with self.backbone.autocast(self.precision):
            maps = self.backbone(pixels)
        return maps.float()  # the methods are cheap, and some need all 32 bits

    def maps(self, rows: np.ndarray | None = None) -> Iterator[Tensor]:
        return self.backbone.scan(in_chunks(self.inputs, rows), self.precision)
