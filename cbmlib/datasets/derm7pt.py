"""Derm7pt: dermoscopy with the seven-point checklist (Kawahara et al., 2019)."""

from pathlib import Path

import numpy as np
import pandas as pd

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import Concept, Schema
from cbmlib.datasets._files import RemoteFile, check_present, fetch, read_labels
from cbmlib.errors import InputError, check_choice

_RELEASE = RemoteFile(
    "release_v0.zip",
    "https://derm.cs.sfu.ca/Download.html",
    holds="release_v0/meta/meta.csv",
    note="That page asks you to register before it gives you the archive.",
)
_SPLIT_FILES = {
    "train": "train_indexes.csv",
    "val": "valid_indexes.csv",
    "test": "test_indexes.csv",
}

# Each value, with the rarer words of meta.csv that the dataset's authors merge into it.
_NEVI = ["blue", "clark", "combined", "congenital", "dermal", "recurrent", "reed or spitz"]
_DEPTHS = ["in situ", "less than 0.76 mm", "0.76 to 1.5 mm", "more than 1.5 mm"]
_DIAGNOSES = {
    "basal cell carcinoma": [],
    "nevus": [f"{kind} nevus" for kind in _NEVI],
    "melanoma": [*(f"melanoma ({depth})" for depth in _DEPTHS), "melanoma metastasis"],
    "miscellaneous": ["dermatofibroma", "lentigo", "melanosis", "vascular lesion"],
    "seborrheic keratosis": [],
}
_CRITERIA: dict[str, dict[str, list[str]]] = {
    "pigment_network": {"absent": [], "typical": [], "atypical": []},
    "streaks": {"absent": [], "regular": [], "irregular": []},
    "pigmentation": {
        "absent": [],
        "regular": ["diffuse regular", "localized regular"],
        "irregular": ["diffuse irregular", "localized irregular"],
    },
    "regression_structures": {
        "absent": [],
        "present": ["blue areas", "white areas", "combinations"],
    },
    "dots_and_globules": {"absent": [], "regular": [], "irregular": []},
    "blue_whitish_veil": {"absent": [], "present": []},
    "vascular_structures": {
        "absent": [],
        "regular": ["arborizing", "comma", "hairpin", "within regression", "wreath"],
        "irregular": ["dotted", "linear irregular"],
    },
}


def load(folder: Path, download: bool) -> Dataset:
    """The dermoscopic image of each of the 1,011 cases, in their official split."""
    fetch(folder, [_RELEASE], download)
    meta = folder / "release_v0" / "meta"
    pictures = folder / "release_v0" / "images"
    cases = read_labels(meta / "meta.csv", ["derm", "diagnosis", *_CRITERIA])
    # The table and the folders disagree on letter case (FCL, FCl).
    on_disk = {path.relative_to(pictures).as_posix().lower(): path for path in pictures.glob("*/*")}
    images = [on_disk.get(name.lower(), pictures / name) for name in cases.derm]
    check_present(images)
    return Dataset(
        images=images,
        labels=_codes(cases.diagnosis, _DIAGNOSES),
        concepts=np.column_stack([_codes(cases[name], _CRITERIA[name]) for name in _CRITERIA]),
        schema=Schema(Concept(name, tuple(values)) for name, values in _CRITERIA.items()),
        classes=tuple(_DIAGNOSES),
        ids=list(cases.derm),
        splits=_read_splits(meta, len(cases)),
        name="derm7pt",
    )


def _codes(column: pd.Series, values: dict[str, list[str]]) -> np.ndarray:
    codes = {word: code for code, value in enumerate(values) for word in [value, *values[value]]}
    for word in column.unique():
        check_choice(f"{column.name} in meta.csv:", word, codes)
    return column.map(codes).to_numpy()


def _read_splits(meta: Path, count: int) -> list[str]:
    listed = sorted(
        (row, split)
        for split, file in _SPLIT_FILES.items()
        for row in read_labels(meta / file, ["indexes"])["indexes"]
    )
    if [row for row, _ in listed] != list(range(count)):
        raise InputError(
            f"The index files in {meta} must name each of the {count} rows of meta.csv once, "
            "counting from 0, and they do not. Unpack the published files again."
        )
    return [split for _, split in listed]
