"""What torch itself offers to speed up a frozen DINOv2 on a CPU: 8-bit weights, and compiling."""

import copy
import warnings

import numpy as np
import torch
from measuring import Unavailable, draw, published, ratio, seconds
from torch.ao import quantization

from cbmlib import cross_validate
from cbmlib._features.pretrained import create_backbone
from cbmlib.settings import TrainingSettings


def against_eager(bench):
    if bench.device.type != "cpu":
        raise Unavailable("it is about CPUs. Add --device cpu.")
    size = bench.size(28, 224, 224)
    eager = create_backbone("facebook/dinov2-small", TrainingSettings(image_size=size, depths=3))
    eager.move_to(bench.device)
    squares = list(eager.preprocessing.squares(draw(published("breast"), 16).images))
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated it
        by_channel = {torch.nn.Linear: quantization.per_channel_dynamic_qconfig}
        eight_bits = quantization.quantize_dynamic(eager, by_channel)
    sides = {"float32": eager, "8-bit weights": eight_bits}
    if not bench.quick:
        sides["compiled"] = copy.deepcopy(eager)
        sides["compiled"].network.compile()

    def features(backbone):
        return next(backbone.scan(squares))

    setup = f"DINOv2-small, 16 scans at {size} px"
    first = {side: seconds(features, backbone) for side, backbone in sides.items()}
    turns = [[seconds(features, each) for each in sides.values()] for _ in range(5)]
    exact, times = features(eager), dict(zip(sides, np.transpose(turns), strict=True))
    for side, backbone in sides.items():
        error = 100 * float((features(backbone) - exact).norm() / exact.norm())
        measures = {"first batch": ("s", [first[side]]), "a later batch": ("s", times[side])}
        for measure, (unit, values) in (measures | {"features' error": ("%", [error])}).items():
            faster = ratio(times["float32"], values) if measure == "a later batch" else None
            yield bench.row(measure, "breast", side, unit, values, setup, faster, "", "float32")
    for side, backbone in [("float32", eager), ("8-bit weights", eight_bits)]:
        yield from _scores(bench, side, backbone)


class _Wrapped(torch.nn.Module):
    """A backbone as a user's module. A closure hides weights that the cache could not read."""

    def __init__(self, backbone):
        super().__init__()
        self.run = lambda images: backbone(images * backbone.std + backbone.mean)

    def forward(self, images):
        return self.run(images)


def _scores(bench, side, backbone):
    data = draw(published("breast", roi="click"), bench.size(40, 252, 252))
    options = {"backbone": _Wrapped(backbone), "image_size": backbone.preprocessing.size}
    options |= {"crop": False, "labeled": 0.1, "device": "cpu", "progress": False}
    scores = [cross_validate(data, seed=s, **options).scores for s in range(bench.size(1, 4, 4))]
    setup = "the recipe with clicks and a tenth of the labels, five folds, four seeds"
    for metric in ("concept_auroc", "class_auroc"):
        values = [100 * each[metric] for each in scores]
        yield bench.row(metric, "breast", side, "%", values, setup, precision="float32")
