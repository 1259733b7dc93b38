"""Methods without a backbone or a loop, and plain-loop references that several tests share."""

import math

import numpy as np
import torch
from tiny import SCHEMA, VARIANTS

from cbmlib.methods import METHODS
from cbmlib.methods.base import Batch, Sizes, TrainingSet

CHANNELS, CLASSES = 6, 3
CONCEPT_VARIANTS = [name for name in VARIANTS if name != "blackbox"]


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def toy_batch(n=8, schema=SCHEMA, hide="entry", seed=0):
    """Random feature maps and labels. `hide` is "entry", "image", "all" or "none"."""
    random = np.random.default_rng(seed)
    codes = random.integers([len(concept.choices) for concept in schema], size=(n, len(schema)))
    hidden = {
        "entry": random.random(codes.shape) < 0.5,
        "image": np.arange(n)[:, None] % 3 != 2,
        "all": True,
        "none": False,
    }[hide]
    targets = torch.from_numpy(schema.to_bits(np.where(hidden, -1, codes)))
    labels = torch.from_numpy(random.integers(CLASSES, size=n))
    return Batch(noise(n, CHANNELS, 3, 2, seed=seed), labels, targets, torch.arange(n))


def rows_of(batch, rows, stage="joint"):
    rows = torch.as_tensor(rows)
    return Batch(batch.features[rows], batch.labels[rows], batch.targets[rows], rows, stage)


def training_set(batch, frozen=False):
    return TrainingSet(batch.targets, lambda: iter(batch.features.split(5)), frozen, batch.labels)


def toy_method(variant, batch, schema=SCHEMA, **settings):
    """A method as published, with random weights and `batch` as its whole training set."""
    published = {"anchor": 0.0} if variant in CONCEPT_VARIANTS else {}
    settings = published | VARIANTS[variant] | settings
    kind = METHODS[settings.pop("method")]
    method = kind(Sizes(CHANNELS, schema, CLASSES), kind.Settings(**settings))
    method.prepare(training_set(batch))
    method.before_epoch(training_set(batch))
    for seed, weight in enumerate(method.parameters()):
        weight.data = 0.4 * noise(*weight.shape, seed=seed)
    return method.eval()


def head_inputs(method):
    """A list that grows by what the class head reads in each pass that trains it."""
    seen = []

    def note(_, inputs):
        if torch.is_grad_enabled():
            seen.append(inputs[0].detach())

    method.head.register_forward_pre_hook(note)
    return seen


def interrupt(_):
    raise KeyboardInterrupt


def close(actual, expected, tolerance=1e-4):
    actual, expected = (torch.as_tensor(x).detach().double() for x in (actual, expected))
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance, equal_nan=True)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def bce(p, target):
    return -target * math.log(p) - (1 - target) * math.log(1 - p)


def cosine(one, other):
    return float(one @ other / (one.norm() * other.norm()))


def hgnn_by_matrices(vertices, edges, weights):
    """Dv^-1 H W De^-1 H^T X, written out, for a list of edges."""
    h = torch.tensor([[float(v in edge) for edge in edges] for v in range(len(vertices))])
    inverse_dv, inverse_de = torch.diag(1 / (h @ weights)), torch.diag(1 / h.sum(dim=0))
    return inverse_dv @ h @ torch.diag(weights) @ inverse_de @ h.T @ vertices


def edges_of(incidence):
    return [column.nonzero()[:, 0].tolist() for column in incidence.T]


def votes_by_loop(vectors, targets, k, distance):
    """HyperCBM's Eq. 10 with one distance, one missing label at a time."""
    guesses = torch.full_like(targets, torch.nan)
    for row, bit in targets.isnan().nonzero().tolist():
        voters = [
            (distance(vectors[row], vector), label)
            for vector, label in zip(vectors, targets[:, bit].tolist(), strict=True)
            if not math.isnan(label)
        ]
        if nearest := sorted(voters)[:k]:
            weights = [1 / (d + 1e-6) for d, _ in nearest]
            guesses[row, bit] = np.average([label for _, label in nearest], weights=weights)
    return guesses


def cosine_distance(one, other):
    return 1 - cosine(one, other)


def euclidean_distance(one, other):
    return float((one - other).norm())
