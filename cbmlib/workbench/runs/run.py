"""A run's folder: its model, and in `run.json` the data that it was trained and tested on."""

from __future__ import annotations

import json
import shlex
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import cbmlib
from cbmlib._images.decoding import fingerprint
from cbmlib._storage import format_1
from cbmlib._storage.description import (
    DESCRIPTION,
    FORMAT_VERSION,
    check_version,
    read_description,
    schema_of,
)
from cbmlib._storage.files import write_json
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING, Schema
from cbmlib.datasets import DATASETS
from cbmlib.errors import InputError
from cbmlib.workbench.runs.data_spec import DataSpec, find_data

if TYPE_CHECKING:
    from cbmlib.model import Model
    from cbmlib.workbench.study.held_out import Evaluation

CHECKPOINT, METRICS, RECORD = "checkpoint.safetensors", "metrics.json", "run.json"
# Of a cross-validated run only. The folder of folds is there while the run is unfinished.
PREDICTIONS, OUT_OF_FOLD, FOLDS = "predictions.csv", "out-of-fold.npz", "unfinished-folds"


@dataclass(frozen=True)
class Run:
    """A finished run. Each part is read when it is first needed, and only the model needs torch.

    `table`, `images` and `codebook` say where its data has moved to. Labels are read as they are
    now, with those of `more_labels`.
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
    def _source(self) -> DataSpec:
        """Its data as recorded, unchecked. A model that was saved from Python has none."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            source = json.loads((self.folder / RECORD).read_bytes())["source"]
            return DataSpec(source["name"], dict(source["options"]))
        return DataSpec("", {})

    @property
    def table_options(self) -> dict[str, Any]:
        return self._source.options

    def files(self) -> list[str | Path]:
        """What no command on this run may replace: its tables, and its own predictions."""
        recorded = self._source.files()
        moved = [self.table, self.codebook, *map(self._find, recorded), *(self.more_labels or [])]
        own = [self.folder / PREDICTIONS] if (self.folder / OUT_OF_FOLD).exists() else []
        return [*filter(None, moved), *own]

    @cached_property
    def record(self) -> _Record:
        """The checked content of `run.json`."""
        path = self.folder / RECORD
        if not path.is_file():
            raise InputError(
                f"{self.folder} has no {RECORD}, so its images are unknown. To score a model that "
                "was saved from Python, give --table to report, or use evaluate. In Python, call "
                "cbmlib.report.write_report(model, test, 'report.html') or "
                "cbmlib.suggest(model, train)."
            )
        try:
            saved = json.loads(path.read_bytes())
            check_version(saved, path)
            format_1.migrate_record(saved)
            test = dict(zip(saved["test"], saved["test_fingerprints"], strict=False))
            design = saved["labeled"], saved.get("cross_validated", False)
            record = _Record(
                DataSpec(**saved["source"]), *design, test, saved["weights_sha256"], saved
            )
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged. Copy the run's folder again.") from error
        if (self.folder / DESCRIPTION).exists():
            self._check_model(record.weights_sha256)
        return record

    def _check_model(self, checksum: str | None) -> None:
        """A kill during --overwrite can leave a new model beside the record of the old one."""
        model = self.description
        # A record without a checksum is as old as a model that knows no training image.
        if model["weights_sha256"] != checksum if checksum else model["trained_on"]:
            raise InputError(
                f"{self.folder / RECORD} belongs to another model than the one beside it, so this "
                "model's test images are unknown. If training was interrupted, repeat its command."
            )
        if not checksum and (self.folder / CHECKPOINT).exists():
            warnings.warn(
                f"{self.folder} holds an unfinished run, so its test images may be those of "
                "another model. Repeat the train command to finish it.",
                stacklevel=3,
            )

    @cached_property
    def data_spec(self) -> DataSpec:
        """The run's table or dataset, with the paths that hold now."""
        name, options = self.record.data_spec.name, dict(self.record.data_spec.options)
        if not self.table and name not in DATASETS and not Path(name).is_file():
            raise InputError(f"The run's table was {name}. If it has moved, give --table.")
        sheets = {sheet: self._find(sheet) for sheet in options.get("more_labels", [])}
        for gone in [sheet for sheet, path in sheets.items() if not path]:
            message = f"{gone} is gone, so its labels count only if they are now in the table."
            warnings.warn(message, stacklevel=3)
        options["more_labels"] = [*filter(None, sheets.values()), *(self.more_labels or [])]
        options["images"] = self.images or options.get("images")
        if self.skip_missing and name not in DATASETS:
            options["skip_missing"] = True
        recorded = options.get("codebook")
        options["codebook"] = self.codebook or (recorded and self._find(recorded))
        if recorded and not options["codebook"]:
            raise InputError(
                f"The run's codebook was {recorded}. If it has moved, give --codebook."
            )
        return find_data(str(self.table or name), options)

    def _find(self, recorded: str) -> Path | None:
        """Look for a file of the run where it was, and then beside the moved table."""
        paths = [Path(recorded), *([self.table.parent / Path(recorded).name] if self.table else [])]
        return next((path for path in paths if path.is_file()), None)

    @cached_property
    def data(self) -> Dataset:
        return self.data_spec.load()

    def test_set(self) -> Dataset:
        """The images that it was tested on. After cross-validation, those are all."""
        data, stored = self.data, self.record.test
        if lost := sorted(stored.keys() - set(data.ids)):
            raise InputError(
                f"{len(lost)} of the run's {len(stored)} test images, such as {lost[0]}, are no "
                "longer in the table. Put their rows back, or train again."
            )
        test = data.subset(np.array([name in stored for name in data.ids]))
        pairs = zip(test.ids, test.images, strict=True)
        if changed := [
            name for name, image in pairs if stored[name] not in (None, fingerprint(image))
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

    def training_set(self) -> Dataset:
        """The training split, as the same command would draw it today, less any of the test set."""
        seed, record = self.seed, self.record
        if record.cross_validated:
            return self.data.hide_concepts(record.labeled, seed)
        train = self.data.split_and_hide(record.labeled, seed)[0]
        return train.subset(np.array([name not in record.test for name in train.ids]))

    def to_choose_from(self) -> Dataset:
        """The images among which the model may choose the next to label."""
        if self.record.cross_validated:
            warnings.warn(
                "Under cross-validation every row is also a test row, so findings that are "
                "labelled where the model is unsure will score too low. For scores to publish, "
                "label rows at random, with: cbmlib label RUN --rows all -n 20",
                stacklevel=2,
            )
        return self.training_set()

    def evaluation(self, device: str | None, positive: object) -> Evaluation:
        """The model's results on the test images, or the stored out-of-fold ones."""
        outlined, record = self.data_spec.outlined, self.record
        test, covariates = outlined(self.test_set()), self.data_spec.covariates()
        from cbmlib.workbench.study import held_out  # torch, after the checks
        from cbmlib.workbench.study.results import load_results

        model, path = self.model(device), self.folder / OUT_OF_FOLD
        if record.cross_validated:
            results, more = load_results(path)
            if more.get("weights_sha256") != self.description["weights_sha256"]:
                raise InputError(f"{path} belongs to another model. Train the run again.")
            result = held_out.out_of_fold(model, test, results, positive)
        else:
            result = held_out.on_images(model, test, positive)
            results = held_out.with_regressions(
                result.results, model, self._trained_on(), result.data
            )
            if joined := record.saved.get("with_covariates"):
                results = replace(results, with_covariates=np.array([joined[n] for n in test.ids]))
            # A tuned backbone may know its training images by heart, so they cannot be audited.
            audited = outlined(self.data) if model.training_settings.frozen else result.audited
            result = replace(result, results=results, audited=audited, own_split=True)
        design = {"labeled": record.labeled, "labels_kept": record.saved.get("labels_kept")}
        return replace(result, covariates=covariates, design=record.data_spec.options | design)

    def _trained_on(self) -> Dataset:
        """The training set with no later label, so that a baseline has what the model had."""
        names = self.record.saved.get("trained_on")
        train = self.data.subset(np.isin(self.data.ids, names)) if names else self.training_set()
        kept = np.isin(train.ids, self.record.saved.get("labels_kept", train.ids))
        return replace(train, concepts=np.where(kept[:, None], train.concepts, MISSING))

    def command_with(self, sheet: str) -> str:
        """The command that trains as this run was trained, with one more sheet of labels."""
        spec, settings = self.data_spec, self.description["training_settings"]
        earlier = {"seed": self.seed, "blank": settings["blank"]}  # format 2 recorded no more
        earlier["folds"] = 5 if self.record.cross_validated else None
        options = spec.options | self.record.saved.get("flags", earlier)
        options["more_labels"] = [*options.get("more_labels", []), sheet]
        out = f"{self.folder.resolve()}-2"
        return shlex.join(["cbmlib", "train", spec.name, *as_flags(options), "--out", out])


def as_flags(options: dict[str, Any]) -> list[str]:
    """Options as they are typed on the command line."""
    words = []
    for name, given in options.items():
        flag = "--" + {"concepts": "concept"}.get(name, name).replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False and value != "":
                words += [flag] if value is True else [flag, str(value)]
    return words


@dataclass(frozen=True)
class _Record:
    data_spec: DataSpec
    labeled: float
    cross_validated: bool
    test: dict[str, str | None]  # each test image's name, and its fingerprint if that was stored
    weights_sha256: str | None
    saved: dict[str, Any]  # all of the file, with what only format 3 has


def write_record(
    folder: Path,
    data_spec: DataSpec,
    labeled: float,
    test: Dataset,
    cross_validated: bool,
    **more: object,
) -> None:
    """Write `run.json` for the model that the folder holds now."""
    record = {
        "format_version": FORMAT_VERSION,
        "weights_sha256": read_description(folder)["weights_sha256"],
        "source": asdict(data_spec),
        "labeled": labeled,
        "cross_validated": cross_validated,
        "test": list(test.ids),
        "test_fingerprints": [fingerprint(image) for image in test.images],
    }
    write_json(folder / RECORD, record | more)
