"""How often each two grades meet, when two of LIDC's readers rate one nodule.

Run: python tests/benchmarks/reader_pairs.py OUT.csv
"""

import sys
from itertools import permutations

import numpy as np
from draws import store
from sklearn.metrics import confusion_matrix

import cbmlib


def rows():
    data = cbmlib.load_dataset("lidc")
    for concept, grades in zip(data.schema, data.readings.transpose(2, 1, 0), strict=True):
        if concept.ordered:
            pairs = np.hstack(list(permutations(grades, 2)))  # each pair counts in both orders
            counts = confusion_matrix(*pairs, labels=range(5))
            for (one, other), count in np.ndenumerate(counts):
                yield {"finding": concept.name, "one": one + 1, "other": other + 1, "count": count}


if __name__ == "__main__":
    store(rows(), sys.argv[1])
