"""HIDP (HyperCBM's Eq. 9-10): a vote weighted by feature maps smoothed over a hypergraph."""

from collections.abc import Iterable

import torch
from torch import Tensor

from cbmlib.methods.hypergraph import propagate
from cbmlib.methods.neighbors import distances, pseudo_label, vote_on_missing


def epsilon_balls(locations: Tensor, epsilon: float | None, quantile: float = 0.1) -> Tensor:
    """Spatial locations (B, P, C) to an incidence matrix (B, P, P): edge e holds those near e.

    The radius is `epsilon` or, if that is None, a quantile of the image's own distances.
    """
    distances = torch.cdist(locations, locations)
    diagonal = torch.eye(distances.shape[1], dtype=torch.bool, device=distances.device)
    radius: Tensor | float | None = epsilon
    if radius is None:
        pairs = distances.masked_fill(diagonal, torch.nan).flatten(1)
        if pairs.device.type == "mps":  # where quantiles along a dimension are reported wrong
            pairs = pairs.cpu()
        radius = pairs.nanquantile(quantile, dim=1)[:, None, None].to(distances.device)
    return ((distances <= radius) | diagonal).float().mT


def smooth(
    features: Tensor, epsilon: float | None, quantile: float = 0.1, theta: Tensor | None = None
) -> Tensor:
    """Eq. 9: maps (B, C, H, W) to (B, P, C). W, and by default Theta, is the identity."""
    locations = features.flatten(2).mT
    messages = propagate(locations, epsilon_balls(locations, epsilon, quantile))
    return locations + (messages if theta is None else messages @ theta)


def two_stage_pseudo_labels(
    feature_maps: Iterable[Tensor],
    targets: Tensor,
    k: int,
    epsilon: float | None,
    quantile: float,
    theta: Tensor | None = None,
) -> Tensor:
    """HIDP's vote: pooled features choose k labelled images, and smoothed maps weigh them."""

    def describe(maps: Tensor) -> Tensor:
        pooled = maps.mean(dim=(2, 3))[:, None]
        return torch.cat([pooled, smooth(maps, epsilon, quantile, theta)], dim=1)  # (B, 1 + P, C)

    def compare(queries: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        choose_by = distances(queries[:, 0], references[:, 0], "cosine")  # section 3.3.1
        weigh_by = torch.cdist(queries[:, 1:].flatten(1), references[:, 1:].flatten(1))  # Eq. 10
        return choose_by, weigh_by

    return vote_on_missing(map(describe, feature_maps), targets, k, compare)


def hidp_pseudo_labels(
    feature_maps: Iterable[Tensor],
    targets: Tensor,
    k: int,
    epsilon: float | None,
    quantile: float,
    theta: Tensor | None = None,
) -> Tensor:
    """Eq. 10 alone, where the smoothed maps choose the k voters too. HyperCBM does not use it.

    A few images with short feature vectors then become the neighbours of most others.
    """
    descriptors = (smooth(maps, epsilon, quantile, theta).flatten(1) for maps in feature_maps)
    return pseudo_label(descriptors, targets, k, "euclidean")
