"""The training and test sets of the book's stored scores, for scripts that are no sweep."""

import pandas as pd

from cbmlib._memo import one_study
from cbmlib.data.folds import make_folds
from cbmlib.workbench.experiments.run_one import _commit

FOLDS, REPEATS = 5, [1, 2, 3, 4]
SIDE_CHANNELS = {"open": True, "strict": False, "hidden": "hidden"}


def draws(data, repeats=REPEATS):
    """Each draw's name, training set, test set and seed: repeated folds, or an official split."""
    if data.splits is None:
        for seed in repeats:
            for fold in make_folds(data, FOLDS, seed, redraw=True):
                yield {"seed": seed, "fold": fold.number}, fold.train, fold.test, fold.seed
    else:
        for seed in [1, 2, 42]:
            train, _, test = data.split(seed)
            yield {"seed": seed}, train, test, seed


def store(rows, out):
    commit = _commit()
    with one_study():
        table = pd.DataFrame(rows).assign(commit=commit)
    table.to_csv(out, index=False, float_format="%.4f")
