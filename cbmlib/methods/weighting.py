"""How common each concept is, and two optional ways to weigh the concept loss by that."""

from torch import Tensor

from cbmlib.methods.concepts import Layout


def count_prevalence(targets: Tensor, concepts: Layout) -> Tensor:
    """Each bit's prevalence among the observed labels (N, T), with add-one smoothing."""
    values = concepts.spread(concepts.membership.sum(dim=0)).clamp(min=2)
    return (targets.nansum(dim=0) + 1) / ((~targets.isnan()).sum(dim=0) + values)


def weigh_by_rarity(losses: Tensor, targets: Tensor, prevalence: Tensor, layout: Layout) -> Tensor:
    """Weigh losses (B, K) so that each value of a concept counts the same in total."""
    targets = targets.nan_to_num()
    widths = layout.membership.sum(dim=0)
    absent = layout.total((1 - targets) / (1 - prevalence) * layout.is_sigmoid)
    return losses * ((layout.total(targets / prevalence) + absent) / widths.clamp(min=2))


def imbalance_weights(prevalence: Tensor, layout: Layout) -> Tensor:
    """Each concept's negatives over its positives (K,), as in HyperCBM's code."""
    return layout.total(1 / prevalence - 1) / layout.membership.sum(dim=0)
