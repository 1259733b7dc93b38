"""A study's rows as they were read, in a form that `run.json` can hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import ROI
from cbmlib.data.schema import Concept, Schema
from cbmlib.errors import InputError
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.clinical_columns import by_case, read_covariates, read_groups
from cbmlib.workbench.tables.codebook import Codebook

_PLAIN_FIELDS = ("name", "ids", "classes", "patients", "splits", "units", "grey_window", "is_copy")


@dataclass(frozen=True, eq=False)
class StudyRows:
    """A dataset with its table's cells, and the codebook that read them. A named one has none."""

    data: Dataset
    cells: Cells
    codebook: Codebook | None = None

    def groups(self, columns: Sequence[str], study: Cells | None = None) -> pd.DataFrame:
        """Each image's group in each column. A measurement is cut where it is in any `study`."""
        return self._by_image(read_groups(self.cells, columns, study))

    def covariates(self, columns: Sequence[str]) -> pd.DataFrame:
        return self._by_image(read_covariates(self.cells, columns))

    def _by_image(self, variables: pd.DataFrame) -> pd.DataFrame:
        return by_case(variables, self.data.units).rename(index=dict(enumerate(self.data.ids)))

    def with_columns(self, other: StudyRows) -> StudyRows:
        """Add the columns of another reading of the table after our own, matching rows by image."""
        theirs = pd.DataFrame(other.cells.columns, columns=list(other.data.ids))
        columns = theirs.reindex(columns=list(self.data.ids), fill_value="").to_numpy().tolist()
        names = self.cells.names + other.cells.names
        return replace(self, cells=Cells(names, self.cells.columns + columns, self.cells.row_names))

    def to_save(self, columns: Sequence[str]) -> dict[str, Any]:
        """Of the cells, only these columns are kept, since others may name a patient."""
        data = self.data
        saved = {name: getattr(data, name) for name in _PLAIN_FIELDS} | {
            "labels": data.labels.tolist(),
            "concepts": data.concepts.tolist(),
            "readings": None if data.readings is None else data.readings.tolist(),
            "schema": [asdict(concept) for concept in data.schema],
            "cells": {name: self.cells.column(name) for name in columns},
        }
        if self.codebook:  # a named dataset brings its own images and ROIs
            saved["images"] = list(map(str, data.images))
            saved["rois"] = [
                roi and [roi.coordinates, roi.mask and str(roi.mask), roi.foreground]
                for roi in data.rois or []
            ]
        return saved

    @classmethod
    def from_saved(
        cls, saved: dict[str, Any], find: Callable[[str], Path], load: Callable[[], Dataset]
    ) -> StudyRows:
        """`find` says where a table's file is now, and `load` gives a named dataset."""
        if "images" in saved:
            images: Sequence[Any] = list(map(find, saved["images"]))
            rois: Sequence[ROI | None] | None = [
                roi and ROI(tuple(roi[0]), roi[1] and find(roi[1]), roi[2]) for roi in saved["rois"]
            ]
        else:
            named = load()
            if lost := sorted(set(saved["ids"]) - set(named.ids)):
                raise InputError(
                    f"{named.name} no longer has {lost[0]}. Restore it, or train again."
                )
            named = named.subset(pd.Index(named.ids).get_indexer_for(saved["ids"]))
            images = named.images
            rois = named.rois
        data = Dataset(
            images=images,
            labels=np.array(saved["labels"]),
            concepts=np.array(saved["concepts"]),
            schema=Schema(Concept(**concept) for concept in saved["schema"]),
            rois=rois,
            readings=saved["readings"],
            **{name: saved[name] for name in _PLAIN_FIELDS},
        )
        return cls(data, Cells(list(saved["cells"]), list(saved["cells"].values()), saved["ids"]))
