"""Tell when an image is unlike those that a model was trained on."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.linalg import eigh

SAMPLE = 600  # training images, which are enough to describe them all
_DIRECTIONS = 32
_FOLDS = 5
_FEWEST_IMAGES = 20
_USUAL_SHARE = 0.99
_MARGIN = 1.1  # the limit lies a tenth past that quantile
_LEAST_SPREAD = 0.1  # as a share of the mean one, or a dead channel would be magnified
_MOST_NAMED = 5  # images, in a warning


class Novelty(nn.Module):
    """What is left of an image's mean features outside the training images' main directions.

    It keeps a mean, a spread and a few directions, and no training image's own features.
    """

    mean: Tensor
    spread: Tensor
    directions: Tensor
    limit: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(channels))
        self.register_buffer("directions", torch.zeros(_DIRECTIONS, channels))
        self.register_buffer("limit", torch.zeros(()))  # 0 until it is fitted

    def fit(self, vectors: Tensor, patients: Tensor) -> None:
        """The limit comes from held-out patients, since they are as new as later ones will be."""
        folds = patients.unique(return_inverse=True)[1] % _FOLDS
        held_out = []
        if len(vectors) >= _FEWEST_IMAGES and folds.any():
            for fold in folds.unique():
                self._describe(vectors[folds != fold])
                held_out.append(self.distances(vectors[folds == fold]))
            self.limit.copy_(_MARGIN * torch.cat(held_out).quantile(_USUAL_SHARE))
        self._describe(vectors)

    def _describe(self, vectors: Tensor) -> None:
        self.mean.copy_(vectors.mean(dim=0))
        spread = vectors.std(dim=0, correction=0)
        self.spread.copy_(spread + _LEAST_SPREAD * spread.mean() + 1e-6)
        count = min(_DIRECTIONS, min(vectors.shape) // 4)
        # The images' products with each other give the same directions as an SVD, and sooner.
        centred = ((vectors - self.mean) / self.spread).double()
        variances, weights = (each.flip(-1)[..., :count] for each in eigh(centred @ centred.T))
        main = (weights / variances.clamp(min=1e-6).sqrt()).T @ centred
        self.directions.zero_()[:count] = main

    def distances(self, vectors: Tensor) -> Tensor:
        centred = (vectors.cpu() - self.mean) / self.spread
        return (centred - centred @ self.directions.T @ self.directions).norm(dim=1)

    def forward(self, vectors: Tensor) -> Tensor:
        """Say whether each vector (B, C) is unfamiliar."""
        return (self.distances(vectors) > self.limit) & (self.limit > 0)


def warn_of_unfamiliar(flags: np.ndarray, names: Sequence[str]) -> None:
    unfamiliar = [Path(str(name)).name for name, flag in zip(names, flags, strict=True) if flag]
    if not unfamiliar:
        return
    ending = " and more." if len(unfamiliar) > _MOST_NAMED else "."
    warnings.warn(
        f"{len(unfamiliar)} of these {len(names)} images are unlike the training images, so "
        f"their probabilities may mean nothing: {', '.join(unfamiliar[:_MOST_NAMED])}{ending}",
        stacklevel=1,
    )
