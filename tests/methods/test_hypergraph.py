"""HGNN+ against dhg, the library of its authors."""

import dhg
import pytest
import torch
from toy_methods import close, edges_of, hgnn_by_matrices, noise

from cbmlib.methods.hypergraph import HGNNPlus, propagate


def random_incidence(seed, vertices=7, edges=5):
    """Distinct edges, because dhg merges equal ones."""
    codes = 1 + torch.randperm(2**vertices - 1, generator=torch.Generator().manual_seed(seed))
    return ((codes[:edges] >> torch.arange(vertices)[:, None]) & 1).float()


def test_a_worked_example():
    incidence = torch.tensor([[[1.0, 0], [1, 1], [0, 1]]])
    vertices = torch.tensor([[[0.0], [2], [10]]])  # the edges' means are 1 and 6
    close(propagate(vertices, incidence).flatten(), [1, 3.5, 6])
    close(propagate(vertices, incidence, torch.tensor([[0.8, 0.2]])).flatten(), [1, 2, 6])


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
@pytest.mark.parametrize("seed", range(5))
def test_values_and_gradients_match_dhg(seed):
    incidence = torch.stack([random_incidence(3 * seed + image) for image in range(3)])
    weights = noise(3, 5, seed=seed).softmax(dim=1)
    vertices = noise(3, 7, 4, seed=seed).requires_grad_()
    ours, theirs = HGNNPlus(4), dhg.nn.HGNNPConv(4, 4, bias=False, drop_rate=0)
    ours.theta.weight.data = theirs.theta.weight.data = noise(4, 4)

    graphs = [
        dhg.Hypergraph(7, edges_of(h), w.tolist()) for h, w in zip(incidence, weights, strict=True)
    ]
    expected = torch.stack([theirs(x, g) + x for x, g in zip(vertices, graphs, strict=True)])
    actual = ours(vertices, incidence, weights)
    close(actual, expected)

    upstream = noise(3, 7, 4, seed=99)
    for got, wanted in zip(
        torch.autograd.grad(actual, [vertices, ours.theta.weight], upstream),
        torch.autograd.grad(expected, [vertices, theirs.theta.weight], upstream),
        strict=True,
    ):
        close(got, wanted)


def test_equal_edges_each_count():
    incidence = torch.tensor([[1.0, 1, 0], [1, 1, 1], [0, 0, 1]])
    vertices = noise(3, 2)
    expected = hgnn_by_matrices(vertices, [[0, 1], [0, 1], [1, 2]], torch.ones(3))
    close(propagate(vertices[None], incidence[None])[0], expected)


def test_a_vertex_in_no_edge_receives_nothing():
    result = propagate(torch.ones(1, 2, 1), torch.tensor([[[1.0, 0], [0, 0]]]))
    close(result.flatten(), [1, 0])
