"""Where a study's data comes from: a table, or a dataset's name."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import ROI
from cbmlib.data.schema import Schema
from cbmlib.datasets import DATASETS, load_dataset
from cbmlib.datasets._rois import OFFERED
from cbmlib.errors import InputError
from cbmlib.workbench.tables.clinical_columns import read_covariates, read_groups
from cbmlib.workbench.tables.codebook_file import read_codebook
from cbmlib.workbench.tables.reader import dataset_of, inspect_table
from cbmlib.workbench.tables.table_files import not_a_table
from cbmlib.workbench.tables.unlabeled import UnlabeledTable, read_unlabeled
from cbmlib.workbench.tables.vocabulary import NO_ROI
from cbmlib.workbench.tables.words import normalise_name


@dataclass(frozen=True)
class DataSpec:
    """A dataset's name with its kind of ROI, or a table's path with `read_table`'s arguments.

    The option `group` lists the table's columns within which to score, and `covariate` those to
    compare with. They are no concepts.
    """

    name: str
    options: dict[str, Any]

    def load(self) -> Dataset:
        if self.name not in DATASETS:
            options = dict(self.options)
            clinical = options.pop("group", []) + options.pop("covariate", [])
            notes = inspect_table(self.name, clinical=clinical, **options)
            data = dataset_of(notes)
            concepts = [c for c in data.schema if normalise_name(c.name) not in notes.clinical]
            return data.recoded(Schema(concepts), data.classes)
        if for_tables := self.options.keys() - {"roi"}:
            flag = min(for_tables).replace("_", "-")
            raise InputError(f"{self.name} is a named dataset. Drop --{flag}.")
        roi = self.options.get("roi")
        return load_dataset(self.name, roi=None if roi == NO_ROI else roi)

    def files(self) -> list[str]:
        """The table, its further sheets and its codebook."""
        named = [self.name, self.options.get("codebook"), *self.options.get("more_labels", [])]
        return [name for name in named if isinstance(name, str) and name not in DATASETS]

    def load_as_source(self) -> Dataset:
        """Load it to transfer from. A named dataset has clicks, and no patient of the user's."""
        if self.name not in DATASETS:
            return self.load()
        data = load_dataset(self.name, roi="click" if self.name in OFFERED else None)
        return replace(data, patients=None)

    def groups(self, more: Sequence[str] = (), study: "DataSpec | None" = None) -> pd.DataFrame:
        """Each image's group in each of those columns, and in `more` of them.

        A measurement is cut where it is in the table of the `study`, if that can still be read.
        """
        columns = list(dict.fromkeys([*self.options.get("group", []), *more]))
        if not columns:
            return pd.DataFrame()
        if self.name in DATASETS:
            raise InputError(f"{self.name} is a named dataset. Drop --group.")
        theirs = None
        with suppress(InputError):
            theirs = study._as_text if study else None
        return read_groups(self._as_text, columns, theirs)

    def covariates(self) -> pd.DataFrame:
        columns = self.options.get("covariate")
        return read_covariates(self._as_text, columns) if columns else pd.DataFrame()

    @cached_property
    def _as_text(self) -> UnlabeledTable:
        keys = ("images", "image", "sheet", "encoding", "skip_missing")
        reading = {key: self.options[key] for key in keys if key in self.options}
        reading["beside"] = [self.options.get("label", "label")]
        if "codebook" in self.options:
            codebook = read_codebook(self.options["codebook"])
            if declared := codebook.with_role("image"):
                reading["image"] = declared.name
            reading["beside"] += [each.name for each in codebook.columns if each.role == "label"]
            reading.setdefault("encoding", codebook.encoding)
        with warnings.catch_warnings(action="ignore"):  # `load` gives them
            return read_unlabeled(self.name, **reading)

    def outlined(self, data: Dataset) -> Dataset:
        """Give these images the finest ROIs that a named dataset has, to judge maps by."""
        if self.name not in OFFERED:
            return data
        return replace(data, rois=[self._finest_rois[name] for name in data.ids])

    @cached_property
    def _finest_rois(self) -> dict[str, ROI | None]:
        finest = load_dataset(self.name, roi=OFFERED[self.name][-1])
        return dict(zip(finest.ids, finest.rois or [], strict=True))


def find_data(name: str, options: dict[str, Any]) -> DataSpec:
    """What a user typed, with paths made absolute so that `report` works from any folder."""
    options = {key: value for key, value in options.items() if value}
    for key in options.keys() & {"images", "codebook"}:
        options[key] = str(_absolute(options[key]))
    if "more_labels" in options:
        options["more_labels"] = [str(_absolute(sheet)) for sheet in options["more_labels"]]
    path = _absolute(name)
    if path.is_file():
        return DataSpec(str(path), options)
    if name.lower() in DATASETS:
        return DataSpec(name.lower(), options)
    if path.is_dir():
        raise InputError(not_a_table(path))
    raise InputError(
        f"There is no file {name}. Give the path of a table, or one of the datasets: "
        f"{', '.join(DATASETS)}."
    )


def _absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()
