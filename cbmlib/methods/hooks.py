"""What a method may change in how it reads a feature map. Only the recipe changes any of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from torch import Tensor, nn

from cbmlib.errors import InputError

if TYPE_CHECKING:
    from cbmlib._features.backbones import Backbone
    from cbmlib._guards.source import Source
    from cbmlib.data.dataset import Dataset
    from cbmlib.methods.recipe.locator import GridROIs, Locator
    from cbmlib.methods.recipe.propagation import Propagation
    from cbmlib.settings import TrainingSettings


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

    def condense_at(self, features: Tensor, grid_rois: GridROIs | None) -> Tensor:
        """As `condense`. A method with a locator looks where these ROIs say."""
        return self.condense(features)

    def channel_means(self, features: Tensor) -> Tensor:
        """The backbone's mean over the whole image (B, C), from a map or what `condense` kept."""
        return features.mean(dim=(2, 3))

    def propagation(self, chunks: list[Tensor], error_rate: float) -> Propagation:
        """How an expert's answer on one of these images would move its other concepts."""
        raise InputError(
            "Only the recipe can propagate an answer. This method does not model how the concepts "
            "go with each class. Leave propagate out, or train the recipe."
        )
