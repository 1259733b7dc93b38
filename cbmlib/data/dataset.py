"""Images with their classes and whatever concept labels they have."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbmlib._images.decoding import ImageSource, decode, deep_extent
from cbmlib._images.folders import find_images
from cbmlib._images.pixels import GreyRange, GreyWindow, shared_range, to_rgb
from cbmlib.data.roi import ROI, as_roi
from cbmlib.data.schema import MISSING, Schema, column_title
from cbmlib.data.splits import SHARES, SPLITS, assign_splits, draw_by_class
from cbmlib.errors import InputError, check_choice, check_share

_ONE_FOR_EACH_IMAGE = ("images", "ids", "patients", "splits", "regions", "rois", "units", "is_copy")


@dataclass
class _Whole:
    """All images of a dataset before it was split, so that its parts measure each one once."""

    images: Sequence[ImageSource]

    @cached_property
    def extents(self) -> list[tuple[float, float] | None]:
        return [deep_extent(image) for image in self.images]

    @cached_property
    def grey_range(self) -> GreyRange | None:
        return shared_range(self.extents)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """N images, each with a class and with labels for some, all or none of K concepts.

    Attributes:
        images: A path or an array for each image. Files are read only when needed.
        labels: (N,) positions in `classes`.
        concepts: (N, K) codes: the position of each concept's value, or -1 if not labelled.
        schema: The concepts.
        classes: The names of the classes.
        ids: A name for each image. By default its path, or its position.
        patients: Who each image is of. A split keeps a patient on one side.
        splits: The official split, if any: "train", "val" or "test" for each image.
        regions: For each image, a function that returns (K, height, width) boolean masks of
            where each concept is judged. They score saliency maps and never reach training.
        name: What to call the dataset in results.
        rois: Where the lesion is in each image: a click (x, y), a box (x0, y0, x1, y1), a mask, or
            None. They are labels, from which the recipe learns where to look.
        units: The case that each image is a view of, such as one breast. A case's class
            probabilities are averaged over its images, and it counts once. It must have one class
            and one patient. If patients are not named, each case is one.
        grey_window: The values that are black and white in images of more than 8 bits, such as
            (-160, 240) for a CT in Hounsfield units. By default, the images' own.
        is_copy: Whether each image repeats an earlier one of its case. Its findings are not scored.
        readings: (N, R, K) codes from each of up to R readers, or None. `concepts` is their
            consensus, and where it is not labelled, no reading is kept. Training learns from all.
        labels_kept: The share of the concept labels that `hide_concepts` has left, for a report.
    """

    images: Sequence[ImageSource]
    labels: np.ndarray
    concepts: np.ndarray
    schema: Schema
    classes: tuple[str, ...]
    ids: Sequence[str] = ()
    patients: Sequence[str] | None = None
    splits: Sequence[str] | None = None
    regions: Sequence[Callable[[], np.ndarray]] | None = None
    name: str = "dataset"
    rois: Sequence[ROI | None] | None = None
    units: Sequence[str] | None = None
    grey_window: tuple[float, float] | None = None
    is_copy: Sequence[bool] | None = None
    readings: np.ndarray | None = None
    labels_kept: float = 1.0
    _whole: _Whole = field(init=False)
    _rows: np.ndarray = field(init=False)  # in that whole

    def __post_init__(self) -> None:
        for name in ("classes", *_ONE_FOR_EACH_IMAGE):
            if isinstance(getattr(self, name), str):
                raise InputError(f"Give {name} as a list, and not as one string.")
        count = len(self.images)
        if not len(self.ids):
            object.__setattr__(self, "ids", name_images(self.images))
        lengths = {len(part) for name in _ONE_FOR_EACH_IMAGE if (part := self._list(name))}
        shapes = np.shape(self.labels), np.shape(self.concepts)
        if lengths - {count} or shapes != ((count,), (count, len(self.schema))):
            raise InputError(
                f"For {count} images and {len(self.schema)} concepts, give labels of shape "
                f"({count},), concepts of shape ({count}, {len(self.schema)}), "
                "and one id, patient, split, region, ROI or unit for each image."
            )
        if not np.isin(self.labels, range(len(self.classes))).all():
            raise InputError(f"Each label must be a position in {self.classes}.")
        if self.readings is not None:
            object.__setattr__(self, "readings", np.array(self.readings, dtype=np.int16))
            if self.readings.ndim != 3 or self.readings.shape[::2] != shapes[1]:
                raise InputError(f"Give readings of shape ({count}, readers, {len(self.schema)}).")
        for concept, codes in zip(self.schema, self._all_codes().T, strict=False):
            if not np.isin(codes, range(MISSING, len(concept.choices))).all():
                raise InputError(
                    f"Each code of {concept.name!r} must be a position in {concept.choices}, "
                    f"or {MISSING} if it is not labelled."
                )
        for split in set(self._list("splits")):
            check_choice("split", split, SPLITS)
        # Copies, so that no view keeps a hidden label within reach.
        object.__setattr__(self, "labels", np.array(self.labels, dtype=np.int64))
        object.__setattr__(self, "concepts", np.array(self.concepts, dtype=np.int16))
        if self.readings is not None:
            self.readings.transpose(0, 2, 1)[self.concepts == MISSING] = MISSING
        object.__setattr__(self, "classes", tuple(self.classes))
        object.__setattr__(self, "_whole", _Whole(self.images))
        object.__setattr__(self, "_rows", np.arange(count))
        if self.units is not None:
            self._check_units()
        rois = [None if roi is None else as_roi(roi) for roi in self._list("rois")]
        object.__setattr__(self, "rois", rois if any(rois) else None)

    def _all_codes(self) -> np.ndarray:
        """The consensus, and then any readings: (N, 1 + R, K)."""
        consensus = np.asarray(self.concepts)[:, None]
        return consensus if self.readings is None else np.hstack([consensus, self.readings])

    def _with_codes(self, codes: np.ndarray) -> dict[str, Any]:
        """The fields that hold codes (N, 1 + R, K)."""
        return {
            "concepts": codes[:, 0],
            "readings": None if self.readings is None else codes[:, 1:],
        }

    def _check_units(self) -> None:
        if self.patients is None:
            object.__setattr__(self, "patients", self.units)
        cases = pd.DataFrame({"classes": self.labels, "patients": self._list("patients")})
        for kind, counts in cases.groupby(np.asarray(self.units)).nunique().items():
            if mixed := counts.index[counts > 1].tolist():
                raise InputError(
                    f"The images of the case {mixed[0]!r} have different {kind}. Give each case a "
                    "name of its own, such as the patient's id and the side."
                )

    def _changed(self, rows: np.ndarray | slice = slice(None), **changes: Any) -> Dataset:
        changed = replace(self, **changes)
        object.__setattr__(changed, "_rows", self._rows[rows])
        object.__setattr__(changed, "_whole", self._whole)
        return changed

    def _list(self, name: str) -> list[Any]:
        values = getattr(self, name)
        return [] if values is None else list(values)

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        rois = f", {self.has_roi.sum()} with an ROI" if self.rois else ""
        return (
            f"<{self.name}: {len(self)} images, {len(self.classes)} classes, "
            f"{len(self.schema)} concepts, {self.labeled.sum()} images with concept labels{rois}>"
        )

    @property
    def labeled(self) -> np.ndarray:
        """A mask (N,) of the images that have any concept label."""
        return (self.concepts != MISSING).any(axis=1)

    @property
    def all_readings(self) -> np.ndarray:
        """The codes (N, R, K) of all readers. A label that has no reading counts as one."""
        if self.readings is None:
            return self.concepts[:, None]
        readings = self.readings.copy()
        unread = (readings == MISSING).all(axis=1)
        readings[:, 0][unread] = self.concepts[unread]
        return readings

    @property
    def targets(self) -> np.ndarray:
        """The labels as bits (N, T). With readers, a bit is the share of them who set it."""
        bits = np.ma.masked_invalid(self.schema.to_bits(self.all_readings))
        return bits.mean(axis=1).filled(np.nan).astype(np.float32)

    @property
    def has_roi(self) -> np.ndarray:
        """A mask (N,) of the images that have an ROI."""
        return np.array([roi is not None for roi in self.rois or [None] * len(self)], dtype=bool)

    @property
    def is_test(self) -> np.ndarray:
        """A mask (N,) of the images that an official split keeps for testing."""
        return np.array(self._list("splits") or [""] * len(self)) == "test"

    @property
    def patient_ids(self) -> np.ndarray:
        """A number (N,) for each image's patient. If patients are unknown, each image is one."""
        if self.patients is None:
            return np.arange(len(self))
        return pd.Index(self.patients).factorize()[0]

    @property
    def grey_range(self) -> GreyRange | None:
        """How images of more than 8 bits are scaled, if there are any. It is the same for all."""
        return GreyWindow.between(*self.grey_window) if self.grey_window else self._whole.grey_range

    @property
    def grey_extents(self) -> list[tuple[float, float] | None]:
        """The lowest and highest value of each image. It is None for an image of 8 bits."""
        return [self._whole.extents[row] for row in self._rows]

    def image(self, row: int) -> np.ndarray:
        """One image as (height, width, 3) bytes."""
        levels = decode(self.images[row])
        return to_rgb(levels.to_bytes(self.grey_range if levels.deep or self.grey_window else None))

    def subset(self, rows: Sequence[int] | np.ndarray | slice) -> Dataset:
        """The images at these positions, or where this mask is true."""
        chosen = np.arange(len(self))[rows]
        parts: dict[str, Any] = {
            name: [values[row] for row in chosen]
            for name in _ONE_FOR_EACH_IMAGE
            if (values := self._list(name))
        }
        parts |= {"labels": self.labels[chosen]} | self._with_codes(self._all_codes()[chosen])
        return self._changed(chosen, **parts)

    def split(self, seed: int = 0) -> tuple[Dataset, Dataset, Dataset]:
        """Training, validation and test sets.

        They are the official ones, if any; otherwise 7:1:2, drawn by class and patient. Where an
        official split has no validation or no test part, that part is drawn from its training part.
        """
        parts = np.array([SPLITS.index(s) for s in self._list("splits")] or [0] * len(self))
        rows = np.flatnonzero(parts == 0)
        shares = np.array(SHARES)
        shares[np.unique(parts[parts > 0])] = 0  # an official part needs no more images
        if len(rows):
            patients = self._list("patients")
            groups = [patients[row] if patients else row for row in rows]
            parts[rows] = assign_splits(self.labels[rows], groups, shares / shares.sum(), seed)
        train, val, test = (self.subset(parts == part) for part in range(3))
        if not (len(train) and len(val) and len(test)):
            raise InputError(
                f"The split gives {len(train)} training, {len(val)} validation and {len(test)} "
                "test images. Each part needs some: add images, from ten or more patients."
            )
        return train, val, test

    def hide_concepts(self, keep: float, seed: int = 0, by: str = "image") -> Dataset:
        """A copy that keeps only a share of its concept labels. The others are gone from it.

        Args:
            keep: The share to keep, from 0 to 1.
            seed: Decides which are kept.
            by: "image" keeps whole images, drawn evenly over the classes from those that have
                labels, and an ROI stays or goes with its image's concepts. "entry" keeps each
                single label, and each ROI, with probability `keep`. Readings go with their label.
        """
        check_share("The share of concept labels to keep", keep)
        check_choice("way to hide concepts", by, ["image", "entry"])
        if by == "entry":
            random = np.random.default_rng(seed)
            kept = random.random(self.concepts.shape) < keep
            kept_images = random.random(len(self)) < keep
        else:
            kept_images = np.zeros(len(self), dtype=bool)
            for rows in map(np.flatnonzero, [self.labeled, self.has_roi & ~self.labeled]):
                kept_images[rows[draw_by_class(self.labels[rows], keep, seed)]] = True
            kept = kept_images[:, None]
        rois = [roi if kept_images[row] else None for row, roi in enumerate(self._list("rois"))]
        # The outline of a finding gives its label away, so the regions go too.
        codes = np.where(kept[:, None], self._all_codes(), MISSING)
        share = float(self.labels_kept * keep)
        return self._changed(**self._with_codes(codes), regions=None, rois=rois, labels_kept=share)

    def split_and_hide(
        self, keep: float, seed: int, by: str = "image"
    ) -> tuple[Dataset, Dataset, Dataset]:
        """The three sets of an experiment. Only the test set keeps all its concept labels."""
        train, val, test = self.split(seed)
        return train.hide_concepts(keep, seed, by), val.hide_concepts(keep, seed, by), test

    def recoded(self, schema: Schema, classes: Sequence[str]) -> Dataset:
        """Put the labels in the terms of another dataset or of a model, matching them by name.

        A concept that this dataset lacks is not labelled; one that the schema lacks is dropped.
        A value that the schema lacks counts as not labelled, with a warning.
        """
        if schema == self.schema and tuple(classes) == self.classes:
            return self
        known = {name.casefold(): label for label, name in enumerate(classes)}
        labels = np.zeros_like(self.labels)
        for label in np.unique(self.labels):
            check_choice("class", self.classes[label].casefold(), known)
            labels[self.labels == label] = known[self.classes[label].casefold()]
        ours = self._all_codes()
        theirs = np.full((*ours.shape[:2], len(schema)), MISSING)
        wanted = {name.casefold() for name in schema.names}
        for concept, codes in zip(self.schema, ours.transpose(2, 0, 1), strict=True):
            if concept.name.casefold() in wanted:
                column = schema.index(concept.name)
                for code in set(codes.flat) - {MISSING}:
                    value = concept.choices[code]
                    try:
                        theirs[codes == code, column] = schema.concepts[column].code(value)
                    except InputError:
                        warnings.warn(
                            f"The model does not know the value {value!r} of {concept.name!r}. It "
                            f"is left out of {(codes == code).any(axis=1).sum()} of these images.",
                            stacklevel=2,
                        )
        return self._changed(
            labels=labels, **self._with_codes(theirs), schema=schema, classes=classes, regions=None
        )

    def to_frame(self) -> pd.DataFrame:
        """The labels in words, one row an image, empty where a concept is not labelled."""
        columns = {"label": np.array(self.classes, dtype=object)[self.labels]}
        for concept, codes in zip(self.schema, self.concepts.T, strict=True):
            title = column_title(concept.name, ["image", "label"])
            columns[title] = np.array([*concept.choices, None], dtype=object)[codes]
        return pd.DataFrame(columns, index=pd.Index(self.ids, name="image"))


Images = Dataset | ImageSource | Sequence[ImageSource]


def name_images(images: Sequence[ImageSource]) -> list[str]:
    """A file is called by its path, an array by its position."""
    return [str(i if isinstance(i, str | Path) else row) for row, i in enumerate(images)]


def list_images(images: Images) -> tuple[Sequence[ImageSource], Sequence[str]]:
    """The images that a caller means, whichever way they were given, and their names."""
    if isinstance(images, Dataset):
        sources = images.images
        names = images.ids
    else:
        stack = isinstance(images, np.ndarray) and images.ndim == 4
        given: Any = [images] if isinstance(images, ImageSource) and not stack else images
        sources = [
            found
            for item in given
            for found in (find_images([item]) if isinstance(item, str | Path) else [item])
        ]
        names = name_images(sources)
    if not len(sources):
        raise InputError("There are no images to look at. Give at least one.")
    return sources, names
