"""A run's folder: its model, and in `run.json` the rows that it was trained and tested on."""

from __future__ import annotations

import json
import shlex
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import cbmlib
from cbmlib._images.decoding import fingerprint
from cbmlib._storage.description import DESCRIPTION, read_description, schema_of
from cbmlib._storage.migrations import upgrade_run
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import Schema
from cbmlib.datasets import DATASETS
from cbmlib.errors import InputError
from cbmlib.workbench.runs.data_spec import DataSpec, find_data
from cbmlib.workbench.runs.rows import StudyRows
from cbmlib.workbench.runs.second_table import as_trained
from cbmlib.workbench.tables.codebook import Codebook, Column
from cbmlib.workbench.tables.codebook_file import read_codebook

if TYPE_CHECKING:
    from cbmlib.model import Model

CHECKPOINT = "checkpoint.safetensors"
METRICS = "metrics.json"
RECORD = "run.json"
LOCAL = "local-cases.json"  # of an adapted model: the patients and the images that it was given
# Of a cross-validated run only. The folder of folds is there while the run is unfinished.
PREDICTIONS = "predictions.csv"
OUT_OF_FOLD = "out-of-fold.npz"
FOLDS = "unfinished-folds"


@dataclass(frozen=True)
class Record:
    """The content of `run.json`. What is None was not recorded, or does not apply."""

    format_version: int
    weights_sha256: str  # of the model that it belongs to
    source: dict[str, Any]  # a `DataSpec`
    files: dict[str, str]  # the fingerprint of the table, of its codebook and of each sheet
    flags: dict[str, Any]  # the other options of the command
    labeled: float
    cross_validated: bool
    warnings: list[str]
    codebook: dict[str, Any] | None
    rows: dict[str, Any] | None  # as from `StudyRows.to_save`
    test: list[str]
    test_fingerprints: list[str | None]
    trained_on: list[str] | None
    labels_kept: list[str] | None
    with_covariates: dict[str, Any] | None  # for each test image of one split


