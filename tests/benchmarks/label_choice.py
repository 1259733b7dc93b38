"""`suggest` against a random choice, on WBCatt. It writes book/results/suggest.csv.

Both sides start from the same random 2.5% of the training images, and add as many three times.
The published labels play the expert.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import cbmlib

OUT = Path(__file__).resolve().parents[2] / "book/results/suggest.csv"
SEEDS, STEP, ROUNDS = (1, 2, 42), 0.025, 3
METRICS = ["concept_accuracy", "concept_macro_f1", "concept_auroc"]


def rows_of_seed(full, test, seed):
    def train(labeled):
        data = replace(full, concepts=np.where(labeled[:, None], full.concepts, -1))
        # The concepts are fitted before the first epoch, and only they are scored.
        model = cbmlib.fit(data, method="recipe", epochs=1, seed=seed, progress=False)
        scores = model.evaluate(test)
        return model, data, {"labels": labeled.sum()} | {name: scores[name] for name in METRICS}

    start = train(full.hide_concepts(STEP, seed).labeled)
    count, random = start[2]["labels"], np.random.default_rng(seed)
    for choice in ("random", "suggest"):
        model, data, row = start
        yield {"choice": choice, "seed": seed} | row
        for _ in range(ROUNDS):
            if choice == "random":
                waiting = data.subset(~data.labeled).ids
                chosen = random.choice(waiting, count, replace=False)
            else:
                chosen = cbmlib.suggest(model, data, count)["image"]
            model, data, row = train(data.labeled | np.isin(full.ids, list(chosen)))
            yield {"choice": choice, "seed": seed} | row


if __name__ == "__main__":
    full, _, test = cbmlib.load_dataset("wbcatt").split()
    table = pd.DataFrame(row for seed in SEEDS for row in rows_of_seed(full, test, seed))
    table.to_csv(OUT, index=False)
    print(table.groupby(["choice", "labels"])[METRICS].mean())
