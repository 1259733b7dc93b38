"""Toy models, and what they say of one image at a time, worked out without a `Reading`."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from tiny import SCHEMA, VARIANTS, toy_data, toy_fit

from cbmlib import Concept, Dataset, Schema

SPANS = [[0], [1, 2, 3], [4], [5]]  # the bits of each toy concept
COUNTS = [2, 3, 2, 2]
AWKWARD = ["<script>", "a$b_c", "a$b_c$", "_x"]


@cache
def trained(variant="cbm"):
    train = toy_data(96).hide_concepts(0.7, by="entry")
    return toy_fit(train, frozen=True, epochs=12, **VARIANTS[variant])


@cache
def awkward_model():
    """A model and its data, with names that HTML, TeX or a legend could swallow."""
    first, second, *rest = AWKWARD
    schema = Schema([first, Concept(second, (first, *rest)), *rest])
    data = replace(toy_data(96, schema=schema), classes=AWKWARD, labels=toy_data(96).labels + 1)
    return toy_fit(data, method="cem", frozen=True, epochs=12), data.subset(range(12))


def partly_labelled(n=8):
    return toy_data(n, seed=1).hide_concepts(0.75, by="entry")


class Case:
    """One image. Answers are {concept's position: code}."""

    @torch.no_grad()
    def __init__(self, model, image):
        self.method = model.method
        self.state = self.method.encode(next(model.feature_maps([image])))
        self.seen = self.state.probabilities[0].tolist()

    def bits(self, answers=None, threshold=1.0):
        bits = [0.0 if p > threshold else p for p in self.seen]
        for k, code in (answers or {}).items():
            for position, bit in enumerate(SPANS[k]):
                bits[bit] = float(code if SCHEMA.concepts[k].binary else code == position)
        return bits

    @torch.no_grad()
    def classes_from(self, bits):
        state = self.state._replace(probabilities=torch.tensor([bits]))
        return self.method.classify(state)[0].double().softmax(0).numpy()

    def classes(self, answers=None, threshold=1.0):
        return self.classes_from(self.bits(answers, threshold))

    def chances(self, k):
        p = np.array([self.seen[bit] for bit in SPANS[k]])
        return np.array([1 - p[0], p[0]]) if len(p) == 1 else p / p.sum()


def cases(model, data):
    return [Case(model, image) for image in data.images]


def labelled(codes):
    """The answers that a row of codes holds."""
    return {k: code for k, code in enumerate(codes) if code >= 0}


def accuracy(probabilities, labels):
    return np.mean(np.argmax(probabilities, axis=1) == labels)


def spotted(height, width, y=None, x=None):
    """A black image, with a white spot round (y, x) if one is given."""
    image = np.zeros((height, width, 3), np.uint8)
    if y is not None:
        image[y - 3 : y + 3, x - 3 : x + 3] = 255
    return image


@cache
def spot_finder(resize="stretch"):
    """A model of one concept, a bright spot, whose feature map is the 8 x 8 grid of brightness."""
    labels = np.arange(32) % 2
    images = [spotted(32, 32, 16, 16) if label else spotted(32, 32) for label in labels]
    data = Dataset(images, labels, labels[:, None], Schema(["spot"]), ("clear", "spotted"))
    backbone = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.AvgPool2d(4))
    settings = {"backbone": backbone, "image_size": 32, "resize": resize, "epochs": 60}
    model = toy_fit(data, method="cbm", frozen=True, **settings)
    assert model.read(data).scores()["concept_auroc"] == 1
    return model
