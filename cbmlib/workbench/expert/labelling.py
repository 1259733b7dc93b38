"""Which images an expert is asked about, and the blind page that asks."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cbmlib._images.decoding import ImageSource, read_image
from cbmlib._images.pixels import GreyRange, blanked
from cbmlib._storage.outputs import Output
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING, Schema
from cbmlib.data.splits import order_to_label
from cbmlib.errors import InputError
from cbmlib.workbench.expert.page import check_images_fit, with_pictures, write_page
from cbmlib.workbench.tables import blind, case_columns, image_search, reader, roi_column
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.options import TableOptions
from cbmlib.workbench.tables.vocabulary import NO_ROI
from cbmlib.workbench.tables.words import normalise_name


@dataclass(frozen=True)
class Worklist:
    """Images, and what is still to be asked of each. It holds no answer."""

    images: Sequence[ImageSource]
    ids: Sequence[str]
    schema: Schema
    open_findings: np.ndarray  # (N, K)
    open_rois: np.ndarray  # (N,)
    grey_range: GreyRange | None
    labels: np.ndarray  # (N,) the classes, to draw within; all 0 if they are not known

    def subset(self, rows: Sequence[int] | np.ndarray) -> Worklist:
        chosen = np.arange(len(self.ids))[rows]
        return replace(
            self,
            images=[self.images[row] for row in chosen],
            ids=[self.ids[row] for row in chosen],
            open_findings=self.open_findings[chosen],
            open_rois=self.open_rois[chosen],
            labels=self.labels[chosen],
        )

    def reopened(self) -> Worklist:
        """Ask for every finding again, whether it is labelled or not."""
        return replace(self, open_findings=np.ones_like(self.open_findings))

    def first(self, n: int | None) -> Worklist:
        """Take up to n of the images with a question. Those that lack findings come first.

        They are drawn at random within the classes, as by `suggest`.
        """
        lacks_findings = self.open_findings.sum(axis=1) > 0
        masks = lacks_findings, self.open_rois & ~lacks_findings
        rows = np.concatenate([order_to_label(self.labels, waiting) for waiting in masks])
        if not len(rows):
            raise InputError("Nothing is left to ask of these images. To ask anyway, add --again.")
        return self.subset(rows[:n])


def of_dataset(data: Dataset) -> Worklist:
    has_room = roi_column.ROI_TITLE not in map(normalise_name, data.schema.names)
    return Worklist(
        data.images,
        data.ids,
        data.schema,
        data.concepts == MISSING,
        ~data.has_roi & has_room,
        data.grey_range,
        data.labels,
    )


def of_table(path: str, options: TableOptions, split: str | None) -> Worklist:
    """The table needs no classes, and a column with a title alone is a yes/no finding."""
    notes = Inspection(is_for_labelling=True)
    rows = reader.read_rows(path, options, notes)
    splits = []
    if rows and split:
        if "split" not in notes.roles:
            raise InputError(f"The table has no column of splits, so it has no {split} rows.")
        splits = case_columns.read_splits(rows.table, [], notes)
    if rows is None or notes.problems:
        raise InputError(notes.describe_problems())
    for message in notes.warnings:
        warnings.warn(message, stacklevel=2)

    files = list(rows.located.values())
    codes = np.array(list(notes.concepts.values())).reshape(-1, len(files)).T
    is_taken = "roi" not in notes.roles and any(rows.table.column(roi_column.ROI_TITLE) or [])
    has_room = options.roi != NO_ROI and not is_taken
    open_rois = np.array([has_room and roi is None for roi in rows.rois or [None] * len(files)])
    ids = [image_search.name_in(rows.folder, file) for file in files]
    classes = rows.table.column(notes.roles["label"]) if "label" in notes.roles else None
    labels = np.unique(classes or [""] * len(files), return_inverse=True)[1]
    work = Worklist(
        files,
        ids,
        Schema(notes.concepts),
        codes == MISSING,
        open_rois,
        rows.checked.grey_range,
        labels,
    )
    return work.subset(np.array(splits) == split) if split else work


def write_label_page(work: Worklist, blank: str, out: Output) -> Schema:
    """Write the page, and return the findings that it asks for. `blank` is that setting."""
    check_images_fit(len(work.ids))
    used = np.flatnonzero(work.open_findings.any(axis=0))
    schema = Schema(work.schema.concepts[k] for k in used)
    codes = list(map(blind.blind_code, work.images, work.ids))
    order = np.argsort(codes)  # neither the table's nor the model's, which could both tell
    cases = [
        {
            "code": codes[row],
            "name": codes[row],
            "asked": np.flatnonzero(work.open_findings[row, used]).tolist(),
            "asksPlace": bool(work.open_rois[row]),
        }
        for row in order
    ]
    pictured = with_pictures(
        cases,
        [work.images[row] for row in order],
        lambda image: blanked(read_image(image, work.grey_range), blank),
    )
    write_page(out, "label", schema, pictured, asks_place=work.open_rois.any())
    return schema
