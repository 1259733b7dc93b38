"""Pseudo-labels by a vote of the nearest labelled images."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cbmlib._features.arrays import gather

_BLOCK = 256  # images compared at a time, so that no matrix holds all pairs
_NEAREST = 1e-6  # added to each distance, or a twin would get an infinite weight

# From Q and R descriptors to two distances (Q, R): one chooses the voters, and one weighs them.
Compare = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def vote(distances: Tensor, labels: Tensor, k: int, choose_by: Tensor | None = None) -> Tensor:
    """The k nearest vote, with weights 1/d that sum to 1 (HyperCBM's Eq. 10).

    Distances (Q, R) from Q images to R labelled ones, whose labels are (R, T), give (Q, T).
    If other distances are given as `choose_by`, those decide which images are the nearest.
    """
    choose_by = distances if choose_by is None else choose_by
    voters = choose_by.topk(min(k, len(labels)), dim=1, largest=False).indices  # (Q, k)
    weights = 1 / (distances.gather(1, voters) + _NEAREST)
    weights = weights / weights.sum(dim=1, keepdim=True)
    return (weights[..., None] * labels[voters]).sum(dim=1)


def distances(queries: Tensor, references: Tensor, metric: str) -> Tensor:
    """The "cosine" or "euclidean" distances (Q, R) from queries (Q, D) to references (R, D)."""
    if metric == "cosine":
        return (1 - F.normalize(queries) @ F.normalize(references).T).clamp(min=0)
    return torch.cdist(queries, references)


def pseudo_label(descriptors: Iterable[Tensor], targets: Tensor, k: int, metric: str) -> Tensor:
    """Vote on each missing label, with one metric both to choose and to weigh the voters."""

    def compare(queries: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        apart = distances(queries, references, metric)
        return apart, apart

    return vote_on_missing(descriptors, targets, k, compare)


def vote_on_missing(
    descriptors: Iterable[Tensor], targets: Tensor, k: int, compare: Compare
) -> Tensor:
    """A guess for each missing label in targets (N, T); NaN where the label is there.

    `descriptors` yields the N images' vectors, a chunk at a time. For each concept, the voters
    are the nearest images in which that concept is labelled.
    """
    guesses = torch.full_like(targets, torch.nan)
    missing = targets.isnan()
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
        blocks = [compare(queries, fetch(block)) for block in labeled.split(_BLOCK)]
        choose_by, weigh_by = (torch.cat(each, dim=1) for each in zip(*blocks, strict=True))
        for voters, bits in searches:
            votes = vote(weigh_by[:, voters], labels[voters][:, bits], k, choose_by[:, voters])
            guesses[rows[:, None], bits] = votes
    return guesses.where(missing, torch.nan)


def cosine_pseudo_labels(feature_maps: Iterable[Tensor], targets: Tensor, k: int) -> Tensor:
    """SSCBM's pseudo-labels: neighbours by the cosine of the pooled features."""
    return pseudo_label((maps.mean(dim=(2, 3)) for maps in feature_maps), targets, k, "cosine")
