"""BrEaST: breast ultrasound with BI-RADS descriptors (Pawłowska et al., 2024)."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cbmlib._features.store import measured
from cbmlib._images.decoding import naming_faults
from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import ROI
from cbmlib.data.schema import Schema
from cbmlib.datasets._files import RemoteFile, check_present, fetch, read_labels
from cbmlib.datasets._rois import from_mask

_SITE = "https://www.cancerimagingarchive.net/wp-content/uploads/"
_TABLE = "BrEaST-Lesions-USG-clinical-data-Dec-15-2023.xlsx"
_SCANS = "BrEaST-Lesions_USG-images_and_masks"
_SOURCES = (
    RemoteFile(
        _TABLE,
        _SITE + _TABLE,
        "sha256:89a8874496a6f1f93960390b963f7369b90f7e72ee08a738f2d17e37f5eff8bf",
    ),
    RemoteFile(
        f"{_SCANS}-Dec-15-2023.zip",
        f"{_SITE}{_SCANS}-Dec-15-2023.zip",
        "sha256:c32e49cdfa54042e065582d0cb35978b5fc5e5b5e461b33bf773fb50cfdad355",
        holds=_SCANS,
    ),
)
_CLASSES = ("benign", "malignant")
_MID_GREY = 127  # a mask is white on black


def load(folder: Path, download: bool, roi: str | None = None) -> Dataset:
    """The 252 lesions. The four normal scans have no lesion to describe."""
    fetch(folder, _SOURCES, download)
    cases = read_labels(folder / _TABLE, ["CaseID", "Classification"])
    cases = cases[cases.Classification.isin(_CLASSES)]
    concepts = {
        "irregular shape": cases.Shape == "irregular",
        "not circumscribed margin": cases.Margin.str.startswith("not circumscribed"),
        "hyperechoic or heterogeneous": cases.Echogenicity.isin(["hyperechoic", "heterogeneous"]),
        "posterior features": cases.Posterior_features != "no",
        "halo": cases.Halo == "yes",
        "calcifications": cases.Calcifications != "no",
        "skin thickening": cases.Skin_thickening == "yes",
    }
    images = [folder / _SCANS / name for name in cases.Image_filename]
    masks = [folder / _SCANS / name for name in cases.Mask_tumor_filename]
    check_present(images + masks)
    return Dataset(
        images=images,
        labels=np.array([_CLASSES.index(name) for name in cases.Classification]),
        concepts=pd.DataFrame(concepts).to_numpy(int),
        schema=Schema(concepts),
        classes=_CLASSES,
        ids=list(cases.Image_filename),
        patients=[str(case) for case in cases.CaseID],  # one scan a patient
        regions=[partial(_tumour_regions, mask, len(concepts)) for mask in masks],
        name="breast",
        rois=_tumour_rois(roi, masks) if roi else None,
    )


def _tumour_rois(kind: str, masks: list[Path]) -> list[ROI]:
    if kind == "mask":
        return [ROI(mask=mask) for mask in masks]  # read only when needed, as the scans are

    def derive(rows: list[int]) -> list[tuple[float, ...]]:
        return [from_mask(kind, _read_tumour(masks[r]), masks[r].name).coordinates for r in rows]

    measures = [[kind, mask.name] for mask in masks]
    numbers = measured(masks, measures, 2 if kind == "click" else 4, derive)
    return [ROI(tuple(each), is_simulated=kind == "click") for each in numbers.tolist()]


def _tumour_regions(mask: Path, concepts: int) -> np.ndarray:
    """The tumour's outline stands for every concept: the dataset marks nothing else."""
    return np.repeat(_read_tumour(mask)[None], concepts, axis=0)


def _read_tumour(mask: Path) -> np.ndarray:
    with naming_faults(mask), Image.open(mask) as image:
        return np.asarray(image.convert("L")) > _MID_GREY
