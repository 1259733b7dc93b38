"""Where a study's data comes from: a table, or a dataset's name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cbmlib.data.dataset import Dataset
from cbmlib.datasets import DATASETS, load_dataset
from cbmlib.errors import InputError
from cbmlib.tables.reader import read_table
from cbmlib.tables.table_files import not_a_table
from cbmlib.tables.vocabulary import NO_ROI


@dataclass(frozen=True)
class Source:
    """A dataset's name with its kind of ROI, or a table's path with `read_table`'s arguments."""

    name: str
    options: dict[str, Any]

    def load(self) -> Dataset:
        if self.name not in DATASETS:
            return read_table(self.name, **self.options)
        if for_tables := self.options.keys() - {"roi"}:
            flag = min(for_tables).replace("_", "-")
            raise InputError(f"{self.name} is a named dataset. Drop --{flag}.")
        roi = self.options.get("roi")
        return load_dataset(self.name, roi=None if roi == NO_ROI else roi)


def find_source(name: str, options: dict[str, Any]) -> Source:
    """What a user typed, with paths made absolute so that `report` works from any folder."""
    options = {key: value for key, value in options.items() if value}
    for key in options.keys() & {"images", "codebook"}:
        options[key] = str(_absolute(options[key]))
    if "more_labels" in options:
        options["more_labels"] = [str(_absolute(sheet)) for sheet in options["more_labels"]]
    path = _absolute(name)
    if path.is_file():
        return Source(str(path), options)
    if name.lower() in DATASETS:
        return Source(name.lower(), options)
    if path.is_dir():
        raise InputError(not_a_table(path))
    raise InputError(
        f"There is no file {name}. Give the path of a table, or one of the datasets: "
        f"{', '.join(DATASETS)}."
    )


def _absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()