@dataclass(frozen=True)
class Run:
    """A finished run. Each part is read when it is first needed, and only the model needs torch.

    `table`, `images` and `codebook` say where its data has moved to. `more_labels` are sheets to
    read with the table as it is now.
    """

    folder: Path
    table: Path | None = None
    images: Path | None = None
    codebook: Path | None = None
    more_labels: Sequence[Path] | None = None
    skip_missing: bool = False

    @cached_property
    def description(self) -> dict[str, Any]:
        """The content of `model.json`."""
        return read_description(self.folder)

    @property
    def schema(self) -> Schema:
        return schema_of(self.description)

    @property
    def seed(self) -> int:
        return self.description["training_settings"]["seed"]

    def model(self, device: str | None) -> Model:
        return cbmlib.load(self.folder, device=device)

    @cached_property
    def record(self) -> Record:
        path = self.folder / RECORD
        if not path.is_file():
            raise InputError(
                f"{self.folder} has no {RECORD}, so its images are unknown. To score a model that "
                "was saved from Python, give --table to report, or use evaluate. In Python, call "
                "cbmlib.report.write_report(model, test, 'report.html') or "
                "cbmlib.suggest(model, train)."
            )
        try:
            record = Record(**upgrade_run(json.loads(path.read_bytes()), path, self.table))
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged. Copy the run's folder again.") from error
        # A kill during --overwrite can leave a new model beside the record of the old one.
        has_model = (self.folder / DESCRIPTION).exists()
        if has_model and record.weights_sha256 != self.description["weights_sha256"]:
            raise InputError(
                f"{path} belongs to another model than the one beside it, so this model's test "
                "images are unknown. If training was interrupted, repeat its command."
            )
        return record

    @property
    def local_cases(self) -> dict[str, list[str]]:
        """The `patients`, as digests, and the `images` that the model was adapted to."""
        path = self.folder / LOCAL
        if not (self.description["adapted"] and path.is_file()):
            return {"patients": [], "images": []}
        try:
            saved = json.loads(path.read_bytes())
            return {key: list(saved[key]) for key in ("patients", "images")}
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged. Copy the run's folder again.") from error

    @cached_property
    def source(self) -> DataSpec:
        """Its data as recorded. A model that was saved from Python has none."""
        with suppress(InputError):
            return DataSpec(**self.record.source)
        return DataSpec("", {})

    def files(self) -> list[str | Path]:
        """What no command on this run may replace: its tables, and its own predictions."""
        recorded = self.source.files()
        moved = [self.table, self.codebook, *map(self.find, recorded), *(self.more_labels or [])]
        own = [self.folder / PREDICTIONS] if (self.folder / OUT_OF_FOLD).exists() else []
        return [*recorded, *filter(None, moved), *own]

    def find(self, recorded: str) -> Path:
        """Where one of the run's files is: moved with its images or its table, or as recorded."""
        path = Path(recorded)
        beside_table = Path(self.source.name).parent
        now_beside = self.table and self.table.parent
        moves = [(self.source.options.get("images", beside_table), self.images)]
        moves += [(beside_table, now_beside), (path.parent, now_beside)]
        places = [
            new / path.relative_to(old) for old, new in moves if new and path.is_relative_to(old)
        ]
        return next(filter(Path.is_file, places), path)

    def own_codebook(self) -> Codebook | None:
        """The codebook that read the run's table."""
        if self.source.name and (saved := self.record.codebook):
            return replace(Codebook(**saved), columns=[Column(**c) for c in saved["columns"]])
        named = self.source.options.get("codebook")
        if named and not Path(named).is_file():
            raise InputError(f"There is no codebook {named}. If it has moved, give --codebook.")
        return read_codebook(named) if named else None

    @cached_property
    def data_spec(self) -> DataSpec:
        """The run's table or dataset, with the paths that hold now."""
        name = self.record.source["name"]
        options = dict(self.record.source["options"])
        if not self.table and name not in DATASETS and not Path(name).is_file():
            raise InputError(f"The run's table was {name}. If it has moved, give --table.")
        sheets = list(map(self.find, options.get("more_labels", [])))
        for gone in [sheet for sheet in sheets if not sheet.is_file()]:
            warnings.warn(f"{gone} is gone. Copy its labels into the table.", stacklevel=3)
        options["more_labels"] = [*filter(Path.is_file, sheets), *(self.more_labels or [])]
        options["images"] = self.images or options.get("images")
        if self.skip_missing and name not in DATASETS:
            options["skip_missing"] = True
        recorded = options.get("codebook")
        options["codebook"] = self.codebook or (recorded and self.find(recorded))
        if recorded and not self.codebook and not options["codebook"].is_file():
            raise InputError(
                f"The run's codebook was {recorded}. If it has moved, give --codebook."
            )
        return find_data(str(self.table or name), options)

    @cached_property
    def rows_now(self) -> StudyRows:
        """The table as it is now, which is what the next run would be trained on."""
        return self.data_spec.read()

    @cached_property
    def rows(self) -> StudyRows:
        """The rows as training read them, where the run holds a copy."""
        if self.record.rows is None:
            return as_trained(self).read()
        return StudyRows.from_saved(self.record.rows, self.find, lambda: self.rows_now.data)

    def test_set(self, data: Dataset | None = None) -> Dataset:
        """The rows of `data`, by default the run's own, that were tested: with folds, all."""
        data = data or self.rows.data
        stored = dict(zip(self.record.test, self.record.test_fingerprints, strict=True))
        test = data.subset(np.isin(data.ids, self.record.test))
        found = {
            name: image
            for name, image in zip(test.ids, test.images, strict=True)
            if is_there(image)
        }
        if lost := sorted(stored.keys() - found.keys()):
            raise InputError(
                f"{len(lost)} of the run's {len(stored)} test images, such as {lost[0]}, are not "
                "there. If they have moved, give --images or --table. Otherwise put them and their "
                "rows back, or train again."
            )
        if changed := [
            n for n, image in found.items() if stored[n] not in (None, fingerprint(image))
        ]:
            outcome = "They are scored as they are now."
            if self.record.cross_validated:
                outcome = "The scores are of the earlier images. Train again to score these."
            warnings.warn(
                f"{len(changed)} of the run's {len(test)} test images, such as {changed[0]}, have "
                f"changed since it was trained. {outcome}",
                stacklevel=2,
            )
        return test

    def is_own_table(self) -> bool:
        """Whether `table` is the run's own, after a move or an edit, and not a second one."""
        if (
            self.table
            and self.table.is_file()
            and fingerprint(self.table) in self.record.files.values()
        ):
            return True
        stored = dict(zip(self.record.test, self.record.test_fingerprints, strict=True))
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            data = self.data_spec.load()
            pairs = zip(data.ids, map(fingerprint, data.images), strict=True)
            return sum(stored.get(name, "") in (None, own) for name, own in pairs) > len(stored) / 2
        return False

    def training_set(self, data: Dataset | None = None) -> Dataset:
        """The training split of `data`, by default the table as it is now, less tested images."""
        data = data or self.rows_now.data
        record = self.record
        if record.cross_validated:
            return data.subset(~data.is_test).hide_concepts(record.labeled, self.seed)
        train = data.split_and_hide(record.labeled, self.seed)[0]
        return train.subset(~np.isin(train.ids, record.test))

    def command_with(self, sheet: str) -> str:
        """The command that trains as this run was trained, with one more sheet of labels."""
        options = self.data_spec.options | self.record.flags
        options |= {"seed": self.seed, "blank": self.description["preprocessing"]["blank"]}
        options["more_labels"] = [*options.get("more_labels", []), sheet]
        out = f"{self.folder.resolve()}-2"
        return shlex.join(
            ["cbmlib", "train", self.data_spec.name, *as_flags(options), "--out", out]
        )

    def subject(self, kind: str, names: Sequence[object]) -> list[object]:
        """What an output of this kind, on these images, is about. See `Output`."""
        return [kind, self.folder.resolve(), list(names)]


def is_there(image: object) -> bool:
    return not isinstance(image, Path) or image.is_file()


def as_flags(options: dict[str, Any]) -> list[str]:
    """Options as they are typed on the command line."""
    words = []
    for name, given in options.items():
        flag = "--" + {"concepts": "concept"}.get(name, name).replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False and value != "":
                words += [flag] if value is True else [flag, str(value)]
    return words
