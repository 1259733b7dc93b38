"""What a method may change in how it reads a feature map. Only the recipe changes any of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cbmlib._features.cache import cached_features
from cbmlib.errors import InputError

if TYPE_CHECKING:
    from cbmlib._features.backbones import Backbone
    from cbmlib._guards.source import Source
    from cbmlib._images.decoding import ImageSource
    from cbmlib.data.dataset import Dataset
    from cbmlib.methods.recipe.locator import GridROIs, Lesion, Locator
    from cbmlib.methods.recipe.propagation import Propagation
    from cbmlib.settings import TrainingSettings


class View(NamedTuple):
    """The feature maps that a method reads of B images, and where it looks in them."""

    features: Tensor  # (B, C, H, W)
    lesion: Lesion | None = None  # in the whole image
    regions: Tensor | None = None  # (B, R, H * W)
    crops: Tensor | None = None  # (B, 4), if the maps are of those
    channel_means: Tensor | None = None  # (B, C) of the whole image, likewise


class FeatureHooks(nn.Module):
    """The hooks of a method that reads whole feature maps, and does not locate a lesion."""

    # Whether `prepare` fits the bottleneck on all features at once, and the loop only the head.
    fits_bottleneck_first: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()
        self.locator: Locator | None = None

    def before_training(
        self, backbone: Backbone, train: Dataset, source: Source | None, settings: TrainingSettings
    ) -> None:
        """Learn from the ROIs, and from a source to transfer from, before any feature is kept."""
        if source:
            raise InputError('Only the recipe can transfer. Say method="recipe".')

    def condense(self, features: Tensor) -> Tensor:
        """What to keep of a frozen backbone's maps. The method must take it in their place."""
        return features

    def condense_at(self, view: View) -> Tensor:
        """As `condense`. A method with a locator looks where the view says."""
        return self.condense(view.features)

    def views(
        self,
        images: Sequence[ImageSource],
        backbone: Backbone,
        precision: torch.dtype,
        grid_rois: GridROIs | None = None,
    ) -> Iterator[View]:
        """Run the backbone, or read its cache, chunk by chunk."""
        chunks = cached_features(images, backbone, precision)
        return (View(torch.from_numpy(chunk).to(backbone.device)) for chunk in chunks)

    def condensed(
        self, images: Sequence[ImageSource], backbone: Backbone, precision: torch.dtype
    ) -> Iterator[np.ndarray]:
        """What `condense_at` makes of the `views`. That is cached too."""
        return cached_features(images, backbone, precision, self.condense)

    def channel_means(self, features: Tensor) -> Tensor:
        """The backbone's mean over the whole image (B, C), from a map or what `condense` kept."""
        return features.mean(dim=(2, 3))

    def average_features(self, channel_means: Tensor) -> Tensor:
        """The features of one image that is the average of the training images."""
        return channel_means.view(1, -1, 1, 1)

    def propagation(self, features: Tensor, error_rate: float) -> Propagation:
        """What an expert's answer on one of these images would say of its class and concepts."""
        raise InputError(
            "Only the recipe with a side channel can propagate an answer. This model keeps its "
            "concepts apart. Leave propagate out, or train that recipe."
        )
