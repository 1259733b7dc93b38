"""Learn what each finding looks like on another dataset, the source, and score our images by it."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from cbmlib.methods.recipe.prior_variances import signal_to_noise
from cbmlib.methods.recipe.regression import ridge

# The weights' total prior variance, times the number of images. It is far less than would suit the
# source itself, because the fine detail of a fit does not carry over to other images.
_CAUTION = 60.0


class Directions(NamedTuple):
    """What a source teaches of each of our T bits. All is 0 for a bit that it lacks."""

    weight: Tensor  # (D, T): where in a standardised summary the finding lies
    reliability: Tensor  # (T,): the correlation of that score with the source's held-out labels
    prevalence: Tensor  # (T,)

    def scaled_for(self, summaries: Tensor) -> Tensor:
        """Weights (D, T) whose scores of these images (N, D) spread as far as they are reliable."""
        spread = (summaries @ self.weight).std(dim=0, correction=0)
        return self.weight * self.reliability / spread.clamp(min=1e-12)


def fit_directions(parts: Tensor, targets: Tensor, patients: Tensor) -> Directions:
    """Regress the source's targets (N, T), NaN where missing, on its summaries (N, P, d)."""
    relevance = F.normalize(signal_to_noise(parts, targets)[0], p=1, dim=0)
    spreads = (_CAUTION / len(parts) * relevance).sqrt().repeat_interleave(parts.shape[2])
    prevalence = targets.nanmean(dim=0).nan_to_num()
    centred = (targets - prevalence).nan_to_num()  # a missing label pulls neither way
    weight, held_out = ridge(parts.flatten(1), centred, patients, spreads)
    reliability = F.cosine_similarity(held_out * ~targets.isnan(), centred, dim=0).clamp(min=0)
    return Directions(spreads[:, None] * weight, reliability, prevalence)
