"""BUS-UCLM: breast ultrasound from Spain, with classes and outlines (Vallez et al., 2025)."""

from pathlib import Path

import numpy as np

from cbmlib._images.decoding import read_image
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import Schema
from cbmlib.datasets._files import RemoteFile, check_present, fetch, read_labels
from cbmlib.datasets._rois import from_mask

_RELEASE = RemoteFile(
    "BUS-UCLM.zip",
    "https://doi.org/10.17632/7fvgj4jsp7.3",
    holds="BUS-UCLM/INFO.csv",
    note="If the archive has another folder around BUS-UCLM, unpack it and move BUS-UCLM up.",
)
_CLASSES = ("benign", "malignant")
_MASK_OF_ANOTHER_SIZE = [f"HESN_00{number}.png" for number in range(2, 6)]
_MID_GREY = 127  # a mask is green or red on black


def load(folder: Path, download: bool, roi: str | None = None) -> Dataset:
    """The 260 scans of lesions. They have no findings."""
    fetch(folder, [_RELEASE], download)
    folder = folder / _RELEASE.top
    scans = read_labels(folder / "INFO.csv", ["Image", "Label"], separator=";")
    scans = scans[scans.Label.str.lower().isin(_CLASSES) & ~scans.Image.isin(_MASK_OF_ANOTHER_SIZE)]
    images = [folder / "images" / name for name in scans.Image]
    masks = [folder / "masks" / name for name in scans.Image]
    check_present(images + masks)
    return Dataset(
        images=images,
        labels=np.array([_CLASSES.index(name.lower()) for name in scans.Label]),
        concepts=np.zeros((len(scans), 0)),
        schema=Schema([]),
        classes=_CLASSES,
        ids=list(scans.Image),
        patients=list(scans.Image.str[:4]),
        name="bus_uclm",
        rois=[from_mask(roi, _lesions(mask), mask.name) for mask in masks] if roi else None,
    )


def _lesions(mask: Path) -> np.ndarray:
    return read_image(mask).max(axis=2) > _MID_GREY
