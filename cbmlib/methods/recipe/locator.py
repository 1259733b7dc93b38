"""Find the lesion in a feature map, after a few ROIs have shown what one looks like."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Lengths are shares of the side of the square that the backbone sees.
_CLICK = 0.06  # the standard deviation of the bump that a click stands for
_CORE = 0.04
_RIM = 0.06
_SURROUNDINGS = 0.15
_LEAST_REACH = 0.25  # how far a lesion may extend from its peak, unless the ROIs are larger
_RIDGE = 3.0  # the penalty, as a multiple of the channels' mean variance
_EDGE = 0.45  # the lesion fades in from this share of the peak's score
_EDGE_WIDTH = 0.2
_LEAST_EXPONENT = -30  # products of smaller bumps are denormal, and a CPU is slow with those
_FINE = 128  # the side of the grid on which a box is measured


class GridROIs(NamedTuple):
    """ROIs on the grid of a feature map."""

    centres: Tensor  # (B, 2): x and y from 0 to 1; NaN where an image has no ROI
    areas: Tensor  # (B, H, W): how much of each location a box or a mask covers; 0 for a click


def grid(like: Tensor) -> Tensor:
    """The x and y (H * W, 2) of the locations of a map (..., H, W)."""
    down, across = ((torch.arange(n, device=like.device) + 0.5) / n for n in like.shape[-2:])
    return torch.stack(torch.meshgrid(across, down, indexing="xy"), dim=-1).flatten(0, 1)


def bump(centres: Tensor, locations: Tensor, width: float | Tensor) -> Tensor:
    """A Gaussian (B, P) around each centre (B, 2), which is 1 at the nearest of the locations."""
    distances = (locations - centres[:, None]).square().sum(dim=2)
    exponents = (distances.amin(dim=1, keepdim=True) - distances) / (2 * width**2)
    return exponents.clamp(min=_LEAST_EXPONENT).exp()


def _blurred(maps: Tensor, width: float) -> Tensor:
    """Spread each value of maps (B, H, W) as a bump: first down, and then across."""
    down, across = (_kernel(side, width).to(maps.device) for side in maps.shape[1:])
    return down @ maps @ across


@cache
def _kernel(side: int, width: float) -> Tensor:
    positions = (torch.arange(side)[:, None] + 0.5) / side
    return bump(positions, positions, width)


class Lesion(NamedTuple):
    """Where a model looks in each image."""

    centres: Tensor  # (B, 2)
    inside: Tensor  # (B, H, W), from 0 to 1

    def regions(self) -> Tensor:
        """Weights (B, 4, H * W) that sum to 1: the lesion, its rim, its surroundings, and all."""
        inside = self.inside.flatten(1)
        rim, around = (_blurred(self.inside, width).flatten(1) for width in (_RIM, _SURROUNDINGS))
        weights = [inside, rim * (1 - inside), around * (1 - inside), torch.ones_like(inside)]
        return F.normalize(torch.stack(weights, dim=1) + 1e-6, p=1, dim=2)

    def coordinates(self) -> Tensor:
        """Give the centre's x and y, then the box x0, y0, x1, y1 around it: (B, 6), from 0 to 1."""
        fine = F.interpolate(self.inside[:, None], (_FINE, _FINE), mode="bilinear")[:, 0]
        held = fine >= fine.amax(dim=(1, 2), keepdim=True) / 2
        spans = torch.stack([held.any(dim=1), held.any(dim=2)], dim=1).float()  # (B, 2, _FINE)
        first = spans.argmax(dim=2) / _FINE
        last = 1 - spans.flip(2).argmax(dim=2) / _FINE
        return torch.cat([self.centres, first, last], dim=1)


class Locator(nn.Module):
    """A ridge regression from each location's features to "the lesion is here".

    One ROI labels every location of its image, so a few ROIs give thousands of examples.
    """

    weight: Tensor
    reach: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(channels))
        self.register_buffer("reach", torch.tensor(_LEAST_REACH))

    def fit(self, feature_maps: Iterable[Tensor], grid_rois: GridROIs) -> None:
        """Learn from the maps (n, C, H, W) of the images that have these ROIs, chunk by chunk."""
        targets = bump(grid_rois.centres, grid(grid_rois.areas), _CLICK).maximum(
            grid_rois.areas.flatten(1)
        )
        centred = (targets - targets.mean()).flatten().numpy()
        channels = len(self.weight)
        start = 0
        origin = None
        total, with_target = np.zeros((2, channels))
        products = np.zeros((channels, channels))
        for maps in feature_maps:
            values = maps.transpose(0, 1).flatten(1).cpu().numpy()  # (C, n * H * W)
            origin = values.mean(axis=1, keepdims=True) if origin is None else origin
            values = values - origin  # or 32 bits would lose the variance in a large mean
            total += values.sum(axis=1)
            products += values @ values.T  # NumPy knows that this is symmetric, and torch does not
            with_target += values @ centred[start : start + values.shape[1]]
            start += values.shape[1]
        covariance = products / start - np.outer(total, total) / start**2
        penalty = (_RIDGE * covariance.diagonal().mean() + 1e-9) * np.eye(channels)
        weight = np.linalg.solve(covariance + penalty, with_target / start)
        self.weight.copy_(torch.from_numpy(weight).float())
        self.reach.copy_(grid_rois.areas.mean().sqrt().clamp(min=_LEAST_REACH))

    def scores(self, features: Tensor) -> Tensor:
        """Score each location (B, H * W): 1 at the likeliest, and 0 at the median or below."""
        scores = (self.weight.expand(len(features), 1, -1) @ features.flatten(2))[:, 0]
        above = (scores - scores.sort().values[:, scores.shape[1] // 2, None]).clamp(min=0)
        return above / above.amax(dim=1, keepdim=True).clamp(min=1e-12)

    @torch.no_grad()
    def forward(self, features: Tensor, grid_rois: GridROIs | None = None) -> Lesion:
        """The high scores around the peak, or around a click. A box or a mask is taken as it is."""
        locations = grid(features)
        scores = self.scores(features)
        near_peak = (scores.square() + 1e-6) * bump(
            locations[scores.argmax(dim=1)], locations, _CLICK
        )
        centres = F.normalize(near_peak, p=1) @ locations  # which is finer than the grid
        if grid_rois is not None:
            centres = centres.where(grid_rois.centres.isnan(), grid_rois.centres)
        inside = ((scores * bump(centres, locations, self.reach) - _EDGE) / _EDGE_WIDTH).clamp(0, 1)
        if grid_rois is not None:
            areas = grid_rois.areas.flatten(1)
            inside = areas.where(areas.any(dim=1, keepdim=True), inside)
        inside = inside.maximum(bump(centres, locations, _CORE))  # so that it is never empty
        return Lesion(centres, inside.unflatten(1, features.shape[2:]))
