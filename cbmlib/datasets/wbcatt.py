"""WBCatt: white blood cells with 11 morphological attributes (Tsutsui et al., 2023)."""

from pathlib import Path

import numpy as np
import pandas as pd

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import Concept, Schema
from cbmlib.datasets._files import RemoteFile, check_present, fetch, read_labels

_SITE = "https://raw.githubusercontent.com/apple2373/wbcatt/ad255b80f6d5/submission/"
_TABLES = {
    split: RemoteFile(
        f"pbc_attr_v1_{split}.csv", f"{_SITE}pbc_attr_v1_{split}.csv", f"sha256:{digest}"
    )
    for split, digest in [
        ("train", "0ae43bc4e38740dd2d93859e3894af96cb570ebc709620fa41b5042c628ff9ec"),
        ("val", "28a7c116c111e15652e995974770ceb91a1e123a9804d6a9c5e4a53d046be9a0"),
        ("test", "f97100edd420a68d44fa15df11ef1f98a328813b9f5e9d49d67dbc20e89a73c5"),
    ]
}
_IMAGES = RemoteFile(
    "PBC_dataset_normal_DIB.zip",
    "https://data.mendeley.com/public-files/datasets/snkd93bnjr/files/"
    "2fc38728-2ae7-4a62-a857-032af82334c3/file_downloaded",
    "sha256:6c50b82d1ab499b0b5a6beda0d0f75e6013df4a7233f116da354351ac10ca4f8",
    holds="PBC_dataset_normal_DIB",
)
_CELL_TYPE = Concept("label", ("basophil", "eosinophil", "lymphocyte", "monocyte", "neutrophil"))
_NUCLEUS_SHAPES = (
    "irregular",
    "segmented-bilobed",
    "segmented-multilobed",
    "unsegmented-band",
    "unsegmented-indented",
    "unsegmented-round",
)
# The yes/no attributes are categorical too, which gives the 31 bits that the papers score.
_SCHEMA = Schema(
    [
        Concept("cell_size", ("small", "big")),
        Concept("cell_shape", ("round", "irregular")),
        Concept("nucleus_shape", _NUCLEUS_SHAPES),
        Concept("nuclear_cytoplasmic_ratio", ("low", "high")),
        Concept("chromatin_density", ("loosely", "densely")),
        Concept("cytoplasm_vacuole", ("no", "yes")),
        Concept("cytoplasm_texture", ("clear", "frosted")),
        Concept("cytoplasm_colour", ("light blue", "blue", "purple blue")),
        Concept("granule_type", ("nil", "small", "round", "coarse")),
        Concept("granule_colour", ("nil", "pink", "red", "purple")),
        Concept("granularity", ("no", "yes")),
    ]
)


def load(folder: Path, download: bool) -> Dataset:
    """The 10,298 cells, in their official split."""
    fetch(folder, [*_TABLES.values(), _IMAGES], download)
    columns = ["img_name", "path", "label", *_SCHEMA.names]
    cells = pd.concat(
        read_labels(folder / table.file, columns).assign(split=split)
        for split, table in _TABLES.items()
    )
    images = [folder / path for path in cells.path]
    check_present(images)
    return Dataset(
        images=images,
        labels=cells.label.map(_CELL_TYPE.code).to_numpy(),
        concepts=np.column_stack([cells[concept.name].map(concept.code) for concept in _SCHEMA]),
        schema=_SCHEMA,
        classes=_CELL_TYPE.values,
        ids=list(cells.img_name),
        splits=list(cells.split),
        name="wbcatt",
    )
