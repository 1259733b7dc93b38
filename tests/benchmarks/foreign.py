"""Which pictures does a model that was trained on BrEaST refuse to diagnose, at each limit?

Run: python tests/benchmarks/foreign.py. The limit is the highest at which at most 1% of the altered
scans get no diagnosis, with either backbone. Add "check" to try BUS-UCLM, which has no say in that.
"""

import io
import sys

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageOps

import cbmlib

LIMITS = [0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9]


def compressed(image):
    image.save(file := io.BytesIO(), "jpeg", quality=25)
    return Image.open(file)


def annotated(image):
    framed = ImageOps.expand(image, image.width // 8)
    lines = "\n".join(["L12-5  Gain 54  4.0 cm"] * 4)
    ImageDraw.Draw(framed).text((5, 5), lines, fill="white", font_size=image.height // 25)
    return framed


ALTERATIONS = [  # as another scanner, or another export, might make them
    lambda image: image.point(lambda level: 255 * (level / 255) ** 0.6),
    lambda image: image.point(lambda level: 255 * (level / 255) ** 1.7),
    lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    lambda image: image.filter(ImageFilter.UnsharpMask(3, 200)),
    lambda image: ImageOps.crop(image, min(image.size) // 5),
    lambda image: ImageOps.colorize(image.convert("L"), "black", "wheat"),
    compressed,
    annotated,
]

train, _, test = cbmlib.load_dataset("breast").split()
scans = [Image.fromarray(test.image(row)) for row in range(len(test))]
pictures = {
    "test scans": test,
    "altered scans": [np.asarray(alter(scan)) for alter in ALTERATIONS for scan in scans],
    "lung CT": cbmlib.load_dataset("lidc").images[::23],
    "blood cells": cbmlib.load_dataset("wbcatt").images[::200],
    "birds": cbmlib.load_dataset("birds").images[::60],
}
if "check" in sys.argv:
    pictures["BUS-UCLM"] = cbmlib.load_dataset("bus_uclm")
for backbone in ("facebook/dinov2-small", "resnet18"):
    model = cbmlib.fit(train, backbone=backbone, progress=False)
    counts = {}
    for name, images in pictures.items():
        chunks = model.feature_maps(images, condensed=True)
        means = torch.cat([model.method.channel_means(chunk) for chunk in chunks])
        likeness = model.novelty.likeness(means)[model.novelty(means)]
        counts[f"{name}, of {len(means)}"] = [int((likeness < limit).sum()) for limit in LIMITS]
    print(backbone, pd.DataFrame(counts, LIMITS).to_string(), sep="\n")
