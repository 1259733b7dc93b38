"""Cut a square around the lesion, so that the backbone sees it larger, and sees no caption.

A crop is x0, y0, x1, y1, in shares of the part of the image that the backbone usually sees. It may
reach past that, so that the lesion stays in its middle.
"""

import math

import torch
from torch import Tensor

from cbmlib.methods.recipe.locator import Lesion

CROP_REGIONS = 3  # the lesion, its rim and its surroundings; the rest may hold a caption
_SIDE = 0.5  # of the side of a square with the image's area, unless the lesion is larger
_GROWTH = 2**0.5
_STEPS = 4  # in a crop's side. Models that nearly agree on a place then share its features.
_FINER = 2  # how many locations of a crop's map lie along one of the whole image's


def crop_around(lesion: Lesion, sizes: Tensor) -> Tensor:
    """Choose the crops (B, 4), in images of these widths and heights (B, 2)."""
    centres, starts, ends = (each * sizes for each in lesion.coordinates().split(2, dim=1))
    usual = _SIDE * sizes.prod(dim=1, keepdim=True).sqrt()
    needed = 2 * torch.maximum(centres - starts, ends - centres).amax(dim=1, keepdim=True)
    growths = ((needed / usual).log() / math.log(_GROWTH)).round().clamp(min=0)
    sides = torch.minimum(usual * _GROWTH**growths, sizes.amax(dim=1, keepdim=True))
    steps = sides / _STEPS
    corners = (centres / steps).round() * steps - sides / 2
    return torch.cat([corners / sizes, (corners + sides) / sizes], dim=1)


def into_crop(maps: Tensor, crops: Tensor) -> Tensor:
    """Maps (B, H, W) over the whole images, to maps of the same shape over their crops."""
    return _resampled(maps[:, None], crops[:, :2], crops[:, 2:] - crops[:, :2], 1)[:, 0]


def out_of_crop(maps: Tensor, crops: Tensor) -> Tensor:
    """Maps (B, T, H, W) over the crops, to finer ones over the whole images, with 0 outside."""
    sides = crops[:, 2:] - crops[:, :2]
    return _resampled(maps, -crops[:, :2] / sides, 1 / sides, _FINER)


def _resampled(maps: Tensor, corners: Tensor, sides: Tensor, finer: int) -> Tensor:
    """Interpolate maps (B, T, H, W) linearly, on a grid over a box of each."""

    def along(axis: int, count: int) -> Tensor:
        steps = (torch.arange(finer * count, device=maps.device) + 0.5) / (finer * count)
        shares = (corners[:, axis, None] + sides[:, axis, None] * steps)[:, None, :, None]
        positions = (count * shares - 0.5).clamp(0, count - 1)
        nearness = 1 - (positions - torch.arange(count, device=maps.device)).abs()
        return nearness.clamp(min=0) * ((shares >= 0) & (shares <= 1))

    return along(1, maps.shape[2]) @ maps @ along(0, maps.shape[3]).mT
