"""A run's folder: the model, its test scores, and a record of the data that it came from."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib.data.dataset import Dataset
from cbmlib.datasets import DATASETS, load_dataset
from cbmlib.errors import InputError, check_share
from cbmlib.metrics import Scores
from cbmlib.storage.files import write_json
from cbmlib.storage.saved_model import DESCRIPTION, FORMAT_VERSION, check_version
from cbmlib.tables.reader import read_table
from cbmlib.training.checkpoints import OtherRunError
from cbmlib.training.fit import fit, resolve

CHECKPOINT, _METRICS, RECORD = "checkpoint.safetensors", "metrics.json", "run.json"


@dataclass(frozen=True)
class Source:
    """A dataset's name, or a table's path with the arguments of `read_table`."""

    name: str
    options: dict[str, Any]

    def load(self) -> Dataset:
        if self.name not in DATASETS:
            return read_table(self.name, **self.options)
        if self.options:
            flag = min(self.options).replace("_", "-")
            raise InputError(f"{self.name} is a named dataset. Drop --{flag}.")
        return load_dataset(self.name)


def find_source(name: str, options: dict[str, Any]) -> Source:
    """What a user typed, with paths made absolute so that `report` works from any folder."""
    options = {key: value for key, value in options.items() if value}
    if "images" in options:
        options["images"] = str(Path(options["images"]).absolute())
    if "more_labels" in options:
        options["more_labels"] = [str(Path(sheet).absolute()) for sheet in options["more_labels"]]
    if Path(name).is_file():
        return Source(str(Path(name).absolute()), options)
    if name.lower() not in DATASETS:
        raise InputError(
            f"There is no file {name}. Give the path of a table, or one of the datasets: "
            f"{', '.join(DATASETS)}."
        )
    return Source(name.lower(), options)


def train_run(
    source: Source, folder: Path, labeled: float, overwrite: bool, options: dict[str, Any]
) -> Scores:
    """Split, hide, fit, test and save. An unfinished run in `folder` goes on where it stopped."""
    check_share("--labeled", labeled)
    settings = dict(options)
    named = [settings.pop(name, None) for name in ("method", "backbone", "preset", "device")]
    seed = resolve(named[0], named[1], named[2], settings)[2].seed  # mistakes show before any wait
    checkpoint = folder / CHECKPOINT
    taken = [name for name in (DESCRIPTION, _METRICS, RECORD) if (folder / name).exists()]
    if taken and not overwrite and not checkpoint.exists():
        raise InputError(f"{folder} already holds a run. Choose another --out, or add --overwrite.")

    if labeled < 1 and "more_labels" in source.options:
        warnings.warn("--labeled also hides some of the labels of --more-labels.", stacklevel=2)
    train, val, test = source.load().split(seed)
    train, val = train.hide_concepts(labeled, seed), val.hide_concepts(labeled, seed)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        model = fit(train, val, checkpoint=checkpoint, **options)
    except OtherRunError:
        if not overwrite:
            raise
        checkpoint.unlink()
        model = fit(train, val, checkpoint=checkpoint, **options)

    scores = model.evaluate(test)
    model.save(folder, overwrite=True)
    record = {"format_version": FORMAT_VERSION, "source": asdict(source), "labeled": labeled}
    write_json(folder / RECORD, record | {"test": list(test.ids)})
    write_json(folder / _METRICS, scores)
    for draft in folder.glob(".draft-*"):  # what a killed run was writing
        draft.unlink()
    checkpoint.unlink()  # last, so that the same command mends a save that was cut short
    return scores


@dataclass(frozen=True)
class Record:
    """What a finished run was trained and tested on. The labels are read as they are now."""

    source: Source
    labeled: float
    test: set[str]

    def held_out(self) -> Dataset:
        data = self.source.load()
        if lost := sorted(self.test - set(data.ids)):
            raise InputError(
                f"{len(lost)} of the run's {len(self.test)} test images, such as {lost[0]}, are no "
                "longer in the table. Put their rows back, or train again."
            )
        return data.subset(np.array([name in self.test for name in data.ids]))

    def trained_on(self, seed: int) -> Dataset:
        """The training split, as the same command would draw it today, less any of the test set."""
        train = self.source.load().split(seed)[0].hide_concepts(self.labeled, seed)
        return train.subset(np.array([name not in self.test for name in train.ids]))


def read_record(
    folder: Path,
    table: Path | None = None,
    images: Path | None = None,
    more_labels: Sequence[Path] = (),
) -> Record:
    """`table` and `images` say where the data has moved to."""
    path = folder / RECORD
    if not path.is_file():
        raise InputError(
            f"{folder} has no {RECORD}, so its images are unknown. For a model saved from Python, "
            "call cbmlib.report.write_report(model, test, 'report.html') or "
            "cbmlib.suggest(model, train)."
        )
    try:
        saved = json.loads(path.read_bytes())
        check_version(saved, path)
        source, labeled, test = Source(**saved["source"]), saved["labeled"], set(saved["test"])
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Copy the run's folder again.") from error
    if not table and source.name not in DATASETS and not Path(source.name).is_file():
        raise InputError(f"The run's table was {source.name}. If it has moved, give --table.")
    sheets = [*_find_sheets(source.options.get("more_labels", []), table), *more_labels]
    changes = {"more_labels": sheets} | ({"images": images} if images else {})
    source = find_source(str(table or source.name), source.options | changes)
    return Record(source, labeled, test)


def _find_sheets(recorded: list[str], table: Path | None) -> list[Path]:
    """A run's sheets of further labels: where they were, or else beside the moved table."""
    found = []
    for sheet in map(Path, recorded):
        places = [sheet, table.parent / sheet.name] if table else [sheet]
        if existing := [place for place in places if place.is_file()]:
            found.append(existing[0])
        else:
            message = f"{sheet} is gone, so its labels count only if they are now in the table."
            warnings.warn(message, stacklevel=2)
    return found
