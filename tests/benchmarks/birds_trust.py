"""ProCoSA's Tables 5 and 9 on the birds. Run: python tests/benchmarks/birds_trust.py OUT.csv

The models are those of `birds_frozen.toml` with a tenth of the images labelled. Calibration and
selective risk are scored on all test images, and the maps on a fixed draw of them.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import cbmlib
from cbmlib import trust
from cbmlib.datasets.cub import _names_part, _part_regions
from cbmlib.experiments.grids import read_grid
from cbmlib.experiments.trials import _commit

GRID = Path(__file__).parents[2] / "book/results/birds_frozen.toml"
METHODS = ["cbm+ssl", "cem", "sscbm", "procosa"]
MAPPED_IMAGES = 100


def with_regions(data, keypoints):
    """As on the whole of CUB, a concept's region is a disc round each part that it names."""
    regions = []
    for name, image in zip(data.ids, data.images, strict=True):
        own = keypoints[keypoints["image"] == name]
        named = [[_names_part(c, part) for part in own["part"]] for c in data.schema.names]
        points = own[["x", "y"]].assign(visible=1).to_numpy()
        regions.append(partial(_part_regions, image, points, np.array(named)))
    return replace(data, regions=regions)


def measure(model, test, mapped):
    probabilities = model.class_probabilities(test)
    risks = trust.selective_risk(probabilities, test.labels).add_prefix("risk_")
    scores = {"ece": trust.calibration_error(probabilities, test.labels), **risks}
    return trust.localization(model, mapped).reset_index().assign(**scores)


def main(out):
    runs = {}
    for run in read_grid(GRID):  # the first of each is the paper's own, and no ablation
        if (run.labeled, run.hide_by) == (0.1, "image"):
            runs.setdefault((run.method, run.settings["seed"]), run)
    source = next(iter(runs.values())).source()
    data, tables = source.load(), []
    keypoints = pd.read_csv(Path(source.name).with_name("keypoints.csv"))
    for (method, seed), run in runs.items():
        if method not in METHODS:
            continue
        train, val, test = data.split_and_hide(run.labeled, seed)
        options = {"method": method, "backbone": run.backbone, "progress": False}
        model = cbmlib.fit(train, val, **options, **run.settings)
        rows = np.random.default_rng(0).permutation(len(test))[:MAPPED_IMAGES]
        table = measure(model, test, with_regions(test.subset(rows), keypoints))
        tables.append(table.assign(method=method, seed=seed, commit=_commit()))
        pd.concat(tables).to_csv(out, index=False, float_format="%.4f")


if __name__ == "__main__":
    main(sys.argv[1])
