"""ProCoSA's E-step against its equations and against the exact posterior."""

import itertools
import math

import numpy as np
import pytest
import torch
from tiny import SCHEMA
from torch import nn
from toy_methods import close, noise, sigmoid, toy_batch

from cbmlib import Concept, Schema
from cbmlib.methods.concepts import ConceptState, Layout
from cbmlib.methods.estep import derived_e_step, gate, literal_e_step

SCHEMAS = {
    "binary": Schema(list("abcdefgh")),
    "categorical": Schema(
        [Concept("a", list("xyz")), "b", Concept("c", list("wxyz")), Concept("d", list("xy")), "e"]
    ),
}


class Problem:
    """Random concept logits, embeddings and a class head, for 20 images."""

    def __init__(self, schema, size, seed, hide="entry", strength=0.7):
        batch, bits = toy_batch(20, schema, hide, seed), len(schema.bit_names)
        self.schema, self.targets, self.labels = schema, batch.targets, batch.labels
        self.layout, logits = Layout(schema.widths), noise(20, bits, seed=seed + 1)
        present, absent = torch.ones(20, bits, 1), torch.zeros(20, bits, 1)
        if size > 1:
            present, absent = noise(2, 20, bits, size, seed=seed + 2) / math.sqrt(2 * size)
        self.state = ConceptState(logits, self.layout.probabilities(logits), present, absent)
        self.head = nn.Linear(bits * size, 3).requires_grad_(False)
        self.head.weight.data = strength * noise(3, bits * size, seed=seed + 3)
        self.head.bias.data = noise(3, seed=seed + 4)

    def literal(self):
        return literal_e_step(self.state.logits, self.targets, self.layout)

    def derived(self, iterations=5):
        given = self.targets, self.layout, self.state, self.head, self.labels
        return derived_e_step(self.state.logits, *given, iterations)

    def log_likelihood(self, row, bits):
        """log p(y | C) for concept vectors (..., T)."""
        c = bits[..., None]
        mixed = c * self.state.present[row] + (1 - c) * self.state.absent[row]
        return self.head(mixed.flatten(-2)).log_softmax(dim=-1)[..., self.labels[row]]

    def exact(self):
        """p(C | x, y, observed), summed over every way to fill in the concepts."""
        codes = itertools.product(*(range(len(concept.choices)) for concept in self.schema))
        worlds, means = torch.from_numpy(self.schema.to_bits(np.array(list(codes)))), []
        for row, known in enumerate(self.targets):
            possible = worlds[((worlds == known) | known.isnan()).all(dim=1)]
            joint = possible @ self.state.logits[row] + self.log_likelihood(row, possible)
            means.append(joint.softmax(dim=0) @ possible)
        return torch.stack(means)


@pytest.mark.parametrize("kappa", [1, 2, 6])
@pytest.mark.parametrize("threshold", [0, 0.7, 1])
def test_the_gate_is_eq_11(kappa, threshold):
    alignment, missing = 2 * noise(30, 6), toy_batch(30).targets.isnan()
    missing[0] = False
    expected = torch.zeros(30, 6)
    for i, row in enumerate(alignment.tolist()):
        unlabelled = [k for k in range(6) if missing[i, k]]
        for k in sorted(unlabelled, key=row.__getitem__, reverse=True)[:kappa]:
            expected[i, k] = sigmoid(row[k]) >= threshold
    assert torch.equal(gate(alignment, missing, threshold, kappa), expected)


def test_the_literal_step_in_a_worked_example():
    prior = torch.tensor([[3.0, 1, 2, 5, 4, 9]]).log()
    targets = torch.tensor([[torch.nan] * 5 + [0]])
    phi = literal_e_step(prior, targets, Layout(SCHEMA.widths))
    close(phi, [[3 / 4, 1 / 8, 2 / 8, 5 / 8, 4 / 5, 0]])


@pytest.mark.parametrize("size", [1, 4], ids=["scalar", "embedding"])
def test_the_derived_step_matches_a_loop(size):
    problem = Problem(SCHEMAS["binary"], size, seed=0)
    phi, z = problem.literal(), problem.state.logits
    for _ in range(3):
        before = phi.clone()
        for i, k in problem.targets.isnan().nonzero().tolist():
            on, off = before[i].clone(), before[i].clone()
            on[k], off[k] = 1, 0
            evidence = problem.log_likelihood(i, on) - problem.log_likelihood(i, off)
            phi[i, k] = (before[i, k] + sigmoid(z[i, k] + evidence)) / 2
    close(problem.derived(3), phi)


@pytest.mark.parametrize("hide", ["entry", "all"])
@pytest.mark.parametrize("size", [1, 4], ids=["scalar", "embedding"])
@pytest.mark.parametrize("kind", SCHEMAS)
def test_the_derived_step_is_close_to_exact_enumeration(kind, size, hide):
    errors = []
    for seed in range(0, 50, 10):
        problem = Problem(SCHEMAS[kind], size, seed, hide)
        exact, missing = problem.exact(), problem.targets.isnan()
        guesses = problem.literal(), problem.derived()
        errors.append([(phi - exact)[missing].abs().mean() for phi in guesses])
    literal, derived = np.mean(errors, axis=0)
    assert derived < 0.01
    assert derived < literal / 10


@pytest.mark.parametrize("size", [1, 4], ids=["scalar", "embedding"])
@pytest.mark.parametrize("concept", range(5))
def test_with_one_concept_missing_it_converges_on_the_exact_posterior(concept, size):
    problem = Problem(SCHEMAS["categorical"], size, seed=0, hide="none", strength=2)
    problem.targets[:, problem.schema.spans[concept]] = torch.nan
    close(problem.derived(25), problem.exact())


def test_labels_stay_clamped_and_values_sum_to_one():
    problem = Problem(SCHEMAS["categorical"], 4, seed=0, strength=5)
    phi, known = problem.derived(), ~problem.targets.isnan()
    assert torch.equal(phi[known], problem.targets[known])
    for concept, span in zip(problem.schema, problem.schema.spans, strict=True):
        if not concept.binary:
            close(phi[:, span].sum(dim=1), torch.ones(20))


def test_a_head_that_ignores_the_concepts_gives_no_evidence():
    problem = Problem(SCHEMAS["categorical"], 4, seed=0, strength=0)
    close(problem.derived(), problem.literal())
