"""ProCoSA's Tables 5 and 9 on the birds. Run: python tests/benchmarks/birds_trust.py OUT.csv

The models are the SSCBM and the ProCoSA of the two grids on the birds, trained again. Calibration
and selective risk are scored on all test images, and the maps on a draw of them for each seed.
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
from cbmlib.workbench.experiments.grids import read_grid
from cbmlib.workbench.experiments.run_one import _commit

RESULTS = Path(__file__).parents[2] / "book/results"
GRIDS, METHODS = ["procosa_birds", "procosa_birds_frozen"], ["sscbm", "procosa"]
SEEDS, MAPPED_IMAGES = range(11, 16), 100


def with_regions(data, keypoints):
    """As on the whole of CUB, a concept's region is a disc round each part that it names."""
    regions = []
    for name, image in zip(data.ids, data.images, strict=True):
        own = keypoints[keypoints["image"] == name]
        named = [[_names_part(c, part) for part in own["part"]] for c in data.schema.names]
        points = own[["x", "y"]].assign(visible=1).to_numpy()
        regions.append(partial(_part_regions, image, points, np.array(named)))
    return replace(data, regions=regions)


def chosen_runs():
    """Each grid's first SSCBM and first ProCoSA of a seed are the ones that its claims compare."""
    runs = {}
    for grid in GRIDS:
        for run in read_grid(RESULTS / f"{grid}.toml"):
            if run.method in METHODS and run.settings["seed"] in SEEDS:
                runs.setdefault((grid, run.method, run.settings["seed"]), run)
    return list(runs.values())


def measure(run):
    source, seed = run.source(), run.settings["seed"]
    train, val, test = source.load().split_and_hide(run.labeled, seed)
    options = {"method": run.method, "backbone": run.backbone, "progress": False}
    model = cbmlib.fit(train, val, **options, **run.settings)

    probabilities = model.class_probabilities(test)
    risks = trust.selective_risk(probabilities, test.labels).add_prefix("risk_")
    scores = {"ece": trust.calibration_error(probabilities, test.labels), **risks}
    keypoints = pd.read_csv(Path(source.name).with_name("keypoints.csv"))
    rows = np.random.default_rng(seed).permutation(len(test))[:MAPPED_IMAGES]
    maps = trust.localization(model, with_regions(test.subset(rows), keypoints)).reset_index()
    about = {"method": run.method, "frozen": run.settings["frozen"], "seed": seed}
    about |= {"device": model.backbone.device.type, "commit": _commit()}
    return maps.assign(**scores, **about).to_dict("records")


def main(out):
    rows = []
    for run in chosen_runs():
        rows += measure(run)
        pd.DataFrame(rows).to_csv(out, index=False, float_format="%.4f")


if __name__ == "__main__":
    main(sys.argv[1])
