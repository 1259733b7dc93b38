"""The regressions of the first recipe, as the chapters of the first release import them."""

from functools import partial

from torch import Tensor

from cbmlib.methods.concepts import Layout
from cbmlib.methods.recipe.regression import most_probable, ridge

__all__ = ["fit_concepts", "guess_labels", "most_probable", "ridge"]

_IMAGE_VARIANCE_PER_LABEL = 0.015  # in the E-step: few labels cannot say what an image shows
_CLASS_VARIANCE = 2.0
_IMAGE_VARIANCE_PER_ROOT = 1.5  # in the M-step, times the square root of the number of images
_BIAS_SPREAD = 3.0  # wide enough for a finding that one image in a hundred has


def guess_labels(images: Tensor, classes: Tensor, targets: Tensor, layout: Layout) -> Tensor:
    """The E-step: probabilities (N, T) from images (N, D) and one-hot classes (N, L).

    It learns from the labelled images, and trusts the image more as they grow in number. A class
    has an effect on each concept, and one that all yes/no concepts share: "it shows more findings".
    """
    labeled = ~targets.isnan().all(dim=1)
    image_spread = (_IMAGE_VARIANCE_PER_LABEL * labeled.sum()).sqrt()

    def logits(x: Tensor, y: Tensor, weights: list[Tensor]) -> Tensor:
        of_image, of_class, shared, bias = weights
        from_class = _CLASS_VARIANCE**0.5 * y @ of_class + y @ shared
        return image_spread * (x @ of_image) + from_class + bias

    size, count, bits = images.shape[1], classes.shape[1], targets.shape[1]
    shapes = [(size, bits), (count, bits), (count, 1), (bits,)]
    model = partial(logits, images[labeled], classes[labeled])
    weights = most_probable(model, shapes, targets[labeled], layout)
    return layout.probabilities(logits(images, classes, weights))


def fit_concepts(images: Tensor, targets: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """The M-step: the weight (T, D) and bias (T,) that predict targets from the image alone."""
    has_target = ~targets.isnan().all(dim=1)
    if not has_target.all():
        images, targets = images[has_target], targets[has_target]
    spread = (_IMAGE_VARIANCE_PER_ROOT * len(images) ** 0.5) ** 0.5

    def logits(weights: list[Tensor]) -> Tensor:
        return spread * (images @ weights[0]) + _BIAS_SPREAD * weights[1]

    shapes = [(images.shape[1], targets.shape[1]), (targets.shape[1],)]
    weight, bias = most_probable(logits, shapes, targets, layout)
    return spread * weight.T, _BIAS_SPREAD * bias
