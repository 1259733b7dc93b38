"""What do a few local patients repair? The recipe goes from BrEaST to BUS-UCLM.

Run: python tests/benchmarks/adapt.py adapt|conformal OUT.csv
"adapt" draws local patients until it has so many with a cancer, and scores all the others.
"conformal" sets a rule of referral on held-out scans of BrEaST, and tries it in both clinics.
"""

import sys
from itertools import product

import numpy as np
from draws import store

import cbmlib
from cbmlib.adaptation import check_enough, recalibrate
from cbmlib.data.folds import make_folds
from cbmlib.metrics.clinical import Decision
from cbmlib.metrics.predictions import Predictions
from cbmlib.training.threshold import pooled

AIM = {"positive": "malignant", "progress": False}
DRAWS, RETRAINED = 100, 4  # for each of five models
MISSES = 0.1
ASKED = {0.9: 9, 0.8: 5}  # a sensitivity, and the positive patients that it takes


def draw_local(clinic, positives, random):
    """A mask of the scans of the first patients, in a random order, who hold enough cancers."""
    patients = clinic.patient_ids
    order = random.permutation(patients.max() + 1)
    has_cancer = np.isin(order, patients[clinic.labels == 1])
    return np.isin(patients, order[: np.searchsorted(has_cancer.cumsum(), positives) + 1])


def scored(risks, decision, data):
    scores = Predictions(data, risks, decision(risks), positive=1).scores()
    return {name: scores[name] for name in ("class_auroc", "sensitivity", "specificity", "brier")}


def adapt():
    data = cbmlib.load_dataset("breast", roi="click")
    clinic = cbmlib.load_dataset("bus_uclm").recoded(data.schema, data.classes)
    for seed in range(1, 6):
        train = data.hide_concepts(0.1, seed)
        model = cbmlib.fit(train, sensitivity=0.9, seed=seed, **AIM)
        risks = model.class_probabilities(clinic)
        for (asked, positives), draw in product(ASKED.items(), range(DRAWS)):
            is_local = draw_local(clinic, positives, np.random.default_rng([seed, draw]))
            local, rest = clinic.subset(is_local), clinic.subset(~is_local)
            aim = Decision(1, None, asked)
            try:
                check_enough(local, aim)
            except cbmlib.InputError:  # too few patients without a cancer
                continue
            # What `model.adapt` does, without reading the scans again for each draw.
            calibration, decision = recalibrate(np.log(risks[is_local]), local, aim)
            sides = {
                "adapted": (calibration.probabilities(np.log(risks[~is_local]), None), decision)
            }
            if asked == 0.9:
                sides["unchanged"] = risks[~is_local], model.decision
            if asked == 0.9 and draw < RETRAINED:
                assert np.isclose(
                    model.adapt(local).decision.threshold, decision.threshold, atol=1e-3
                )
                both = cbmlib.fit(pooled(train, local), sensitivity=0.9, seed=seed, **AIM)
                sides["trained on both"] = both.class_probabilities(rest), both.decision
            about = {
                "asked": asked,
                "seed": seed,
                "draw": draw,
                "local_patients": len(set(local.patients)),
            }
            for name, side in sides.items():
                yield {"model": name, **about, **scored(*side, rest)}


def conformal():
    data = cbmlib.load_dataset("breast", roi="click")
    clinic = cbmlib.load_dataset("bus_uclm")
    for fold in make_folds(data, 2, seed=1, repeats=3, labeled=0.2, redraw=True):
        model = cbmlib.fit(fold.train, seed=fold.seed, **AIM)
        home, away = (model.class_probabilities(each) for each in (fold.test, clinic))
        for draw in range(20):
            known = np.random.default_rng(draw).random(len(home)) < 0.5
            limits = []
            for label in (0, 1):
                own = np.sort(home[known & (fold.test.labels == label), label])
                limits.append(np.r_[0, own][int(MISSES * (len(own) + 1))])
            tried = {
                "BrEaST": (home[~known], fold.test.labels[~known]),
                "BUS-UCLM": (away, clinic.labels),
            }
            for name, (risks, labels) in tried.items():
                sets = risks >= limits
                yield {
                    "clinic": name,
                    "repeat": fold.repeat,
                    "fold": fold.number,
                    "draw": draw,
                    "benign": sets[labels == 0, 0].mean(),
                    "malignant": sets[labels == 1, 1].mean(),
                    "referred": np.mean(sets.sum(axis=1) != 1),
                }


if __name__ == "__main__":
    name, out = sys.argv[1:]
    rows = list({"adapt": adapt, "conformal": conformal}[name]())
    store(rows, out)  # afterwards, since one study would keep every fit's features in memory
