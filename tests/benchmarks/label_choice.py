"""Ways to choose a few images to label, on BrEaST and the birds.

All start from the same six random images, and add more in three rounds. The published labels play
the expert. Run: python tests/benchmarks/label_choice.py breast|birds OUT.csv
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from draws import draws
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import cosine_distances

import cbmlib
from cbmlib.methods.base import TrainingSet
from cbmlib.metrics import concept_scores

FIRST, BUDGETS = 6, (20, 40, 60)
METRICS = ["concept_accuracy", "concept_balanced_accuracy", "concept_macro_f1", "concept_auroc"]


# Each rule yields one image after another. Its caller marks each in `labeled` before the next.
def at_random(labeled, random, **_):
    while True:
        yield random.choice(np.flatnonzero(~labeled))


def by_class(labeled, classes, random, **_):
    """A random image of a class that has the fewest labels."""
    while True:
        counts = np.bincount(classes, labeled)[classes] + random.random(len(classes))
        yield np.where(labeled, np.inf, counts).argmin()


def typiclust(labeled, distances, vectors, budget, **_):
    """Hacohen et al. (2022): the most typical image of the largest, least labelled cluster."""
    clusters = KMeans(budget, n_init=1, random_state=0).fit_predict(vectors)
    while True:
        with_room = np.unique(clusters[~labeled])
        chosen = min(with_room, key=lambda k: (labeled[clusters == k].sum(), -sum(clusters == k)))
        rows = np.flatnonzero(clusters == chosen)
        to_neighbors = np.sort(distances[np.ix_(rows, rows)])[:, :21].mean(axis=1)
        yield rows[np.where(labeled[rows], np.inf, to_neighbors).argmin()]


def probcover(labeled, distances, classes, random, **_):
    """Yehuda et al. (2022): the image whose ball covers most. 95% of the balls hold one class."""
    to_other_class = np.where(classes[:, None] != classes, distances, np.inf).min(axis=1)
    balls = distances <= np.quantile(to_other_class, 0.05)
    while True:
        gains = (balls & ~balls[labeled].any(axis=0)).sum(axis=1) + random.random(len(classes))
        yield np.where(labeled, -1, gains).argmax()


def uncertainty(labeled, doubt, pooled, classes, budget, **_):
    """The image whose concepts have most entropy, in a class with the fewest labels.

    Images like it are then doubted less. With more classes than choices, the class plays no part.
    """
    centred = torch.nn.functional.normalize(pooled - pooled.mean(dim=0)).numpy()
    classes = classes if budget - labeled.sum() > classes.max() else np.zeros_like(classes)
    while True:
        counts = np.bincount(classes, labeled)[classes]
        best = np.where(~labeled & (counts == counts[~labeled].min()), doubt, -1).argmax()
        doubt = doubt * (1 - (centred @ centred[best]).clip(0, 1) ** 2)
        yield best


RULES = {"random": at_random, "by class": by_class, "TypiClust": typiclust}
RULES |= {"ProbCover": probcover, "uncertainty": uncertainty}


def rows_of_draw(full, test, seed, **settings):
    model = cbmlib.fit(full.hide_concepts(0.1), epochs=1, progress=False, **settings)
    seen, unseen = (torch.cat(list(model.feature_maps(d, condensed=True))) for d in (full, test))
    vectors = torch.nn.functional.normalize(model.method.pool(seen)).numpy()
    facts = {"vectors": vectors, "distances": np.sqrt(2 * cosine_distances(vectors))}
    facts["pooled"] = model.method.pool(seen)

    def refit(labeled):
        """The concepts are fitted before the first epoch, and only they are scored."""
        data = replace(full, concepts=np.where(labeled[:, None], full.concepts, -1))
        targets = torch.from_numpy(data.schema.to_bits(data.concepts))
        model.method.prepare(
            TrainingSet(targets, lambda: iter([seen]), True, torch.tensor(full.labels))
        )

    for name, rule in RULES.items():
        random, labeled = np.random.default_rng(seed), np.zeros(len(full), dtype=bool)
        labeled[random.choice(len(full), FIRST, replace=False)] = True
        refit(labeled)
        for budget in BUDGETS:
            doubt = full.schema.entropies(model.method.encode(seen).probabilities.numpy()).sum(
                axis=1
            )
            state = {"doubt": doubt, "classes": full.labels, "random": random}
            choices = rule(labeled=labeled, budget=budget, **state, **facts)
            while labeled.sum() < budget:
                labeled[next(choices)] = True
            refit(labeled)
            said = model.method.encode(unseen).probabilities.numpy()
            scores = concept_scores(test.schema, test.concepts, said)
            yield {"choice": name, "labels": budget} | {m: scores[m] for m in METRICS}


def main(name, out):
    size = {"breast": 224, "birds": 140}[name]
    table = pd.DataFrame(
        which | row
        for which, *draw in draws(cbmlib.load_dataset(name))
        for row in rows_of_draw(*draw, image_size=size)
    )
    table.round(5).to_csv(out, index=False)
    print(table.groupby(["choice", "labels"])[METRICS].mean())


if __name__ == "__main__":
    main(*sys.argv[1:])
