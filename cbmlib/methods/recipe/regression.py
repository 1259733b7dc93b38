"""Regressions with a normal prior. Each has one best answer, so no seed or epoch matters."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cbmlib.methods.concepts import Layout

_STEPS = 100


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
