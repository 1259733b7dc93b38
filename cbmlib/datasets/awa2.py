"""Animals with Attributes 2: 50 animals, each described by 85 attributes (Xian et al., 2018)."""

from pathlib import Path

import numpy as np

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import Schema
from cbmlib.data.splits import SPLITS, assign_splits
from cbmlib.datasets._files import RemoteFile, check_present, fetch
from cbmlib.errors import InputError

_ARCHIVE = RemoteFile(
    "AwA2-data.zip",
    "https://cvml.ista.ac.at/AwA2/AwA2-data.zip",
    holds="Animals_with_Attributes2/JPEGImages",
    note="It is about 13 GB and has no known checksum, so cbmlib does not download it for you.",
)


def load(folder: Path, download: bool) -> Dataset:
    """The 37,322 photographs, each with the attributes of its class, split 8:1:1."""
    fetch(folder, [_ARCHIVE], download)
    home = folder / _ARCHIVE.top
    pictures = folder / _ARCHIVE.holds
    lists = [home / "classes.txt", home / "predicates.txt"]
    matrix = home / "predicate-matrix-binary.txt"
    check_present([*lists, matrix])
    classes, attributes = (path.read_text("utf-8").split()[1::2] for path in lists)

    images = []
    for name in classes:
        found = sorted((pictures / name).glob("[!.]*.jpg"))
        if not found:
            raise InputError(
                f"{pictures / name} holds no images. Unpack all of {_ARCHIVE.file} in {folder}."
            )
        images += found
    labels = np.array([classes.index(path.parent.name) for path in images])
    parts = assign_splits(labels, range(len(labels)), np.array([0.8, 0.1, 0.1]), seed=0)
    return Dataset(
        images=images,
        labels=labels,
        concepts=np.loadtxt(matrix, dtype=np.int8)[labels],
        schema=Schema(attributes),
        classes=tuple(name.replace("+", " ") for name in classes),
        ids=[f"{path.parent.name}/{path.name}" for path in images],
        splits=[SPLITS[part] for part in parts],
        name="awa2",
    )
