"""Our addition to the papers: a class head whose weights start with the right signs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cbmlib.methods.concepts import ConceptState, Layout

_PRIOR_LABELS = 2  # imagined in each class, so that one label cannot make a rate 0 or 1


@torch.no_grad()
def start_as_naive_bayes(
    head: nn.Linear,
    average: ConceptState,
    labels: Tensor,
    targets: Tensor,
    layout: Layout,
    concepts: int,
) -> None:
    """Set the head from the labels, since a wrong sign would teach its concept backwards.

    `average` is the state of the average image, with each concept at its prevalence.
    """
    classes = F.one_hot(labels, head.out_features).float().T  # (L, N)
    present = classes @ targets.nan_to_num()
    labeled = classes @ (~targets.isnan()).float()
    rates = (present + _PRIOR_LABELS * average.probabilities) / (labeled + _PRIOR_LABELS)  # (L, T)
    evidence = layout.logits(rates)
    # Findings go together, so counting each in full would be overconfident.
    evidence = (evidence - evidence.mean(dim=0)) / concepts**0.5
    apart = (average.present - average.absent)[0]  # (T, M)
    weight = evidence[..., None] * apart / apart.square().sum(dim=1, keepdim=True)  # (L, T, M)
    head.weight.copy_(weight.flatten(1))
    head.bias.sub_(head.weight @ average.mixed().flatten())
