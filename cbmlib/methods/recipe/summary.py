"""A feature map in one vector that keeps more of it than its mean does."""

import math

import torch
from torch import Tensor

WINDOWS = (0.2, 0.5, math.inf)  # their widths, where the map runs from -1 to 1
_LEAST_SPREAD = 0.1  # as a share of the mean one, or a dead channel would be magnified


def windows(height: int, width: int, device: torch.device) -> Tensor:
    """Bell-shaped weights (3, H * W) that sum to 1: the middle, its surroundings, and all."""
    down, across = (torch.linspace(-1, 1, side, device=device) for side in (height, width))
    distances = (down[:, None] ** 2 + across**2).flatten()
    return torch.stack([(-distances / (2 * size**2)).softmax(dim=0) for size in WINDOWS])


def summarize(features: Tensor, regions: Tensor | None = None) -> Tensor:
    """Each channel's mean and spread in each of R regions: (B, C, H, W) to (B, 2 * R * C).

    The regions are weights (B, R, H * W) that sum to 1. By default they are the `windows`.
    """
    if regions is None:
        regions = windows(features.shape[2], features.shape[3], features.device)
    locations = features.flatten(2).mT  # (B, H * W, C)
    mean = regions @ locations  # (B, R, C)
    variance = (regions @ locations.square() - mean.square()).clamp(min=1e-8)
    return torch.cat([mean, variance.sqrt()], dim=1).flatten(1)


def shares(features: Tensor, regions: Tensor, usual: Tensor, gradients: Tensor) -> Tensor:
    """Each location's share (B, T, H * W) in gradients (B, T, D) @ (summary - usual (D,))."""
    values = features.flatten(2)
    layout = (2, regions.shape[1], features.shape[1], 1)
    summary = summarize(features, regions).unflatten(1, layout)
    usual = usual.view(layout)
    gradients = gradients.unflatten(2, layout[:3])
    total = features.new_zeros(())
    for region, weights in enumerate(regions[:, :, None].unbind(dim=1)):  # each is (B, 1, H * W)
        mean, spread = summary[:, :, region].unbind(dim=1)  # (B, C, 1) each
        squares = (values - mean).square_().add_(1e-8)
        for_each_square = (spread - usual[1, region]) / (squares @ weights.mT)
        of_mean = gradients[:, :, 0, region] @ (values - usual[0, region])
        of_spread = (gradients[:, :, 1, region] * for_each_square.mT) @ squares
        total = total + weights * (of_mean + of_spread)
    return total


def standardization(centred: Tensor, parts: int) -> Tensor:
    """The scale (D,) that gives each channel a like spread, and each part a length near 1."""
    spread = centred.norm(dim=0) / len(centred) ** 0.5
    steadied = spread + _LEAST_SPREAD * spread.mean() + 1e-6
    lengths = (spread / steadied).view(parts, -1).norm(dim=1, keepdim=True).clamp(min=1e-3)
    return (steadied.view(parts, -1) * lengths).flatten()
