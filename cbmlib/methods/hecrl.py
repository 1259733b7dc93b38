"""HECRL (HyperCBM's Eq. 1-8): an image's concept embeddings talk over a hypergraph."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cbmlib.methods.hypergraph import HGNNPlus


@torch.no_grad()
def concept_hypergraph(
    embeddings: Tensor, k_min: int, initial_ratio: float, threshold: float | None = None
) -> Tensor:
    """Eq. 1-4: embeddings (B, T, M) to an incidence matrix (B, T, T), one edge for each concept.

    A `threshold` takes the place of Eq. 2's.
    """
    count = embeddings.shape[1]
    itself = torch.eye(count, dtype=torch.bool, device=embeddings.device)
    unit = F.normalize(embeddings, dim=2)
    similarity = (unit @ unit.mT).masked_fill(itself, -torch.inf)  # (B, T, T)
    k_init = min(max(math.floor(count * initial_ratio), k_min), count - 1)  # Eq. 1
    top, nearest = similarity.topk(k_init, dim=2)
    tau = top.mean(dim=(1, 2), keepdim=True) if threshold is None else threshold  # Eq. 2
    # Eq. 3 caps an edge at the size of the largest, so Eq. 4 comes down to the threshold.
    members = (similarity > tau) | itself
    return members.float().scatter(2, nearest[..., :k_min], 1.0).mT


class HyperedgeAttention(nn.Module):
    """Eq. 5-7: a weight for each hyperedge, from self-attention among its members."""

    def __init__(self, size: int, attention_size: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(size, 3 * attention_size, bias=False)

    def forward(self, embeddings: Tensor, incidence: Tensor) -> Tensor:
        query, key, value = self.qkv(embeddings).chunk(3, dim=2)  # Eq. 5, (B, T, d) each
        scores = query @ key.mT / math.sqrt(key.shape[2])  # (B, T, T)
        # All edges share these scores and differ only in the softmax's denominator, so no
        # (B, E, T, T) tensor is needed. The floor keeps a denominator from vanishing.
        affinity = (scores - scores.detach().amax(dim=2, keepdim=True)).clamp(min=-30).exp()
        members = incidence.mT  # (B, E, T)
        denominators = members @ affinity.mT  # of each query, within each edge
        received = ((members / denominators) @ affinity) * members  # by each member, in all
        summary = received @ value / members.sum(dim=2, keepdim=True)  # Eq. 6, (B, E, d)
        return summary.norm(dim=2).softmax(dim=1)  # Eq. 7


class HECRL(nn.Module):
    """Build the hypergraph, weigh its edges, and pass messages over it twice."""

    def __init__(self, size: int, k_min: int, initial_ratio: float) -> None:
        super().__init__()
        self.k_min = k_min
        self.initial_ratio = initial_ratio
        self.attention = HyperedgeAttention(size, attention_size=64)
        self.layers = nn.ModuleList([HGNNPlus(size), HGNNPlus(size)])

    def forward(self, embeddings: Tensor) -> Tensor:
        incidence = concept_hypergraph(embeddings, self.k_min, self.initial_ratio)
        weights = self.attention(embeddings, incidence)
        for layer in self.layers:
            embeddings = layer(embeddings, incidence, weights)  # Eq. 8
        return embeddings
