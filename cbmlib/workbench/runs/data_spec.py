"""Where a study's data comes from: a table, or a dataset's name."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import ROI
from cbmlib.data.schema import Schema
from cbmlib.datasets import DATASETS, load_dataset
from cbmlib.datasets._rois import OFFERED
from cbmlib.errors import InputError
from cbmlib.workbench.runs.rows import StudyRows
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.reader import dataset_of, inspect_table
from cbmlib.workbench.tables.table_files import not_a_table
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

    def read(self) -> StudyRows:
        if self.name not in DATASETS:
            options = dict(self.options)
            clinical = options.pop("group", []) + options.pop("covariate", [])
            asked = set(map(normalise_name, options.get("concepts") or []))
            if both := [name for name in clinical if normalise_name(name) in asked]:
                raise InputError(f"{both[0]!r} is a concept, and a covariate or group. Choose one.")
            notes = inspect_table(self.name, clinical=clinical, **options)
            data = dataset_of(notes)
            concepts = [c for c in data.schema if normalise_name(c.name) not in notes.clinical]
            return StudyRows(
                data.recoded(Schema(concepts), data.classes), notes.cells, notes.codebook
            )
        if for_tables := self.options.keys() - {"roi"}:
            flag = min(for_tables).replace("_", "-")
            raise InputError(f"{self.name} is a named dataset. Drop --{flag}.")
        roi = self.options.get("roi")
        data = load_dataset(self.name, roi=None if roi == NO_ROI else roi)
        return StudyRows(data, Cells([], [], list(data.ids)))

    def load(self) -> Dataset:
        return self.read().data

    def files(self) -> list[str]:
        """The table, its further sheets and its codebook."""
        named = [self.name, self.options.get("codebook"), *self.options.get("more_labels", [])]
        return [name for name in named if isinstance(name, str) and name not in DATASETS]

    def load_as_source(self) -> Dataset:
        """Load it to transfer from. A named dataset has clicks, and no patient of the user's."""
        if self.name not in DATASETS:
            try:
                return self.load()
            except InputError as error:
                raise InputError(f"In the source to transfer from, {self.name}: {error}") from error
        data = load_dataset(self.name, roi="click" if self.name in OFFERED else None)
        return replace(data, patients=None)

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
