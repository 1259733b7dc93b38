"""How well are LIDC's grades learned, and from how many readers?

Run: python tests/benchmarks/readers.py OUT.csv
The rival is a tuned ridge regression on the recipe's own features, whose grades are cut by the same
rule: each is called in training as often as it is read there.
"""

import sys
from dataclasses import replace

import numpy as np
from draws import draws, store

import cbmlib
from cbmlib.intervention import one_reader
from cbmlib.workbench.study.baselines import regressions

SHARE = 0.1


def with_one_reader(data, seed):
    """As many readings as a share of the nodules has, each of another nodule."""
    readings = (data.readings >= 0).any(axis=2).sum(axis=1).mean()
    some = data.hide_concepts(SHARE * readings, seed)
    codes = one_reader(some.readings, seed)
    return replace(some, concepts=codes, readings=codes[:, None])


def scores(train, test, seed):
    model = cbmlib.fit(train, image_size=112, seed=seed, progress=False)
    ours = model.predictions(test)
    both = replace(train, images=[*train.images, *test.images], **unlabelled(train, test))
    bits = regressions(model, train, both)[1]
    lean = train.schema.lean_to_match(bits[: len(train)], model.method.prevalence.numpy())
    rival = replace(ours, concepts=bits[len(train) :], lean=lean)
    for name, predictions in {"recipe": ours, "ridge regression": rival}.items():
        found = predictions.scores()
        yield {"model": name} | {
            key: found[key] for key in found if "kappa" in key or "error" in key
        }


def unlabelled(*parts):
    count = sum(map(len, parts))
    blank = {"labels": np.zeros(count), "concepts": np.full((count, len(parts[0].schema)), -1)}
    return blank | {"ids": (), "patients": None, "readings": None}


def rows(repeats=(1, 2)):
    for which, whole, test, seed in draws(cbmlib.load_dataset("lidc"), repeats):
        labelled = {
            "a tenth, by all readers": whole.hide_concepts(SHARE, seed),
            "the same effort, by one reader": with_one_reader(whole, seed),
            "all, by all readers": whole,
        }
        for name, train in labelled.items():
            about = {"labelled": name, "nodules": train.labeled.sum(), **which}
            yield from (about | row for row in scores(train, test, seed))


if __name__ == "__main__":
    store(rows(), sys.argv[1])
