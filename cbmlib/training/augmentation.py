"""Random changes to a whole batch at once, on its device. Each image gets its own."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def augment(pixels: Tensor, style: str) -> Tensor:
    """Pixels (B, 3, S, S), from 0 to 255. "mild" keeps up and down, as ultrasound needs."""
    if style == "none":
        return pixels
    draws = torch.rand(7, len(pixels), device=pixels.device) * 2 - 1
    turn, zoom, mirror, across, down, contrast, brightness = draws
    angle = turn * (math.pi if style == "rotate" else math.radians(5))
    scale, side = 1 + 0.1 * zoom, torch.where(mirror < 0, -1.0, 1.0)
    cos, sin = scale * angle.cos(), scale * angle.sin()
    # Shifts are small downwards, because findings such as a thick skin lie at the top edge.
    affine = torch.stack([side * cos, -sin, 0.1 * across, side * sin, cos, 0.03 * down], dim=1)
    grid = F.affine_grid(affine.view(-1, 2, 3), list(pixels.shape), align_corners=False)
    edge = 1 - 1 / pixels.shape[-1]  # clamping repeats the border, a padding that MPS lacks
    moved = F.grid_sample(pixels, grid.clamp_(-edge, edge), align_corners=False)
    gain, offset = 1 + 0.15 * contrast.view(-1, 1, 1, 1), 10 * brightness.view(-1, 1, 1, 1)
    return moved.mul_(gain).add_(offset).clamp_(0, 255)
