"""The concept bottleneck model (Koh et al., 2020): one number for each concept."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cbmlib.methods.base import Batch, ConceptMethod, Sizes, Stage
from cbmlib.methods.concepts import masked_mean
from cbmlib.settings.methods import CBMSettings


class ScalarBottleneck(nn.Module):
    """A linear layer from the pooled features to the concepts' logits."""

    def __init__(self, sizes: Sizes, anchor: float) -> None:
        super().__init__()
        self.anchor = anchor
        self.score = nn.Linear(sizes.channels, sizes.bits)

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits = self.score(pooled)  # (B, T)
        # "Present" and "absent" are two constants: 1 and 0, moved apart by the anchor.
        zeros = torch.zeros_like(logits)[..., None]  # (B, T, 1)
        return logits, zeros + 1 + self.anchor, zeros - self.anchor


class CBM(ConceptMethod):
    """Predict each concept's probability, and the class from those probabilities alone.

    1. The pooled features h (B, C) give probabilities p = sigmoid(W h + b), (B, T).
    2. A linear head on p gives the class logits (B, L).

    Loss: class cross-entropy + concept_weight * concept cross-entropy on the labelled entries.

    Koh et al. (2020), "Concept Bottleneck Models", https://arxiv.org/abs/2007.04612

    Example:
        >>> cbmlib.fit(train, val, method="cbm")
    """

    Settings = CBMSettings

    def __init__(self, sizes: Sizes, settings: CBMSettings) -> None:
        super().__init__(sizes, settings)
        self.attach(ScalarBottleneck(sizes, settings.anchor))

    def stages(self) -> list[Stage]:
        if self.settings.mode == "joint":
            return [Stage("joint", self)]
        return [Stage("concept", self.bottleneck), Stage("class", self.head, tunes_backbone=False)]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        state = self.encode(batch.features)
        counted = torch.ones_like(batch.labels, dtype=torch.bool)
        if self.settings.mode == "independent":
            # Only images with labels teach the head. A gap among them takes the prediction.
            state = state.corrected(batch.targets)
            counted = ~batch.targets.isnan().all(dim=1)
        errors = F.cross_entropy(self.classify(state), batch.labels, reduction="none")
        terms = {
            "class": masked_mean(errors, counted),
            "concept": self.concept_loss(state.logits, batch.targets),
        }
        return _of_stage(terms, batch.stage)

    def validation_losses(self, batch: Batch) -> dict[str, Tensor]:
        return _of_stage(super().validation_losses(batch), batch.stage)


def _of_stage(terms: dict[str, Tensor], stage: str) -> dict[str, Tensor]:
    return terms if stage == "joint" else {name: terms[name] for name in terms if name == stage}
