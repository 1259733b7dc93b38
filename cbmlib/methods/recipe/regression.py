"""Regressions with a normal prior. Each has one best answer, so no seed or epoch matters."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from cbmlib.methods.concepts import Layout

_STEPS = 100
# The priors of `guess_labels` and `fit_concepts`, which chapters of the first release import.
_IMAGE_VARIANCE_PER_LABEL = 0.015  # in the E-step: few labels cannot say what an image shows
_CLASS_VARIANCE = 2.0
_IMAGE_VARIANCE_PER_ROOT = 1.5  # in the M-step, times the square root of the number of images
_BIAS_SPREAD = 3.0  # wide enough for a finding that one image in a hundred has


@torch.enable_grad()
def most_probable(
    model: Callable[[list[Tensor]], Tensor],
    shapes: Sequence[tuple[int, ...]],
    targets: Tensor,
    layout: Layout,
) -> list[Tensor]:
    """The weights under which the model's logits best explain targets (N, T).

    Each weight has a standard normal prior, so the factor before it says how large it may grow.
    """
    weights = [targets.new_zeros(shape).requires_grad_() for shape in shapes]
    optimizer = torch.optim.LBFGS(
        weights, max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        losses, known = layout.cross_entropy(model(weights), targets)
        loss = (losses * known).sum() + sum(weight.square().sum() for weight in weights) / 2
        loss.backward()
        return loss

    optimizer.step(objective)
    return [weight.detach() for weight in weights]


def ridge(inputs: Tensor, targets: Tensor, patients: Tensor) -> tuple[Tensor, Tensor]:
    """Least squares with a standard normal prior, for centred inputs (N, D).

    Returns:
        The weights (D, L), and for each image what the fit without its patient would predict, less
        the targets' mean. That needs no further fit (Rasmussen and Williams, 2006, section 5.4.2).
    """
    count, size = inputs.shape
    if count < size:  # both give the same, and the smaller system is the quicker
        solver = torch.linalg.solve(inputs @ inputs.T + torch.eye(count), inputs)
    else:
        solver = torch.linalg.solve(inputs.T @ inputs + torch.eye(size), inputs.T).T
    targets = targets - targets.mean(dim=0)
    weight = solver.T @ targets
    errors = targets - inputs @ weight
    for rows in patients.argsort().split(patients.unique(return_counts=True)[1].tolist()):
        pull_on_own_fit = solver[rows] @ inputs[rows].T + 1 / count  # the last is the intercept's
        errors[rows] = torch.linalg.solve(torch.eye(len(rows)) - pull_on_own_fit, errors[rows])
    return weight, targets - errors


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
