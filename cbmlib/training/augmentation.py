"""Random changes to a whole batch at once, on its device. Each image gets its own.

torchvision's transforms draw one change for a whole batch, and fill the corners with black.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_MILD_ANGLE = math.radians(5)
_ZOOM = 0.1  # the most, as a share
_CONTRAST = 0.15  # likewise
_BRIGHTNESS = 10  # grey levels
# In half sides. Shifts are small downwards, because findings such as a thick skin lie at the top.
_ACROSS = 0.1
_DOWN = 0.03


def augment(pixels: Tensor, style: str) -> Tensor:
    """Pixels (B, 3, S, S), from 0 to 255. "mild" keeps up and down, as ultrasound needs."""
    if style == "none":
        return pixels
    draws = torch.rand(7, len(pixels), device=pixels.device) * 2 - 1
    turn, zoom, mirror, across, down, contrast, brightness = draws
    angle = turn * (math.pi if style == "rotate" else _MILD_ANGLE)
    scale = 1 + _ZOOM * zoom
    side = torch.where(mirror < 0, -1.0, 1.0)
    cos = scale * angle.cos()
    sin = scale * angle.sin()
    affine = torch.stack([side * cos, -sin, _ACROSS * across, side * sin, cos, _DOWN * down], dim=1)
    grid = F.affine_grid(affine.view(-1, 2, 3), list(pixels.shape), align_corners=False)
    edge = 1 - 1 / pixels.shape[-1]  # clamping repeats the border, a padding that MPS lacks
    moved = F.grid_sample(pixels, grid.clamp_(-edge, edge), align_corners=False)
    gain = 1 + _CONTRAST * contrast.view(-1, 1, 1, 1)
    offset = _BRIGHTNESS * brightness.view(-1, 1, 1, 1)
    return moved.mul_(gain).add_(offset).clamp_(0, 255)
