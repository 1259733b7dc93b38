"""Do the defaults train properly on real scans? Run: python tests/benchmarks/defaults.py

BrEaST is read as a user's table, with findings in one row in four, and split in 20 ways.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import cbmlib
from cbmlib.methods import METHODS

SEEDS = range(20)
FROZEN = {"backbone": "resnet18", "frozen": True, "progress": False}
WORRYING = {"Shape": "irregular", "Halo": "yes"}
CALM = {"Shape": "oval", "Halo": "no"}


def as_a_users_table():
    scans = cbmlib.load_dataset("breast", download=False)
    folder = scans.images[0].parent
    findings = ["Shape", "Echogenicity", "Posterior_features", "Halo", "Skin_thickening"]
    data = cbmlib.read_table(
        next(folder.parent.glob("*.xlsx")),
        folder,
        image="Image_filename",
        label="Classification",
        concepts=findings,
    )
    lesions = data.subset([data.images.index(image) for image in scans.images])
    concepts = np.where(np.arange(len(lesions))[:, None] % 4 == 0, lesions.concepts, -1)
    return replace(lesions, concepts=concepts, labels=scans.labels, classes=scans.classes)


def measure(data, method, seed, **settings):
    """The class AUROC on test scans, and how far an intervention raises p(malignant) there."""
    train, val, test = data.split(seed)
    model = cbmlib.fit(train, val, method=method, seed=seed, **FROZEN, **settings)
    row = {"method": method, "seed": seed, "kept_epoch": model.history["kept"].idxmax() + 1}
    row["class_auroc"] = roc_auc_score(test.labels, model.class_probabilities(test)[:, 1])
    if model.has_concepts:
        worrying, calm = (model.predict(test, each)["p(malignant)"] for each in (WORRYING, CALM))
        return row | {"effect": (worrying - calm).mean()}

    def pooled(part):
        return torch.cat([maps.mean(dim=(2, 3)).cpu() for maps in model.feature_maps(part)]).numpy()

    regression = LogisticRegression(max_iter=5000).fit(pooled(train), train.labels)
    scores = regression.decision_function(pooled(test))
    return row | {"regression_auroc": roc_auc_score(test.labels, scores)}


if __name__ == "__main__":
    data = as_a_users_table()
    table = pd.DataFrame(measure(data, method, seed) for method in METHODS for seed in SEEDS)
    table.round(4).to_csv(Path(__file__).parents[2] / "book/results/defaults.csv", index=False)
    print(
        table.drop(columns="seed")
        .groupby("method", sort=False)
        .agg(["min", "mean"])
        .round(3)
        .to_string()
    )
