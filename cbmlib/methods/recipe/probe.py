"""p(y | x): a linear probe for the class, which all training images teach."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from cbmlib.methods.concepts import Layout
from cbmlib.methods.recipe.prior_variances import signal_to_noise
from cbmlib.methods.recipe.regression import fit_most_probable, ridge, zeros

_SHARPNESS = 10.0  # the standard deviation of its prior
# With no signal, equal risks would all fall on one side of a threshold, by rounding.
_LEAST_SHARPNESS = 0.01
_MOST_HALVINGS = 3


class Probe(NamedTuple):
    weight: Tensor  # (L, D)
    bias: Tensor  # (L,)
    # (N, L) from probes that never saw the image's patient. They are as uncertain as a new image's
    # will be, so the later steps learn from them.
    held_out_scores: Tensor
    held_out_loss: float


class _Calibration(nn.Module):
    """A temperature and a bias turn a regression's outputs (N, L) into logits."""

    def __init__(self, outputs: Tensor) -> None:
        super().__init__()
        self.outputs = outputs
        self.sharpness = zeros(1)
        self.bias = zeros(outputs.shape[1])

    def forward(self) -> Tensor:
        return _SHARPNESS * self.sharpness * self.outputs + self.bias


def fit_probe(parts: Tensor, classes: Tensor, patients: Tensor) -> Probe:
    """Regress one-hot classes (N, L) on summaries (N, P, d)."""
    distinct = classes[:, :1] if classes.shape[1] == 2 else classes  # two would say the same twice
    spreads = signal_to_noise(parts, distinct)[0].sqrt().repeat_interleave(parts.shape[2])
    best = _with_prior(spreads, parts, classes, patients)
    # The marginal likelihood takes 0 and 1 for normal values, and then often trusts the image too
    # far. So the prior is narrowed while that helps the held-out patients.
    for _ in range(_MOST_HALVINGS):
        spreads = spreads / 2
        narrower = _with_prior(spreads, parts, classes, patients)
        if narrower.held_out_loss >= best.held_out_loss:
            break
        best = narrower
    return best


def _with_prior(spreads: Tensor, parts: Tensor, classes: Tensor, patients: Tensor) -> Probe:
    weight, held_out = ridge(parts.flatten(1), classes, patients, spreads)
    calibration = _Calibration(held_out)
    fit_most_probable(calibration, classes, Layout([classes.shape[1]]))
    sharpness = _SHARPNESS * calibration.sharpness.clamp_(min=_LEAST_SHARPNESS)
    loss = F.cross_entropy(calibration(), classes).item()
    return Probe(sharpness * weight.T * spreads, calibration.bias, calibration(), loss)
