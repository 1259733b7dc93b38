"""HIDP (HyperCBM's Eq. 9-10): neighbours by feature maps smoothed over a hypergraph."""

from collections.abc import Iterable

import torch
from torch import Tensor

from cbmlib.hypergraph import propagate
from cbmlib.methods.neighbors import pseudo_label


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


def hidp_pseudo_labels(
    feature_maps: Iterable[Tensor],
    targets: Tensor,
    k: int,
    epsilon: float | None,
    quantile: float,
    theta: Tensor | None = None,
) -> Tensor:
    """Eq. 10: a vote of the k labelled images whose smoothed maps are nearest."""
    descriptors = (smooth(maps, epsilon, quantile, theta).flatten(1) for maps in feature_maps)
    return pseudo_label(descriptors, targets, k, "euclidean")
