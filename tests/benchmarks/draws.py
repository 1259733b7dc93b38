"""The training and test sets of the book's stored scores, for scripts that are no sweep."""

from cbmlib.data.folds import make_folds

FOLDS, REPEATS = 5, [1, 2, 3, 4]


def draws(data):
    """Each draw's name, training set, test set and seed: BrEaST's folds, or an official split."""
    if data.splits is None:
        for seed in REPEATS:
            for fold in make_folds(data, FOLDS, seed, redraw=True):
                yield {"seed": seed, "fold": fold.number}, fold.train, fold.test, fold.seed
    else:
        for seed in [1, 2, 42]:
            train, _, test = data.split(seed)
            yield {"seed": seed}, train, test, seed
