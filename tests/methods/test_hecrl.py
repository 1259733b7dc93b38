"""Batched HECRL against HyperCBM's Eq. 1-8, taken one image and one hyperedge at a time."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_methods import close, cosine, edges_of, hgnn_by_matrices, noise

from cbmlib.methods.hecrl import HECRL, concept_hypergraph


def edges_by_loop(concepts, k_min, initial_ratio):
    """Eq. 1-4. A concept is not its own neighbour, and an edge keeps its centre and k_min more."""
    t = len(concepts)
    s = [{j: cosine(concepts[i], concepts[j]) for j in range(t) if j != i} for i in range(t)]
    ranked = [sorted(row, key=row.get, reverse=True) for row in s]
    k_init = min(max(math.floor(t * initial_ratio), k_min), t - 1)
    tau = np.mean([np.mean([s[i][j] for j in ranked[i][:k_init]]) for i in range(t)])
    k_hat = max(min(max(sum(value > tau for value in row.values()) for row in s), t - 1), k_min)
    return [
        sorted({i, *ranked[i][:k_min], *(j for j in ranked[i][:k_hat] if s[i][j] > tau)})
        for i in range(t)
    ]


def weights_by_loop(concepts, edges, layer):
    """Eq. 5-7."""
    w_q, w_k, w_v = layer.attention.qkv.weight.chunk(3)
    norms = []
    for edge in edges:
        q, k, v = (concepts[edge] @ w.T for w in (w_q, w_k, w_v))
        alpha = torch.softmax(q @ k.T / math.sqrt(len(w_q)), dim=1)
        norms.append((alpha @ v).mean(dim=0).norm())
    return torch.stack(norms).softmax(dim=0)


def hecrl_by_loop(concepts, layer):
    edges = edges_by_loop(concepts.detach(), layer.k_min, layer.initial_ratio)
    weights = weights_by_loop(concepts, edges, layer)
    for step in layer.layers:  # Eq. 8
        concepts = (
            hgnn_by_matrices(concepts, edges, weights) @ step.theta.weight.T
        ).relu() + concepts
    return concepts


def random_hecrl(size, k_min, initial_ratio):
    layer = HECRL(size, k_min, initial_ratio)
    for seed, weight in enumerate(layer.parameters()):
        weight.data = 0.3 * noise(*weight.shape, seed=seed)
    return layer


def test_a_worked_example():
    # Three concepts lie close together. The fourth is far, and keeps just its nearest.
    angles = torch.tensor([0.0, 10, 25, 120]).deg2rad()
    concepts = torch.stack([angles.cos(), angles.sin()], dim=1)
    edges = edges_of(concept_hypergraph(concepts[None], k_min=1, initial_ratio=0.2)[0])
    assert edges == [[0, 1, 2], [0, 1, 2], [0, 1, 2], [2, 3]]


@given(st.integers(2, 14), st.integers(1, 4), st.sampled_from([0, 0.2, 0.5, 1]), st.integers(0, 99))
def test_hyperedges_match_the_loop(count, k_min, ratio, seed):
    embeddings = noise(3, count, 5, seed=seed)
    batched = concept_hypergraph(embeddings, k_min, ratio)
    for incidence, concepts in zip(batched, embeddings, strict=True):
        assert edges_of(incidence) == edges_by_loop(concepts, k_min, ratio)


@pytest.mark.parametrize(("count", "k_min", "ratio"), [(2, 2, 0.2), (7, 2, 0.2), (22, 3, 0.4)])
def test_edge_weights_embeddings_and_gradients_match_the_loop(count, k_min, ratio):
    layer, embeddings = random_hecrl(8, k_min, ratio), noise(3, count, 8).requires_grad_()
    incidence = concept_hypergraph(embeddings, k_min, ratio)
    for h, x, w in zip(incidence, embeddings, layer.attention(embeddings, incidence), strict=True):
        close(w, weights_by_loop(x, edges_of(h), layer))

    actual = layer(embeddings)
    expected = torch.stack([hecrl_by_loop(concepts, layer) for concepts in embeddings])
    close(actual, expected)
    inputs, upstream = [embeddings, *layer.parameters()], noise(*actual.shape, seed=1)
    ours, loop = (torch.autograd.grad(result, inputs, upstream) for result in (actual, expected))
    for got, wanted in zip(ours, loop, strict=True):
        close(got, wanted)


@pytest.mark.parametrize("scale", [0, 1e-6, 30, 1e3])
@pytest.mark.parametrize("count", [1, 7])
def test_values_and_gradients_stay_finite_at_any_scale(count, scale):
    layer, embeddings = random_hecrl(8, 2, 0.2), (scale * noise(4, count, 8)).requires_grad_()
    result = layer(embeddings)
    gradients = torch.autograd.grad(result.sum(), [embeddings, *layer.parameters()])
    assert all(part.isfinite().all() for part in [result, *gradients])


def test_the_order_of_the_concepts_does_not_matter():
    layer, embeddings, order = random_hecrl(8, 2, 0.2), noise(2, 6, 8), [3, 0, 5, 1, 4, 2]
    close(layer(embeddings[:, order]), layer(embeddings)[:, order])
