"""Regressions with a normal prior. Each has one best answer, so no seed or epoch matters."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from cbmlib.methods.concepts import Layout

_STEPS = 100
_GROUPS_AT_ONCE = 1_000


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


@torch.enable_grad()
def fit_most_probable(model: nn.Module, targets: Tensor, layout: Layout) -> None:
    """Find the weights under which `model()`, as logits, best explains targets (N, T).

    Each weight has a standard normal prior, so the factor before it says how large it may grow.
    """
    optimizer = torch.optim.LBFGS(
        model.parameters(), max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        losses, known = layout.cross_entropy(model(), targets)
        prior = sum(weight.square().sum() for weight in model.parameters()) / 2
        loss = (losses * known).sum() + prior
        loss.backward()
        return loss

    optimizer.step(objective)
    model.requires_grad_(False)


def ridge(
    inputs: Tensor, targets: Tensor, patients: Tensor, spreads: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Least squares with a standard normal prior, for centred inputs (N, D) times `spreads` (D,).

    Returns:
        The weights (D, L), and for each image what the fit without its patient would predict, less
        the targets' mean. That needs no further fit (Rasmussen and Williams, 2006, section 5.4.2).
    """
    count, size = inputs.shape
    spreads = torch.ones(size) if spreads is None else spreads
    targets = targets - targets.mean(dim=0)
    groups = patients.argsort().split(patients.unique(return_counts=True)[1].tolist())
    # The hat matrix takes targets to fitted values. Only each patient's own block of it is needed.
    hats: Iterable[Tensor]
    if count < size:  # both give the same, and the smaller system is the quicker
        inverse = torch.cholesky_inverse(_root_of_gram((inputs * spreads).T))
        weight = spreads[:, None] * (inputs.T @ (inverse @ targets))
        hats = (torch.eye(len(rows)) - inverse[rows[:, None], rows] for rows in groups)
    else:
        root = _root_of_gram(inputs, spreads)
        weight = torch.cholesky_solve(spreads[:, None] * (inputs.T @ targets), root)
        hats = (each.T @ each for each in _whitened(inputs, spreads, root, groups))
    errors = targets - inputs @ (spreads[:, None] * weight)
    for rows, hat in zip(groups, hats, strict=True):
        pull_on_own_fit = hat + 1 / count  # the last is the intercept's
        errors[rows] = torch.linalg.solve(torch.eye(len(rows)) - pull_on_own_fit, errors[rows])
    return weight, targets - errors


def _root_of_gram(columns: Tensor, spreads: Tensor | None = None) -> Tensor:
    """The Cholesky factor of I + X'X, where X is the columns times their spreads."""
    values = columns.numpy()  # NumPy knows that the product is symmetric
    gram = torch.from_numpy(values.T @ values)
    if spreads is not None:
        gram.mul_(spreads).mul_(spreads[:, None])
    gram.diagonal().add_(1)
    return torch.linalg.cholesky(gram)


def _whitened(
    inputs: Tensor, spreads: Tensor, root: Tensor, groups: Sequence[Tensor]
) -> Iterator[Tensor]:
    """Each group's inputs, as columns (D, n) divided by the root. No copy of them all is made."""
    for start in range(0, len(groups), _GROUPS_AT_ONCE):
        some = groups[start : start + _GROUPS_AT_ONCE]
        columns = (inputs[torch.cat(list(some))] * spreads).T
        solved = torch.linalg.solve_triangular(root, columns, upper=False)
        yield from solved.split([len(rows) for rows in some], dim=1)
