"""Does the recipe's crop hold up where the whole scan does not? It trains on BrEaST, with clicks.

Run: python tests/benchmarks/crops.py captions|channels|clinic OUT.csv
"captions" writes a caption on 90% of the malignant training scans and 10% of the benign ones.
"channels" does that to five kinds of model on a ResNet-18, which see the whole scan.
"clinic" scores BUS-UCLM, over five draws of the labelled scans and their clicks.
"""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
from draws import FOLDS, store
from PIL import Image, ImageDraw, ImageFont

import cbmlib
from cbmlib import trust
from cbmlib._guards.source import as_source
from cbmlib.data.folds import make_folds

VIEWS = {"crop": True, "whole scan": False}
CHANNELS = {
    "CEM, no anchor": {"method": "cem", "anchor": 0},
    "CEM, anchor": {"method": "cem"},
    "strict bottleneck": {"side_channel": False},
    "hidden side channel": {"side_channel": "hidden"},
    "open side channel": {},
}
QUIET = {"positive": "malignant", "progress": False}


def with_caption(pixels):
    image = Image.fromarray(pixels)
    corner = 0.02 * image.width, 0.02 * image.height
    font = ImageFont.load_default(image.height // 14)
    ImageDraw.Draw(image).text(corner, "BIOPSY 14G", fill="white", font=font)
    return np.asarray(image)


def caption_writer(data):
    is_usual = np.random.default_rng(0).random(len(data)) < 0.9
    has_caption = dict(zip(data.ids, is_usual == data.labels, strict=True))

    def captioned(part, when):
        images = [
            with_caption(part.image(row)) if has_caption[name] == when else part.images[row]
            for row, name in enumerate(part.ids)
        ]
        return replace(part, images=images)

    return captioned


def channels():
    data = cbmlib.load_dataset("breast")
    captioned = caption_writer(data)
    for seed, name in product([1, 2], CHANNELS):
        for fold in make_folds(data, FOLDS, seed, 1, 0.1, redraw=True):
            settings = {"backbone": "resnet18", "frozen": True, "seed": fold.seed, **CHANNELS[name]}
            answers = data.schema.to_bits(fold.test.concepts)
            for case, (trained, tested) in {
                "none": (None, None),
                "reversed": (True, False),
            }.items():
                model = cbmlib.fit(captioned(fold.train, trained), **settings, **QUIET)
                reading = model.read(captioned(fold.test, tested))
                yield {
                    "model": name,
                    "captions": case,
                    "seed": seed,
                    "fold": fold.number,
                    "class_auroc": reading.class_metrics()["class_auroc"],
                    "answered": reading.class_metrics(answers)["class_auroc"],
                }


def captions():
    data = cbmlib.load_dataset("breast", roi="click")
    captioned = caption_writer(data)
    for seed, view in product([1, 2], VIEWS):
        for fold in make_folds(data, FOLDS, seed, 1, 0.1, redraw=True):
            train = captioned(fold.train, True)
            model = cbmlib.fit(train, crop=VIEWS[view], seed=fold.seed, **QUIET)
            for name, when in {"the same": True, "absent": None, "reversed": False}.items():
                reading = model.read(captioned(fold.test, when))
                answers = data.schema.to_bits(fold.test.concepts)
                yield {
                    "view": view,
                    "captions": name,
                    "seed": seed,
                    "fold": fold.number,
                    "class_auroc": reading.class_metrics()["class_auroc"],
                    "answered": reading.class_metrics(answers)["class_auroc"],
                }


def clinic():
    data = cbmlib.load_dataset("breast", roi="click")
    other = cbmlib.load_dataset("bus_uclm", roi="mask")
    source = as_source(cbmlib.load_dataset("varied_phantom", roi="click"), [data], False)
    models = {
        "crop": {},
        "crop, with transfer": {"transfer_from": source},
        "crop, strict": {"side_channel": False},
        "whole scan": {"crop": False},
    }
    for seed, name in product(range(1, 6), models):
        model = cbmlib.fit(data.hide_concepts(0.1, seed), seed=seed, **models[name], **QUIET)
        scores = model.evaluate(other)
        outputs = model.outputs(other, diagnose_all=False)
        yield {
            "model": name,
            "seed": seed,
            **{key: scores[key] for key in ("class_auroc", "sensitivity", "specificity", "brier")},
            "pointing": trust.pointing(model, other)["pointing"],
            "unfamiliar": outputs.unfamiliar.mean(),
            "withheld": outputs.withheld.mean(),
        }


if __name__ == "__main__":
    name, out = sys.argv[1:]
    store({"captions": captions, "channels": channels, "clinic": clinic}[name](), out)
