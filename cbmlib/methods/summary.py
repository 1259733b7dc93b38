"""A feature map in one vector that keeps more of it than its mean does."""

import math

import torch
from torch import Tensor

WINDOWS = (0.2, 0.5, math.inf)  # their widths, where the map runs from -1 to 1
PARTS = 2 * len(WINDOWS)  # of a summary: the means, then the spreads
WHOLE_MEAN = WINDOWS.index(math.inf)


def windows(height: int, width: int, device: torch.device) -> Tensor:
    """Bell-shaped weights (3, H * W) that sum to 1: the middle, its surroundings, and all."""
    down, across = (torch.linspace(-1, 1, side, device=device) for side in (height, width))
    distances = (down[:, None] ** 2 + across**2).flatten()
    return torch.stack([(-distances / (2 * size**2)).softmax(dim=0) for size in WINDOWS])


def summarize(features: Tensor) -> Tensor:
    """Each channel's mean and spread in each window: (B, C, H, W) to (B, 2 * 3 * C)."""
    places = features.flatten(2).mT  # (B, H * W, C)
    weights = windows(features.shape[2], features.shape[3], features.device)
    mean = weights @ places  # (B, 3, C)
    variance = (weights @ places.square() - mean.square()).clamp(min=1e-8)
    return torch.cat([mean, variance.sqrt()], dim=1).flatten(1)
