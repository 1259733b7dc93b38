"""The book's birds: the first 50 classes of CUB, as a table with small copies of the images."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cbmlib._images.decoding import naming_faults
from cbmlib._storage.files import write_file
from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import as_roi
from cbmlib.data.schema import Schema
from cbmlib.datasets import cub
from cbmlib.datasets._files import check_present, fetch, read_labels

_CLASSES = 50
_LONGER_SIDE = 320
_JPEG_QUALITY = 80
_NOT_CONCEPTS = ["image", "label", "split", "roi"]


def load(folder: Path, download: bool, roi: str | None = None) -> Dataset:
    """The 2,889 photographs. The first call makes them from CUB, in the folder beside."""
    if not (folder / "cases.csv").exists():
        fetch(folder.with_name("cub"), [cub.ARCHIVE], download)
        _make(folder, folder.with_name("cub"))
    cases = read_labels(folder / "cases.csv", _NOT_CONCEPTS)
    images = [folder / file for file in cases["image"]]
    check_present(images)
    labels, classes = pd.factorize(cases["label"], sort=True)
    concepts = cases.drop(columns=_NOT_CONCEPTS)

    keypoints = read_labels(folder / "keypoints.csv", ["image", "part", "x", "y"])
    parts, part_names = pd.factorize(keypoints["part"])
    named = cub.named_parts(list(concepts.columns), list(part_names))
    points = keypoints[["x", "y"]].assign(visible=1).to_numpy()
    rows_of = keypoints.groupby("image").indices
    return Dataset(
        images=images,
        labels=labels,
        concepts=concepts.to_numpy(),
        schema=Schema(list(concepts.columns)),
        classes=tuple(classes),
        ids=list(cases["image"]),
        splits=list(cases["split"]),
        regions=[
            partial(cub.part_regions, image, points[rows], named[:, parts[rows]])
            for image, rows in zip(images, cases["image"].map(rows_of), strict=True)
        ],
        name="birds",
        rois=[as_roi(box) for box in cases["roi"]] if roi else None,
    )


def _make(folder: Path, source: Path) -> None:
    """Write the images and both tables. `cases.csv` comes last, and marks the work as done."""
    home = source / cub.ARCHIVE.top
    labels = cub.read_numbers(home / "image_class_labels.txt", 2)[:, 1] - 1
    chosen = labels < _CLASSES
    labels = labels[chosen]
    files = np.array([f"images/{file}" for file in cub.read_names(home / "images.txt")])[chosen]
    check_present([home / file for file in files])
    scales = np.array([_shrink(home / file, folder / file) for file in files])

    part_names = cub.read_names(home / "parts" / "parts.txt")
    located = cub.read_numbers(home / "parts" / "part_locs.txt", 5)[:, 2:]
    located = located.reshape(len(chosen), len(part_names), 3)[chosen]
    rows, parts = located[..., 2].nonzero()  # the visible ones
    keypoints = pd.DataFrame({"image": files[rows], "part": np.array(part_names)[parts]})
    keypoints[["x", "y"]] = np.rint(located[rows, parts, :2] * scales[rows, None]).astype(int)

    boxes = cub.read_numbers(home / "bounding_boxes.txt", 5)[chosen, 1:]
    boxes[:, 2:] += boxes[:, :2]  # from a width and a height to a second corner
    boxes = np.rint(boxes * scales[:, None]).astype(int)
    classes = [name.split(".", 1)[1] for name in cub.read_names(home / "classes.txt")]
    trains = cub.read_numbers(home / "train_test_split.txt", 2)[chosen, 1] == 1
    cases = _class_attributes(source).iloc[labels]
    cases.insert(0, "image", files)
    cases.insert(1, "label", np.array(classes)[labels])
    cases.insert(2, "split", _splits(labels, trains))
    cases.insert(3, "roi", [" ".join(map(str, box)) for box in boxes])
    for name, table in [("keypoints.csv", keypoints), ("cases.csv", cases)]:
        write_file(folder / name, table.to_csv(index=False).encode())


def _shrink(original: Path, copy: Path) -> float:
    """Save a small copy of an image, and return its scale."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    with naming_faults(original), Image.open(original) as opened:
        image = opened.convert("RGB")
    scale = min(1.0, _LONGER_SIDE / max(image.size))
    size = round(scale * image.width), round(scale * image.height)
    image.resize(size, Image.Resampling.LANCZOS).save(copy, quality=_JPEG_QUALITY)
    return scale


def _class_attributes(source: Path) -> pd.DataFrame:
    """A row for each class, with those of Koh's attributes that vary among the classes."""
    path = source / cub.ARCHIVE.top / "attributes" / "class_attribute_labels_continuous.txt"
    check_present([path])
    shares = pd.DataFrame(np.loadtxt(path), columns=cub.read_names(source / "attributes.txt"))
    present = (shares.iloc[:_CLASSES, np.array(cub.ATTRIBUTES) - 1] >= 50).astype(int)
    return present.loc[:, present.nunique() > 1]


def _splits(labels: np.ndarray, trains: np.ndarray) -> np.ndarray:
    """The official split, with a fixed fifth of each class's training images for validation."""
    splits = np.where(trains, "train", "test")
    random = np.random.default_rng(0)
    for label in np.unique(labels):
        rows = random.permutation(np.flatnonzero(trains & (labels == label)))
        splits[rows[: len(rows) // 5]] = "val"
    return splits
