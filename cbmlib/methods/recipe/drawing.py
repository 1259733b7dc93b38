"""Findings as plain values, which is how the class head learns to read them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cbmlib.methods.concepts import Layout


def likeliest_findings(probabilities: Tensor, layout: Layout) -> Tensor:
    """The likeliest value of each concept, as bits (B, T)."""
    return _one_value(probabilities > 0.5, probabilities, layout)


def draw_findings(probabilities: Tensor, layout: Layout) -> Tensor:
    """Draw one value of each concept, as bits (B, T). NaN stays NaN."""
    uniform = torch.rand_like(probabilities)
    # Of a group's values, each has the highest p / -log(u) with its own probability p.
    drawn = _one_value(uniform < probabilities, probabilities / -uniform.log(), layout)
    return drawn.where(~probabilities.isnan(), torch.nan)


def _one_value(is_present: Tensor, scores: Tensor, layout: Layout) -> Tensor:
    """`is_present` for a yes/no concept, and the value with the highest score for any other."""
    highest = layout.spread(F.pad(scores, (0, 2))[:, layout.slots].amax(dim=2))
    return is_present.where(layout.is_sigmoid, scores == highest).float()
