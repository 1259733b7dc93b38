"""Tell when an image is unlike those that a model was trained on."""

import warnings
from collections.abc import Iterable, Sequence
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
_SHIFT = 0.2  # of the images
_LEAST_LIKENESS = 0.85  # to the mean features, as a share of a training image's
_NO_TEXTURE = (1.0, 0.1)  # a blank picture has less contrast, and noise less smoothness
_SOME_TEXTURE = (3.0, 0.2)  # with less in the training images, they are such pictures themselves
_SMALLEST = 16  # pixels on a side, below which texture says nothing
_ROWS = 256  # of pixels, which are enough to measure it
NO_DIAGNOSIS = (
    "is blank, noise, or another kind of picture than the model was trained on, so it gets no "
    "diagnosis. For one all the same, add --diagnose-all, or diagnose_all=True in Python."
)


class Novelty(nn.Module):
    """What is left of an image's mean features outside the training images' main directions.

    It keeps a mean, a spread and a few directions, and no training image's own features.
    """

    mean: Tensor
    spread: Tensor
    directions: Tensor
    limit: Tensor
    texture: Tensor  # the least among some training images

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(channels))
        self.register_buffer("directions", torch.zeros(_DIRECTIONS, channels))
        self.register_buffer("limit", torch.zeros(()))  # 0 until it is fitted
        self.register_buffer("texture", torch.tensor([255.0, 0.0]))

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

    def fit_texture(self, images: Iterable[np.ndarray]) -> None:
        self.texture.copy_(torch.tensor(list(map(_texture, images))).amin(dim=0).nan_to_num())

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

    def likeness(self, vectors: Tensor) -> Tensor:
        """Each vector's correlation with the mean one, as a share of a training image's."""
        mean = self.mean - self.mean.mean()
        centred = vectors.cpu() - vectors.cpu().mean(dim=1, keepdim=True)
        usual = mean.norm() / torch.hypot(mean.norm(), self.spread.norm())
        return torch.cosine_similarity(centred, mean[None]) / usual

    def foreign(self, vectors: Tensor, images: Iterable[np.ndarray]) -> np.ndarray:
        """Say whether each image is of another kind altogether.

        Another clinic's scans are often unfamiliar, but they excite the same channels as ours. So
        their features must also correlate far less with the mean ones than a training image's do.
        """
        is_unlike = self.likeness(vectors) < _LEAST_LIKENESS
        # A ResNet's features of an empty picture lie among those of scans, so the pixels must tell.
        is_empty = np.array(list(map(_texture, images))) < _NO_TEXTURE
        is_empty &= self.texture.numpy() > _SOME_TEXTURE
        return (self(vectors) & is_unlike).numpy() | is_empty.any(axis=1)


def _texture(pixels: np.ndarray) -> tuple[float, float]:
    """An image's contrast in grey levels, and the correlation of neighbouring pixels."""
    if min(pixels.shape[:2]) < _SMALLEST:
        return np.nan, np.nan
    grey = pixels[:: len(pixels) // _ROWS + 1].mean(axis=2)
    grey -= grey.mean()
    smoothness = (grey[:, 1:] * grey[:, :-1]).mean() / max(grey.var(), 1e-6)
    return float(grey.std()), float(smoothness)


def is_shift(unfamiliar: np.ndarray) -> bool:
    """Whether so many images are unfamiliar that it says more of their source than of any one."""
    return bool(unfamiliar.sum() > max(_MOST_NAMED, _SHIFT * len(unfamiliar)))


def describe_unfamiliar(unfamiliar: np.ndarray, names: Sequence[str]) -> str:
    start = f"{unfamiliar.sum()} of these {len(names)} images are unlike the training images"
    if is_shift(unfamiliar):
        return (
            f"{start}. That is a shift of the whole set, as from another clinic or scanner, and "
            "marks no single image as doubtful. Check the risks and the threshold on local cases."
        )
    return f"{start}, so their probabilities may be less reliable: {_listed(unfamiliar, names)}."


def warn_of_unfamiliar(unfamiliar: np.ndarray, withheld: np.ndarray, names: Sequence[str]) -> None:
    if withheld.any():
        message = f"Each of these {NO_DIAGNOSIS} They are: {_listed(withheld, names)}."
        warnings.warn(message, stacklevel=1)
    if (doubtful := unfamiliar & ~withheld).any():
        warnings.warn(describe_unfamiliar(doubtful, names), stacklevel=1)


def _listed(flags: np.ndarray, names: Sequence[str]) -> str:
    first = (Path(str(names[row])).name for row in np.flatnonzero(flags)[:_MOST_NAMED])
    return ", ".join(first) + (" and more" if flags.sum() > _MOST_NAMED else "")
