"""What a method may change in how it reads a feature map. Only the recipe changes any of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

if TYPE_CHECKING:
    from cbmlib.methods.recipe.locator import GridROIs, Locator


class FeatureHooks(nn.Module):
    """The hooks of a method that reads whole feature maps, and does not locate a lesion."""

    def __init__(self) -> None:
        super().__init__()
        self.locator: Locator | None = None  # `fit` teaches it from the ROIs, before all else

    def condense(self, features: Tensor) -> Tensor:
        """What to keep of a frozen backbone's maps. The method must take it in their place."""
        return features

    def look(self, features: Tensor, grid_rois: GridROIs | None) -> Tensor:
        """Condense the maps. A method with a locator looks where these ROIs say."""
        return self.condense(features)

    def overview(self, features: Tensor) -> Tensor:
        """The backbone's mean over the whole image (B, C), from a map or what `condense` kept."""
        return features.mean(dim=(2, 3))
