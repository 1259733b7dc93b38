"""Findings drawn at random, on which the class head learns to read an expert's answers."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cbmlib.methods.concepts import Layout


def draw_findings(probabilities: Tensor, layout: Layout) -> Tensor:
    """Draw one value of each concept, as bits (B, T). NaN stays NaN."""
    uniform = torch.rand_like(probabilities)
    drawn = uniform < probabilities
    if not layout.all_binary:
        # Of a group's values, each has the highest p / -log(u) with its own probability p.
        scores = probabilities / -uniform.log()
        highest = layout.spread(F.pad(scores, (0, 2))[:, layout.slots].amax(dim=2))
        drawn = drawn.where(layout.is_sigmoid, scores == highest)
    return drawn.float().where(~probabilities.isnan(), torch.nan)
