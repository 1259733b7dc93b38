"""What a perfect vote would gain. Run: python tests/benchmarks/oracle.py OUT.csv

The oracle is the SSCBM of `hypercbm_breast.toml`, with the hidden true labels as its pseudo-labels.
That is a leak by design, so it lives here and not in cbmlib. A run that the table holds is skipped.
"""

import sys
from pathlib import Path

import pandas as pd
import torch

import cbmlib
from cbmlib.data.folds import make_folds
from cbmlib.methods import METHODS
from cbmlib.methods.sscbm import SSCBM
from cbmlib.workbench.experiments.grids import read_grid
from cbmlib.workbench.experiments.run_one import _commit

GRID = Path(__file__).parents[2] / "book/results/hypercbm_breast.toml"


def oracle_for(whole):
    """An SSCBM that knows every label of this training set, and uses it only as a pseudo-label."""
    truth = torch.tensor(whole.schema.to_bits(whole.concepts))

    class Oracle(SSCBM):
        def vote(self, data):
            return truth.to(data.targets).where(data.targets.isnan(), torch.nan)

    return Oracle


def measure(run):
    folds = make_folds(run.source().load(), run.folds, run.settings["seed"], redraw=True)
    *_, whole, test, seed = list(folds)[run.fold - 1]
    METHODS["oracle"] = oracle_for(whole)
    options = {"method": "oracle", "backbone": run.backbone, "progress": False}
    train = whole.hide_concepts(run.labeled, seed)
    model = cbmlib.fit(train, **options, **run.settings | {"seed": seed})
    about = {"method": "oracle", "labeled": run.labeled, "seed": run.settings["seed"]}
    return about | {"fold": run.fold, **model.evaluate(test), "commit": _commit()}


def main(out):
    rows = pd.read_csv(out).to_dict("records") if out.exists() else []
    done = {(row["seed"], row["fold"]) for row in rows}
    for run in read_grid(GRID):
        chosen = (run.method, run.labeled) == ("sscbm", 0.1)
        if chosen and (run.settings["seed"], run.fold) not in done:
            rows.append(measure(run))
            pd.DataFrame(rows).to_csv(out, index=False, float_format="%.4f")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
