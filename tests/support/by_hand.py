"""Toy models, and what they say of one image at a time, worked out without a `Reading`."""

from dataclasses import replace
from functools import cache
from itertools import product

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

    def given(self, answers=None, threshold=1.0):
        """The bits that are deleted or answered."""
        bits = {bit: 0.0 for bit, p in enumerate(self.seen) if p > threshold}
        for k, code in (answers or {}).items():
            for position, bit in enumerate(SPANS[k]):
                bits[bit] = float(code if SCHEMA.concepts[k].binary else code == position)
        return bits

    def bits(self, answers=None, threshold=1.0):
        return list((dict(enumerate(self.seen)) | self.given(answers, threshold)).values())

    def as_read(self, bits):
        return bits

    @torch.no_grad()
    def classes_from(self, bits):
        """What the class head makes of these bits."""
        state = self.state._replace(probabilities=torch.tensor([bits]))
        return self.method.classify(state)[0].double().softmax(0).numpy()

    def classes(self, answers=None, threshold=1.0):
        return self.classes_from(self.as_read(self.bits(answers, threshold)))

    def chances(self, k, answers=None):
        return distribution(self.bits(answers), k)

    def named(self, k, answers=None):
        """The chance of each answer."""
        return self.chances(k, answers)


class StrictCase(Case):
    def as_read(self, bits):
        codes = SCHEMA.decide(np.array(bits), self.method.lean().numpy())
        return SCHEMA.to_bits(codes).tolist()


class OpenCase(StrictCase):
    """Of a recipe with a side channel: Bayes's rule, class by class."""

    @torch.no_grad()
    def __init__(self, model, image):
        super().__init__(model, image)
        summary, mixture = model.features([image])[0], self.method.bottleneck
        scores = mixture.probe_weight @ torch.tensor(summary) + mixture.probe_bias
        logits = mixture.of_image(torch.tensor(summary), scores) + mixture.of_class
        self.prior = scores.double().softmax(0).numpy()
        self.given_class = self.method.layout.probabilities(logits).double().numpy()

    def classes(self, answers=None, threshold=1.0):
        given = self.given(answers, threshold)
        values = {}
        for k, span in enumerate(SPANS):
            for code, bit in enumerate(span):
                if given.get(bit) or (bit in given and len(span) == 1):
                    values[k] = code if len(span) > 1 else int(given[bit])
        weights = self.prior.copy()
        for y, (k, code) in product(range(len(weights)), values.items()):
            repeats = sum(self.method.overlap[other, k].item() for other in values)
            weights[y] *= with_slips(distribution(self.given_class[y], k))[code] ** (1 / repeats)
        return weights / weights.sum()

    def bits(self, answers=None, threshold=1.0):
        moved = self.classes(answers, threshold) @ self.given_class
        return list((dict(enumerate(moved.tolist())) | self.given(answers, threshold)).values())

    def named(self, k, answers=None):
        return with_slips(self.chances(k, answers))


def distribution(bits, k):
    p = np.array([bits[bit] for bit in SPANS[k]])
    return np.array([1 - p[0], p[0]]) if len(p) == 1 else p / p.sum()


def with_slips(chances):
    return 0.95 * chances + 0.05 * (1 - chances) / (len(chances) - 1)


def case_of(model, image):
    kind = {"probabilities": Case, "values": StrictCase, "image": OpenCase}
    return kind[model.method.diagnosis_from](model, image)


def cases(model, data):
    return [case_of(model, image) for image in data.images]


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
