"""LIDC-IDRI: lung nodules on CT, each rated by several radiologists (Armato et al., 2011)."""

import hashlib
import io
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from cbmlib._features.store import digest, open_store
from cbmlib._images.pixels import GreyWindow, Levels
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING, Concept, Schema
from cbmlib.datasets._files import UNPROMISED, RemoteFile, fetch
from cbmlib.errors import InputError

_COMMIT = "4c2ed18caa93a75b18fab4631b76d5397e3c0531"
_ARCHIVE = RemoteFile(
    f"LIDC_GDRO-{_COMMIT}.zip",
    f"https://github.com/mtzig/LIDC_GDRO/archive/{_COMMIT}.zip",
    UNPROMISED,
)
_DATA = f"LIDC_GDRO-{_COMMIT}/data/"
_TABLE = _DATA + "LIDC_20130817_AllFeatures2D_MaxSlicePerNodule_inLineRatings.csv"
_CROP = _DATA + "LIDC(MaxSlices)_Nodules/{}.txt"
# The SHA-256 of the table and the crops, joined.
_CONTENT = "33511cf3d0ae0383a90339acd3bb995961890407a918702a55a2709a5395dd42"
_SIDE = 71
_WINDOW = GreyWindow.between(-1000, 400)  # Hounsfield units
_LUNG = (-1100, -400)
_LEAST_LUNG = 0.05  # of a scan's pixels; with less, its values are higher than those units
_OFFSET = 1024
_FEWEST_READERS = 3
_GRADES = ("1", "2", "3", "4", "5")
_UNDECIDED = 3  # of the five grades of malignancy
# Each yes/no finding's column, and the ratings at which it is present.
_FINDINGS = {
    "subtle": ("Subtlety", [1, 2, 3]),
    "calcified": ("Calcification", [1, 2, 3, 4, 5]),
    "round": ("Sphericity", [4, 5]),
    "poorly defined margin": ("Margin", [1, 2, 3]),
    "lobulated": ("Lobulation", [3, 4, 5]),
    "spiculated": ("Spiculation", [3, 4, 5]),
    "not solid": ("Texture", [1, 2, 3]),
}


def load(folder: Path, download: bool, grades: bool = True) -> Dataset:
    """The nodules that three or four readers rated, unless their mean malignancy is undecided."""
    fetch(folder, [_ARCHIVE], download)
    path = folder / _ARCHIVE.file
    try:
        nodules, crops = _read(path)
    except (KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or is not the published archive ({error}). Delete it, and get it "
            f"again from {_ARCHIVE.url}."
        ) from None
    malignancy = _ratings(nodules, "Malignancy")
    has_read = malignancy > 0
    opinion = malignancy.sum(axis=1) / has_read.sum(axis=1).clip(min=1)
    findings = dict(_finding(nodules, name, grades) for name in _FINDINGS)
    schema = Schema(findings)
    readings = np.stack(list(findings.values()), axis=2)
    first_who_read = np.argsort(~has_read, axis=1, kind="stable")[..., None]
    readings = np.take_along_axis(readings, first_who_read, axis=1)
    return Dataset(
        images=list(crops),
        labels=opinion > _UNDECIDED,
        concepts=schema.consensus(readings),
        schema=schema,
        classes=("benign", "malignant"),
        ids=[f"nodule {number}" for number in nodules.noduleID],
        patients=list(nodules.FilePath.str.extract(r"(LIDC-IDRI-\d+)")[0]),
        name="lidc",
        readings=readings,
    ).subset((has_read.sum(axis=1) >= _FEWEST_READERS) & (opinion != _UNDECIDED))


def _ratings(nodules: pd.DataFrame, column: str) -> np.ndarray:
    """Each reader's rating (N, 4), or 0 for none."""
    return nodules.filter(regex=rf"^{column}_\d$").fillna(0).to_numpy(int)


def _finding(nodules: pd.DataFrame, name: str, graded: bool) -> tuple[Concept, np.ndarray]:
    """A concept, and each reader's code for it."""
    column, present = _FINDINGS[name]
    ratings = _ratings(nodules, column)
    if graded and column != "Calcification":  # whose numbers are codes
        return Concept(column.lower(), _GRADES, ordered=True), ratings - 1
    concept = Concept(column.lower() if graded else name)
    return concept, np.where(ratings > 0, np.isin(ratings, present), MISSING)


def _read(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """The table's rows that have a crop, and those crops as bytes. The archive stays packed."""
    with zipfile.ZipFile(path) as archive, open_store() as store:
        nodules = pd.read_csv(archive.open(_TABLE))
        nodules = nodules[nodules.noduleID.map(_CROP.format).isin(archive.namelist())]
        names = [_TABLE, *map(_CROP.format, nodules.noduleID)]
        key = digest([_CONTENT, *(archive.getinfo(name).CRC for name in names)])
        crops = store.get(key, (len(nodules), _SIDE, _SIDE))
        if crops is None:
            files = [archive.read(name) for name in names]
            if hashlib.sha256(b"".join(files)).hexdigest() != _CONTENT:
                raise ValueError("its files have another checksum")
            crops = np.stack([np.loadtxt(io.BytesIO(file)) for file in files[1:]])
            store.put(key, crops)
    is_lung = (_LUNG[0] < crops) & (crops < _LUNG[1])
    lung = pd.Series(is_lung.mean(axis=(1, 2))).groupby(nodules.SeriesInstanceUid.to_numpy())
    is_offset = lung.transform("mean").to_numpy() <= _LEAST_LUNG
    return nodules, Levels(crops - _OFFSET * is_offset[:, None, None]).to_bytes(_WINDOW)
