"""What do a few local patients repair? The recipe goes from BrEaST to BUS-UCLM.

Run: python tests/benchmarks/adapt.py OUT.csv
Each draw takes local patients until it has so many with a cancer, and scores all the others.
"""

import sys

import numpy as np
from draws import store

import cbmlib
from cbmlib.training.threshold import pooled

AIM = {"positive": "malignant", "progress": False}
DRAWS, RETRAINED = 40, 2  # for each of five models
ASKED = {0.9: 9, 0.8: 5}  # a sensitivity, and the positive patients that it takes


def draw_local(clinic, positives, random):
    """A mask of the scans of the first patients, in a random order, who hold enough cancers."""
    patients = clinic.patient_ids
    order = random.permutation(patients.max() + 1)
    has_cancer = np.isin(order, patients[clinic.labels == 1])
    return np.isin(patients, order[: np.searchsorted(has_cancer.cumsum(), positives) + 1])


def rows():
    data = cbmlib.load_dataset("breast", roi="click")
    clinic = cbmlib.load_dataset("bus_uclm").recoded(data.schema, data.classes)
    for seed in range(1, 6):
        train = data.hide_concepts(0.1, seed)
        for sensitivity, positives in ASKED.items():
            model = cbmlib.fit(train, sensitivity=sensitivity, seed=seed, **AIM)
            for draw in range(DRAWS):
                is_local = draw_local(clinic, positives, np.random.default_rng([seed, draw]))
                local, rest = clinic.subset(is_local), clinic.subset(~is_local)
                try:
                    models = {"unchanged": model, "adapted": model.adapt(local)}
                except cbmlib.InputError:  # too few patients without a cancer
                    continue
                if draw < RETRAINED and sensitivity == 0.9:
                    both = pooled(train, local)
                    models["trained on both"] = cbmlib.fit(both, sensitivity=0.9, seed=seed, **AIM)
                for name, each in models.items():
                    scores = each.predictions(rest).scores()
                    yield {
                        "model": name,
                        "asked": sensitivity,
                        "seed": seed,
                        "draw": draw,
                        "local_patients": len(set(local.patients)),
                        **{
                            k: scores[k]
                            for k in ("class_auroc", "sensitivity", "specificity", "brier")
                        },
                    }


if __name__ == "__main__":
    store(rows(), sys.argv[1])
