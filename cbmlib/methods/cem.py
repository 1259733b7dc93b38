"""The concept embedding model (Espinosa Zarlenga et al., 2022): two vectors for each concept."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cbmlib.methods.base import Batch, ConceptMethod, Sizes
from cbmlib.methods.concepts import ConceptState, Layout
from cbmlib.settings.methods import CEMSettings

# Embeddings have many times the weights of a CBM, and at its step size they overfit the class.
EMBEDDING_DEFAULTS = {"learning_rate": 1e-3}


class EmbeddingBottleneck(nn.Module):
    """For each concept, an embedding for "present", one for "absent", and a score from both."""

    def __init__(self, sizes: Sizes, embedding_size: int, anchor: float) -> None:
        super().__init__()
        # One wide layer is the same as a layer for each concept, and much faster.
        self.embed = nn.Linear(sizes.channels, sizes.bits * 2 * embedding_size)
        self.score = nn.Linear(2 * embedding_size, 1)  # shared by all concepts
        if anchor:
            self._start_apart(anchor)

    @torch.no_grad()
    def _start_apart(self, anchor: float) -> None:
        """Our addition: "present" starts on the even axes, and "absent" on the odd ones."""
        odd = torch.arange(self.score.in_features // 2) % 2.0
        pair = anchor * torch.cat([1 - odd, odd])  # (2M,)
        self.embed.bias.view(-1, len(pair))[:] = pair
        self.score.bias[:] = -self.score.weight @ pair  # so that probabilities start near 1/2

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pairs = F.leaky_relu(self.embed(pooled))
        pairs = pairs.unflatten(1, (-1, self.score.in_features))  # (B, T, 2M)
        present, absent = pairs.chunk(2, dim=2)  # (B, T, M) each
        return self.score(pairs).squeeze(2), present, absent


def randint(state: ConceptState, targets: Tensor, rate: float, concepts: Layout) -> ConceptState:
    """RandInt: correct concepts at random in training, so that the head learns to heed them.

    A missing label is NaN, which corrects nothing.
    """
    chosen = torch.rand(len(targets), len(concepts.slots), device=targets.device) < rate  # (B, K)
    return state.corrected(targets.where(concepts.spread(chosen), torch.nan))


class CEM(ConceptMethod):
    """Predict two embeddings for each concept, and the class from their mixture.

    1. The pooled features give an embedding for "present" and one for "absent", (B, T, M) each.
    2. One scorer reads each pair, and gives the probability p that mixes it.
    3. A linear head on the mixed embeddings gives the class logits (B, L).

    Loss: as the CBM's, with RandInt putting some labels in the place of p.

    Espinosa Zarlenga et al. (2022), "Concept Embedding Models", https://arxiv.org/abs/2209.09056

    Example:
        >>> cbmlib.fit(train, val, method="cem")
    """

    Settings = CEMSettings
    defaults = EMBEDDING_DEFAULTS

    def __init__(self, sizes: Sizes, settings: CEMSettings) -> None:
        super().__init__(sizes, settings)
        size = settings.embedding_size
        self.attach(EmbeddingBottleneck(sizes, size, settings.anchor), size)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        state = self.encode(batch.features)
        state = randint(state, batch.targets, self.settings.randint, self.concepts)
        return {
            "class": F.cross_entropy(self.classify(state), batch.labels),
            "concept": self.concept_loss(state.logits, batch.targets),  # RandInt leaves the logits
        }
