"""Epochs of `cbmlib.fit`, against the bare backbone and against each other."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import timm
import torch
from measuring import Bench, draw, generated, published, ratio, seconds
from turns import in_turn

import cbmlib
from cbmlib._features.preprocessing import Preprocessing

BATCH = 32


@dataclass(frozen=True)
class Race:
    """The conditions that all sides share. A side calls `after_epoch` as each epoch ends."""

    bench: Bench
    data: cbmlib.Dataset
    size: int

    def rows(self, measure, values, unit, baseline, targets):
        """A row for each side. Its ratio is to the baseline."""
        setup = (
            f"ResNet-18, {len(self.data)} images at {self.size} px, "
            f"{len(self.data.schema.bit_names)} concept bits, batch {BATCH}, no validation"
        )
        for side, own in values.items():
            against = None if side == baseline else ratio(own, values[baseline])
            target = targets.get(side, "")
            yield self.bench.row(measure, self.data.name, side, unit, own, setup, against, target)

    def ours(self, method, epochs, after_epoch, frozen=False):
        cbmlib.fit(
            self.data.hide_concepts(0.1),
            method=method,
            backbone="resnet18",
            pretrained=False,
            frozen=frozen,
            image_size=self.size,
            batch_size=BATCH,
            epochs=epochs,
            device=self.bench.device,
            progress=False,
            after_epoch=after_epoch,
        )

    def bare(self, epochs, after_epoch):
        """Forward and backward on tensors that lie ready on the device. No optimiser."""
        device, precision = self.bench.device, self.bench.precision
        layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
        network = timm.create_model("resnet18", num_classes=0).to(device, memory_format=layout)
        images = torch.randn(len(self.data), 3, self.size, self.size)
        batches = images.to(device, memory_format=layout).split(BATCH)
        reduced = precision != torch.float32
        for _ in range(epochs):
            for batch in batches:
                network.zero_grad()
                with torch.autocast(device.type, precision if reduced else None, reduced):
                    features = network(batch)
                features.float().mean().backward()
            network.conv1.weight.grad.sum().item()  # waits for a GPU to finish
            after_epoch()

    def decode(self):
        preprocessing = Preprocessing(self.size, "stretch", [0] * 3, [1] * 3)
        return np.concatenate(list(preprocessing.squares(self.data.images)))


def real_images(bench):
    """Whole batches only, as the peer drops a short one. BrEaST has 252 images."""
    yield draw(published("breast"), bench.size(32, 64, 224))
    yield draw(published("wbcatt"), bench.size(32, 64, 2048))


def against_backbone(bench):
    for data in real_images(bench):
        race = Race(bench, data, bench.size(32, 224, 224))
        cached = partial(race.ours, "cem", frozen=True)
        sides = {"bare": race.bare, "cem": partial(race.ours, "cem"), "cached": cached}
        times = in_turn(sides, bench.size(1, 30, 6))
        speeds = {side: len(data) / np.array(own) for side, own in times.items()}
        for measure, baseline, side, target in [
            ("epoch against the bare backbone", "bare", "cem", ">= 0.9"),
            ("cached features against fine-tuning", "cem", "cached", ">= 20"),
        ]:
            pair = {name: speeds[name] for name in (baseline, side)}
            yield from race.rows(measure, pair, "images/s", baseline, {side: target})
        decoding = {"cem": [seconds(race.decode) for _ in range(3)]}
        for row in race.rows("decoding, once before the first epoch", decoding, "s", "cem", {}):
            yield row | {"precision": ""}


def against_cem(bench):
    size = bench.size(32, 128, 224)
    targets = {"sscbm": "<= 1.1", "procosa": "<= 1.1", "hypercbm": "<= 1.4"}
    for data in [*real_images(bench), generated(bench.size(32, 64, 2048), size, 112)]:
        race = Race(bench, data, size)
        sides = {name: partial(race.ours, name) for name in ["cem", *targets]}
        times = in_turn(sides, bench.size(1, 14, 6))
        yield from race.rows("epoch against CEM's", times, "s", "cem", targets)


def without_backbone(bench):
    """The methods' own work, which is too small a share of a whole epoch to be timed in one."""
    size = bench.size(32, 128, 224)
    race = Race(bench, generated(bench.size(32, 64, 2048), size, 112), size)
    names = ["cem", "sscbm", "procosa", "hypercbm"]
    times = in_turn({name: partial(race.ours, name, frozen=True) for name in names}, 14)
    for name, own in times.items():
        milliseconds = {name: 1000 * np.array(own)}
        yield from race.rows("epoch on cached features", milliseconds, "ms", name, {})
