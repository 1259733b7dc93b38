"""SkinCon: clinical concepts for photographs from Fitzpatrick17k (Daneshjou et al., 2022)."""

import os
import warnings
from pathlib import Path

import numpy as np

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import Schema
from cbmlib.datasets._files import RemoteFile, fetch, read_labels
from cbmlib.errors import InputError

_CONCEPTS = RemoteFile(
    "annotations_fitzpatrick17k.csv",
    "https://skincon-dataset.github.io/files/annotations_fitzpatrick17k.csv",
    "sha256:ec0f1ab9b5013f0ec410aa5e978d49da7c3990d8631d1b7564f5c0e153735692",
)
_DIAGNOSES = RemoteFile(
    "fitzpatrick17k.csv",
    "https://raw.githubusercontent.com/mattgroh/fitzpatrick17k/"
    "9865ce95b4b2035a1b311644ca00e028d1c4e74c/fitzpatrick17k.csv",
    "sha256:851dfaabf1791c2a8b1c2957619f3e0673cf0002f4ce924a5c02d185c7d4a1cd",
)
_CLASSES = ("benign", "malignant", "non-neoplastic")
_REJECTED = "Do not consider this image"
_FEWEST_POSITIVES = 50  # the paper's rule, which keeps 22 of the 48 concepts


def load(folder: Path, download: bool) -> Dataset:
    """Load those of the 3,230 annotated photographs that are in the folder."""
    fetch(folder, [_CONCEPTS, _DIAGNOSES], download)
    findings = read_labels(folder / _CONCEPTS.file, ["ImageID", _REJECTED])
    findings = findings.set_index(findings.ImageID.str.removesuffix(".jpg"))
    findings = findings[findings[_REJECTED] == 0].loc[:, "ImageID":].drop(columns="ImageID")
    # Counted over all the annotations, so that the concepts do not depend on the images at hand.
    findings = findings.loc[:, findings.sum() >= _FEWEST_POSITIVES]

    photographs = _find_photographs(folder)
    held = findings[findings.index.isin(list(photographs))]
    how = (
        "Ask for the images through the form at https://github.com/mattgroh/fitzpatrick17k, and "
        f"put them in {folder / 'images'}, each named <md5hash>.jpg as in {_DIAGNOSES.file}."
    )
    if held.empty:
        raise InputError(f"None of SkinCon's images is in {folder}. {how}")
    if len(held) < len(findings):
        warnings.warn(
            f"{len(findings) - len(held)} of SkinCon's {len(findings)} images are missing, so "
            f"this dataset has {len(held)}, and its scores will differ from published ones. {how}",
            stacklevel=3,
        )
    diagnoses = read_labels(folder / _DIAGNOSES.file, ["md5hash", "three_partition_label"])
    classes = diagnoses.set_index("md5hash").three_partition_label[held.index]
    return Dataset(
        images=[photographs[name] for name in held.index],
        labels=np.array([_CLASSES.index(name) for name in classes]),
        concepts=held.to_numpy(),
        schema=Schema(held.columns.str.lower()),
        classes=_CLASSES,
        ids=[f"{name}.jpg" for name in held.index],
        name="skincon",
    )


def _find_photographs(folder: Path) -> dict[str, Path]:
    """The images at any depth, by their hash. An empty file is a download that failed."""
    walk = sorted(os.walk(folder, followlinks=True))
    paths = [Path(parent, name) for parent, _, names in walk for name in sorted(names)]
    return {
        path.stem.lower(): path
        for path in paths
        if path.suffix.lower() in {".jpg", ".jpeg", ".png"} and path.is_file()
        if path.stat().st_size
    }
