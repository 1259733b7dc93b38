"""Pseudo-labels by a vote of the nearest labelled images."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cbmlib.features.arrays import gather

_BLOCK = 256  # images compared at a time, so that no matrix holds all pairs
_NEAREST = 1e-6  # added to each distance, or a twin would get an infinite weight


def vote(distances: Tensor, labels: Tensor, k: int) -> Tensor:
    """The k nearest vote, with weights 1/d that sum to 1 (HyperCBM's Eq. 10).

    Distances (Q, R) from Q images to R labelled ones, whose labels are (R, T), give (Q, T).
    """
    nearest, voters = distances.topk(min(k, len(labels)), dim=1, largest=False)  # (Q, k)
    weights = 1 / (nearest + _NEAREST)
    weights = weights / weights.sum(dim=1, keepdim=True)
    return (weights[..., None] * labels[voters]).sum(dim=1)


def distances(queries: Tensor, references: Tensor, metric: str) -> Tensor:
    """(Q, D) and (R, D) to (Q, R). The metric is "cosine" or "euclidean"."""
    if metric == "cosine":
        return (1 - F.normalize(queries) @ F.normalize(references).T).clamp(min=0)
    return torch.cdist(queries, references)


def pseudo_label(descriptors: Iterable[Tensor], targets: Tensor, k: int, metric: str) -> Tensor:
    """A guess for each missing label in targets (N, T); NaN where the label is there.

    `descriptors` yields the N images' vectors, a chunk at a time. For each concept, the voters
    are the nearest images in which that concept is labelled.
    """
    guesses, missing = torch.full_like(targets, torch.nan), targets.isnan()
    asking = missing.any(dim=1).nonzero()[:, 0]
    labeled = (~missing).any(dim=1).nonzero()[:, 0]
    if not len(asking) or not len(labeled):
        return guesses
    vectors = gather((chunk.cpu().numpy() for chunk in descriptors), len(targets))

    def fetch(rows: Tensor) -> Tensor:
        return torch.from_numpy(np.asarray(vectors[rows.cpu().numpy()])).to(targets.device)

    # Bits that are labelled in the same images share their voters, and so one search.
    patterns, pattern_of_bit = (~missing[labeled]).T.cpu().unique(dim=0, return_inverse=True)
    searches = [
        (pattern.nonzero()[:, 0], (pattern_of_bit == index).nonzero()[:, 0])
        for index, pattern in enumerate(patterns)
        if pattern.any()
    ]
    labels = targets[labeled]
    for rows in asking.split(_BLOCK):
        queries = fetch(rows)
        blocks = [distances(queries, fetch(block), metric) for block in labeled.split(_BLOCK)]
        apart = torch.cat(blocks, dim=1)  # (Q, R)
        for voters, bits in searches:
            guesses[rows[:, None], bits] = vote(apart[:, voters], labels[voters][:, bits], k)
    return guesses.where(missing, torch.nan)


def cosine_pseudo_labels(feature_maps: Iterable[Tensor], targets: Tensor, k: int) -> Tensor:
    """SSCBM's pseudo-labels: neighbours by the cosine of the pooled features."""
    return pseudo_label((maps.mean(dim=(2, 3)) for maps in feature_maps), targets, k, "cosine")
