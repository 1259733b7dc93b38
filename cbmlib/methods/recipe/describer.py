"""The recipe's first two steps: from an image to the summary that its regressions read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cbmlib._features.backbones import Backbone
from cbmlib._features.cache import cached_summaries
from cbmlib._images.decoding import ImageSource
from cbmlib.methods.base import ConceptMethod, Sizes
from cbmlib.methods.hooks import View
from cbmlib.methods.recipe.crop import CROP_REGIONS
from cbmlib.methods.recipe.locator import GridROIs, Locator
from cbmlib.methods.recipe.summary import WINDOWS, standardization, summarize, windows
from cbmlib.methods.recipe.views import cropped, located
from cbmlib.settings.methods import RecipeSettings

_LESION_REGIONS = 4


class Describer(ConceptMethod):
    """A summary has a mean and a spread for each region and channel.

    The last region is the whole image, unless the model crops. Then the whole image's means follow
    the summary, only to tell whether the image is unfamiliar.
    """

    def __init__(self, sizes: Sizes, settings: RecipeSettings) -> None:
        locates = sizes.has_rois and settings.pooling == "windows"
        crops = locates and settings.crop
        regions = CROP_REGIONS if crops else _LESION_REGIONS if locates else len(WINDOWS)
        super().__init__(replace(sizes, channels=2 * regions * sizes.channels), settings)
        self.summary_shape = 2, regions, sizes.channels
        self.scale = torch.ones_like(self.center)
        self.crops = crops
        self.locator = Locator(sizes.channels) if locates else None

    def views(
        self,
        images: Sequence[ImageSource],
        backbone: Backbone,
        precision: torch.dtype,
        grid_rois: GridROIs | None = None,
    ) -> Iterator[View]:
        if self.locator is None:
            return super().views(images, backbone, precision)
        whole = located(self.locator, images, backbone, precision, grid_rois)
        return cropped(whole, images, backbone, precision) if self.crops else whole

    def condensed(
        self, images: Sequence[ImageSource], backbone: Backbone, precision: torch.dtype
    ) -> Iterator[np.ndarray]:
        if self.locator is None:
            return super().condensed(images, backbone, precision)

        def compute(missing: Sequence[ImageSource]) -> Tensor:
            return torch.cat(list(map(self.condense_at, self.views(missing, backbone, precision))))

        kind = "crop" if self.crops else "whole"
        size = self.sizes.channels + self.crops * self.summary_shape[2]
        return cached_summaries(images, backbone, precision, self.locator, kind, size, compute)

    def regions(self, features: Tensor) -> Tensor:
        """The weights (B, R, H * W) under which each whole image's map is summarised."""
        if self.locator:
            return self.locator(features).regions()[:, : self.summary_shape[1]]
        central = windows(features.shape[2], features.shape[3], features.device)
        return central.expand(len(features), -1, -1)

    def condense_at(self, view: View) -> Tensor:
        regions = self.regions(view.features) if view.regions is None else view.regions
        summaries = summarize(view.features, regions)
        if not self.crops:
            return summaries
        means = view.features.mean(dim=(2, 3)) if view.channel_means is None else view.channel_means
        return torch.cat([summaries, means], dim=1)

    def condense(self, features: Tensor) -> Tensor:
        return self.condense_at(View(features)) if features.ndim == 4 else features

    def summaries(self, features: Tensor) -> Tensor:
        return self.condense(features)[:, : self.sizes.channels]

    def channel_means(self, features: Tensor) -> Tensor:
        if self.crops:
            return self.condense(features)[:, self.sizes.channels :]
        return self.summaries(features).unflatten(1, self.summary_shape)[:, 0, -1]

    def average_features(self, channel_means: Tensor) -> Tensor:
        return self.center[None]

    def pool(self, features: Tensor) -> Tensor:
        return (self.summaries(features) - self.center) / self.scale

    def locations(self, features: Tensor) -> Tensor:
        return features.permute(0, 2, 3, 1) - self.center.view(self.summary_shape)[0, -1]

    def standardize(self, feature_maps: Iterable[Tensor], images: int) -> Tensor:
        """Summaries (N, P, d) in parts of a length near 1: one a statistic, region and depth.

        They are on the CPU, and there is only ever one copy of them, since it may take gigabytes.
        """
        summaries = torch.empty(images, self.sizes.channels)
        start = 0
        for features in feature_maps:
            summaries[start : start + len(features)] = self.summaries(features).cpu()
            start += len(features)
        center = summaries.mean(dim=0)
        summaries.sub_(center)
        parts = 2 * self.summary_shape[1] * self.sizes.depths
        scale = standardization(summaries, parts)
        if self.settings.pooling == "mean":
            is_read = torch.zeros(self.summary_shape, dtype=torch.bool)
            is_read[0, -1] = True
            scale = scale.where(is_read.flatten(), torch.inf)
        self.center = center.to(self.center.device)
        self.scale = scale.to(self.center.device)
        return summaries.div_(scale).unflatten(1, (parts, -1))
