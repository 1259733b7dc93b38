"""A toy dataset and backbone on which any method trains in a fraction of a second."""

import numpy as np
import torch
from torch import nn

import cbmlib
from cbmlib import Concept, Dataset, Schema
from cbmlib.methods import METHODS

SCHEMA = Schema(["red", Concept("tone", ("dark", "mid", "light")), "blue", "stripes"])
CONCEPT_METHODS = [name for name in METHODS if name != "blackbox"]
VARIANTS = {name: {"method": name} for name in METHODS} | {
    "cbm-sequential": {"method": "cbm", "mode": "sequential"},
    "cbm-independent": {"method": "cbm", "mode": "independent"},
    "cem-bits-balanced": {"method": "cem", "categorical": "bits", "balance": True},
    "hecrl-only": {"method": "hypercbm", "hidp": False},
    "hidp-only": {"method": "hypercbm", "hecrl": False},
    "hidp-learned": {"method": "hypercbm", "hecrl": False, "learn_theta": True},
    "procosa-literal": {"method": "procosa", "e_step": "literal"},
    "procosa-scalar": {"method": "procosa", "bottleneck": "scalar"},
    "recipe-strict": {"method": "recipe", "side_channel": False},
    "recipe-hidden": {"method": "recipe", "side_channel": "hidden"},
    "recipe-plain": {"method": "recipe", "pooling": "mean", "guess_from": "nothing", "lean": 0.0},
}


def toy_data(n=48, seed=0, schema=SCHEMA, classes=("a", "b", "c")):
    """Synthetic 20 x 28 images whose colours and stripes are their concepts."""
    random = np.random.default_rng(seed)
    codes = random.integers([2, 3, 2, 2], size=(n, 4))
    pixels = random.normal(60, 25, (n, 20, 28, 3)) + (codes[:, :3] * [90, 50, 90])[:, None, None]
    pixels[:, ::2] += 60 * codes[:, 3, None, None, None]
    labels = (codes[:, 0] + codes[:, 2] + (codes[:, 1] == 2)).clip(max=len(classes) - 1)
    return Dataset(list(pixels.clip(0, 255).astype(np.uint8)), labels, codes, schema, classes)


def spotted_data(n, roi, seed=0):
    """Synthetic 48 x 72 images with one spot, which is red or blue, and ROIs of this kind."""
    random, images, rois = np.random.default_rng(seed), [], []
    red = np.arange(n) % 2
    for row in range(n):
        x, y = random.integers([60, 36])
        mask = np.zeros((48, 72), dtype=bool)
        mask[y : y + 12, x : x + 12] = True
        pixels = random.normal(60, 10, (48, 72, 3))
        pixels[mask] += (170, 140, 0) if red[row] else (0, 140, 170)
        images.append(pixels.clip(0, 255).astype(np.uint8))
        rois.append({"click": (x + 6, y + 6), "box": (x, y, x + 12, y + 12), "mask": mask}[roi])
    labels = np.where(np.arange(n) % 5, red, 1 - red)
    return Dataset(images, labels, red[:, None], Schema(["red"]), ("a", "b"), rois=rois)


def toy_backbone():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.BatchNorm2d(8), nn.ReLU())


def toy_fit(train, val=None, **settings):
    defaults = {"backbone": toy_backbone(), "image_size": 16, "epochs": 2, "batch_size": 16}
    defaults |= {"method": None if "preset" in settings else "cem"}
    return cbmlib.fit(train, val, **(defaults | {"device": "cpu", "progress": False} | settings))


def weights(model):
    parts = nn.ModuleDict({"backbone": model.backbone, "method": model.method})
    return parts.state_dict()


def same_weights(one, other):
    first, second = weights(one), weights(other)
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
