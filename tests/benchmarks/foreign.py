"""Which pictures does a model that was trained on BrEaST refuse to diagnose?

Run: python tests/benchmarks/foreign.py. BUS-UCLM and the birds must be under CBMLIB_DATA.
"""

import os
from pathlib import Path

import cbmlib

train, _, test = cbmlib.load_dataset("breast").split()
root = Path(os.environ["CBMLIB_DATA"])
pictures = {
    "BrEaST's test scans": test,
    "BUS-UCLM": sorted(root.glob("bus_uclm/**/images/*.png")),
    "blood cells": cbmlib.load_dataset("wbcatt").images[::200],
    "birds": sorted(root.glob("birds/**/*.jpg"))[::60],
}
for backbone in ("facebook/dinov2-small", "resnet18"):
    model = cbmlib.fit(train, backbone=backbone, progress=False)
    for name, images in pictures.items():
        withheld = model.outputs(images, diagnose_all=False).withheld
        print(f"{backbone}, {name}: {withheld.sum()} of {len(withheld)} get no diagnosis")
