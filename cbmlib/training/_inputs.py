"""Read the splits for a stage of training: from the cache, from the images, or from halfway."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from cbmlib._features.backbones import Backbone
from cbmlib._features.blocks import before_last_blocks, last_blocks
from cbmlib._features.cache import cached_features
from cbmlib._features.devices import one_thread
from cbmlib._features.preprocessing import CHUNK
from cbmlib._features.progress import progress_bar
from cbmlib._guards.source import Source
from cbmlib.data.dataset import Dataset
from cbmlib.methods.base import Method
from cbmlib.settings import TrainingSettings
from cbmlib.training.features import Features, FrozenFeatures, TunedFeatures

_SMALL = 2**24  # numbers; on fewer, further threads cost more than they save


@dataclass(frozen=True)
class Splits:
    """The training and validation images, and any that findings are transferred from."""

    train: Dataset
    val: Dataset | None
    show_bar: bool = False
    source: Source | None = None

    def features(
        self, backbone: Backbone, method: Method, settings: TrainingSettings, frozen: bool
    ) -> tuple[Features, Features | None]:
        """Read both splits for a stage in which the backbone is `frozen` or not."""

        def read(data: Dataset) -> Features:
            kind: type[Features]
            if frozen:
                kind = FrozenFeatures
                precision = getattr(torch, settings.prediction_precision)
                chunks = method.condensed(data.images, backbone, precision)
            elif settings.tuned_blocks:
                early = before_last_blocks(backbone, settings.tuned_blocks)
                kind = _LastBlocksFeatures
                chunks = cached_features(data.images, early)
            else:
                kind = TunedFeatures
                chunks = backbone.preprocessing.squares(data.images)
            # A notebook cannot move the cursor up to a second bar, so both use one line.
            shown = progress_bar(
                chunks,
                self.show_bar,
                total=math.ceil(len(data) / CHUNK),
                desc="Reading images",
                leave=False,
                position=0,
            )
            return kind(data, shown, backbone, settings)

        return read(self.train), None if self.val is None else read(self.val)


def prepare(method: Method, train: Features) -> None:
    """Call `method.prepare` on the training set, with one thread if that is small."""
    with one_thread() if train.frozen and train.inputs.size < _SMALL else nullcontext():
        method.prepare(train.training_set())


class _LastBlocksFeatures(FrozenFeatures):
    """The `inputs` are the cached maps of the layers before the blocks that are fine-tuned."""

    frozen = False

    def for_training(self, rows: Tensor) -> Tensor:
        return self._through_blocks(super().for_training(rows))

    @torch.no_grad()
    def maps(self, rows: np.ndarray | None = None) -> Iterator[Tensor]:
        self.backbone.eval()
        for early in super().maps(rows):
            yield self._through_blocks(early)

    @cached_property
    def _blocks(self) -> nn.Module:
        return last_blocks(self.backbone, self.settings.tuned_blocks)

    def _through_blocks(self, early: Tensor) -> Tensor:
        with self.backbone.autocast(self.precision):
            return self._blocks(early.contiguous(memory_format=self.backbone.memory_format)).float()
