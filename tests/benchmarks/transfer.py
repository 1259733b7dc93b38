"""What a source adds to the recipe on BrEaST. Run: python tests/benchmarks/transfer.py OUT.csv

The sources are the synthetic varied phantom, and a copy of it with shuffled labels.
"""

import sys
from dataclasses import replace

import numpy as np
from draws import draws, store

import cbmlib
from cbmlib._guards.source import as_source
from cbmlib.data.schema import MISSING
from cbmlib.metrics import auroc
from cbmlib.workbench.experiments.results import MAIN_METRICS

BREAST_RUNS = [  # the source, the ROIs, and the share of scans with concept labels
    *((source, roi, 0.1) for source in ("none", "class alone") for roi in ("click", "none")),
    *(("varied_phantom", roi, 0.1) for roi in ("click", "none")),
    ("shuffled", "click", 0.1),
    *(("varied_phantom", "click", share) for share in (0.0, 0.01, 0.05, 0.2, 0.4, 1.0)),
]


def phantoms(data):
    varied = cbmlib.load_dataset("varied_phantom", roi="click")
    sources = {
        "varied_phantom": varied,
        "shuffled": replace(varied, concepts=np.random.default_rng(0).permutation(varied.concepts)),
    }
    return {name: as_source(each, [data], False) for name, each in sources.items()}


def fit(train, source, sources, **settings):
    if source == "class alone":
        settings["guess_from"] = "class"
    return cbmlib.fit(train, transfer_from=sources.get(source), progress=False, **settings)


def main_scores(predictions):
    scores = predictions.scores()
    return {name: scores.get(name) for name in [*MAIN_METRICS, "floor_concept_accuracy"]}


def on_breast():
    data = cbmlib.load_dataset("breast", roi="click")
    sources = phantoms(data)
    # The drawing and the priors were chosen on the other half of the scans.
    untouched = np.array(data.ids)[np.random.default_rng(0).permutation(len(data))[126:]]
    for which, whole, test, seed in draws(data):
        for source, roi, share in BREAST_RUNS:
            train = whole.hide_concepts(share or 0.1, seed)
            if not share:  # a tenth of the scans keep their click
                train = replace(train, concepts=np.full_like(train.concepts, MISSING))
            train = replace(train, rois=None) if roi == "none" else train
            said = fit(train, source, sources, seed=seed).predictions(test)
            row = {"source": source, "roi": roi, "labeled": share, **which, **main_scores(said)}
            half = said.subset(np.isin(test.ids, untouched)).scores()
            row["untouched_concept_auroc"] = half["concept_auroc"]
            for k, name in enumerate(test.schema.names):
                row[name] = auroc(test.concepts[:, k], test.schema.distributions(said.concepts)[k])
            yield row


if __name__ == "__main__":
    store(on_breast(), sys.argv[1])
