"""How far to trust each part of a summary. The training labels decide, by marginal likelihood.

Suppose that each target is a sum of linear functions of the parts, with normal weights, and noise.
The targets are then jointly normal, so their probability has a closed form, and we choose the
variances that make it largest (Rasmussen and Williams, 2006, section 5.4).
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_MOST_IMAGES, _MOST_GROUPS = 400, 30  # which are enough to choose a few dozen numbers
_STEPS = 30
# Normal priors on the logarithms, for targets of variance 1. Few labels cannot move them far.
_FIRST_GUESS = torch.tensor([0.5, 0.2, 0.5])  # from the image, from the class, and noise
_LOG_SPREAD, _LOG_SPREAD_BETWEEN_PARTS = 1.5, 0.7
_LEAST_NOISE = 0.01
_FARTHEST = 8  # standard deviations of those priors; a line search may try steps far beyond


@torch.enable_grad()
def signal_to_noise(
    parts: Tensor, targets: Tensor, classes: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The variance that each part (P,) explains, and that the class does, over the noise's.

    Args:
        parts: (N, P, d), each of a length near 1.
        targets: (N, T), NaN where there is no label.
        classes: One-hot (N, L), if the class may explain the targets too.
    """
    groups = list(_groups(parts, targets, classes))
    shared, own = torch.zeros(3, requires_grad=True), torch.zeros(parts.shape[1]).requires_grad_()

    def variances() -> tuple[Tensor, Tensor, Tensor]:
        image, of_class, noise = _FIRST_GUESS * (_LOG_SPREAD * _bounded(shared)).exp()
        of_parts = image / len(own) * (_LOG_SPREAD_BETWEEN_PARTS * _bounded(own)).exp()
        return of_parts, of_class, noise + _LEAST_NOISE

    def objective() -> Tensor:
        optimizer.zero_grad()
        weights = torch.hstack(variances()).double()
        loss = sum(
            negative_log_marginal_likelihood(kernels, weights, values) for kernels, values in groups
        )
        loss = loss + (shared.square().sum() + own.square().sum()) / 2
        loss.backward()
        return loss

    optimizer = torch.optim.LBFGS(
        [shared, own], max_iter=_STEPS, tolerance_change=1e-3, line_search_fn="strong_wolfe"
    )
    optimizer.step(objective)
    of_parts, of_class, noise = (variance.detach() for variance in variances())
    return of_parts / noise, of_class / noise


def _bounded(deviations: Tensor) -> Tensor:
    return deviations.clamp(-_FARTHEST, _FARTHEST)


def negative_log_marginal_likelihood(kernels: Tensor, variances: Tensor, values: Tensor) -> Tensor:
    """-log p(values (n, T)), less a constant, if their covariance is a sum of kernels (P, n, n)."""
    covariance = 1 + (variances @ kernels.flatten(1)).view_as(kernels[0])  # 1: an unknown mean
    root = torch.linalg.cholesky(covariance)
    whitened = torch.linalg.solve_triangular(root, values, upper=False)
    return whitened.square().sum() / 2 + values.shape[1] * root.diagonal().log().sum()


def _groups(
    parts: Tensor, targets: Tensor, classes: Tensor | None
) -> Sequence[tuple[Tensor, Tensor]]:
    """The kernels and the standardised values of targets that are labelled on the same images."""
    targets = targets - targets.nanmean(dim=0)
    targets = targets[:, targets.nan_to_num().any(dim=0)]  # a constant says nothing of relevance
    if not targets.numel():
        return []
    targets = targets / targets.square().nanmean().sqrt()
    order = torch.randperm(len(parts), generator=torch.Generator().manual_seed(0))
    patterns, pattern_of = (~targets.isnan()).T.unique(dim=0, return_inverse=True)
    groups = []
    for index in pattern_of.bincount().argsort(descending=True, stable=True)[:_MOST_GROUPS]:
        rows = order[patterns[index][order]][:_MOST_IMAGES]
        # In single precision, rounding can give a kernel a negative eigenvalue.
        chosen, noise = parts[rows].transpose(0, 1).double(), torch.eye(len(rows))
        same_class = 0 * noise if classes is None else classes[rows] @ classes[rows].T
        kernels = torch.cat([chosen @ chosen.mT, same_class[None], noise[None]])
        groups.append((kernels, targets[rows][:, pattern_of == index].double()))
    return groups
