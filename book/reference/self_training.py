"""Self-training: a CBM that takes its own surest guesses for labels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from cbmlib.methods import METHODS
from cbmlib.methods.base import Batch, ConceptMethod, ConceptSettings, Sizes
from cbmlib.methods.cbm import ScalarBottleneck
from cbmlib.methods.concepts import masked_mean
from cbmlib.settings import number


@dataclass(frozen=True)
class SelfTrainingSettings(ConceptSettings):
    confidence: float = number(0.9, 0, 1)  # its default and its bounds
    guess_weight: float = number(0.1)


class SelfTraining(ConceptMethod):
    Settings = SelfTrainingSettings

    def __init__(self, sizes: Sizes, settings: SelfTrainingSettings) -> None:
        super().__init__(sizes, settings)
        self.attach(ScalarBottleneck(sizes, settings.anchor))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        state = self.encode(batch.features)
        guesses = state.probabilities.detach().round()  # (B, T)
        errors, _ = self.layout.cross_entropy(state.logits, guesses)  # (B, K)
        _, labeled = self.layout.cross_entropy(state.logits, batch.targets)
        sure = torch.exp(-errors) > self.settings.confidence
        return {
            "class": F.cross_entropy(self.classify(state), batch.labels),
            "concept": self.concept_loss(state.logits, batch.targets),
            "guess": self.settings.guess_weight * masked_mean(errors, sure & ~labeled),
        }


METHODS["self-training"] = SelfTraining
