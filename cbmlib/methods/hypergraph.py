"""Message passing on a batch of small hypergraphs, held as dense matrices.

An incidence matrix is (B, V, E): entry (v, e) is 1 if vertex v belongs to hyperedge e.
"""

from torch import Tensor, nn


def propagate(vertices: Tensor, incidence: Tensor, weights: Tensor | None = None) -> Tensor:
    """HGNN+ (Gao et al., 2022): Dv^-1 H W De^-1 H^T X, for vertices X (B, V, M) and W (B, E).

    Each hyperedge takes the mean of its members. Each vertex then takes the weighted mean of its
    hyperedges, so Dv is the weighted degree.
    """
    edges = _mean(incidence.mT, vertices)  # (B, E, M)
    weighted = incidence if weights is None else incidence * weights[:, None, :]
    return _mean(weighted, edges)  # (B, V, M)


def _mean(shares: Tensor, values: Tensor) -> Tensor:
    return (shares / shares.sum(dim=-1, keepdim=True).clamp(min=1e-18)) @ values


class HGNNPlus(nn.Module):
    """One residual layer: HyperCBM's Eq. 8."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.theta = nn.Linear(size, size, bias=False)

    def forward(self, vertices: Tensor, incidence: Tensor, weights: Tensor) -> Tensor:
        return propagate(self.theta(vertices), incidence, weights).relu() + vertices
