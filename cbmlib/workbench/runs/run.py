"""`run.json`: the data that a run was trained and tested on."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib._images.decoding import fingerprint
from cbmlib._storage.description import DESCRIPTION, FORMAT_VERSION, check_version, read_description
from cbmlib._storage.files import write_json
from cbmlib.data.dataset import Dataset
from cbmlib.datasets import DATASETS
from cbmlib.errors import InputError
from cbmlib.workbench.runs.data_spec import Source, find_source
from cbmlib.workbench.tables.vocabulary import NO_ROI

CHECKPOINT, METRICS, RECORD = "checkpoint.safetensors", "metrics.json", "run.json"
# Of a cross-validated run only. The folder of folds is there while the run is unfinished.
PREDICTIONS, OUT_OF_FOLD, FOLDS = "predictions.csv", "out-of-fold.npz", "unfinished-folds"


@dataclass(frozen=True)
class Record:
    """What a finished run was trained and tested on. The labels are read as they are now."""

    source: Source
    labeled: float
    test: dict[str, str | None]  # each test image's name, and its fingerprint if that was stored
    cross_validated: bool = False  # every image is then a test image, of one fold in each repeat

    @cached_property
    def data(self) -> Dataset:
        return self.source.load()

    def held_out(self) -> Dataset:
        data = self.data
        if lost := sorted(self.test.keys() - set(data.ids)):
            raise InputError(
                f"{len(lost)} of the run's {len(self.test)} test images, such as {lost[0]}, are no "
                "longer in the table. Put their rows back, or train again."
            )
        test = data.subset(np.array([name in self.test for name in data.ids]))
        pairs = zip(test.ids, test.images, strict=True)
        if changed := [
            name for name, image in pairs if self.test[name] not in (None, fingerprint(image))
        ]:
            warnings.warn(
                f"{len(changed)} of the run's {len(test)} test images, such as {changed[0]}, have "
                "changed since it was trained. They are scored as they are now.",
                stacklevel=2,
            )
        return test

    def trained_on(self, seed: int) -> Dataset:
        """The training split, as the same command would draw it today, less any of the test set."""
        if self.cross_validated:
            return self.data.hide_concepts(self.labeled, seed)
        train = self.data.split_and_hide(self.labeled, seed)[0]
        return train.subset(np.array([name not in self.test for name in train.ids]))


def write_record(
    folder: Path, source: Source, labeled: float, test: Dataset, cross_validated: bool
) -> None:
    """For the model that the folder holds now."""
    record = {
        "format_version": FORMAT_VERSION,
        "weights_sha256": read_description(folder)["weights_sha256"],
        "source": asdict(source),
        "labeled": labeled,
        "cross_validated": cross_validated,
        "test": list(test.ids),
        "test_fingerprints": [fingerprint(image) for image in test.images],
    }
    write_json(folder / RECORD, record)


def read_record(
    folder: Path,
    table: Path | None = None,
    images: Path | None = None,
    more_labels: Sequence[Path] = (),
    codebook: Path | None = None,
) -> Record:
    """`table`, `images` and `codebook` say where the data has moved to."""
    path = folder / RECORD
    if not path.is_file():
        raise InputError(
            f"{folder} has no {RECORD}, so its images are unknown. To score a model that was saved "
            "from Python, give --table to report, or use evaluate. In Python, call "
            "cbmlib.workbench.report.write_report(model, test, 'report.html') or "
            "cbmlib.suggest(model, train)."
        )
    try:
        saved = json.loads(path.read_bytes())
        check_version(saved, path)
        source, labeled, names = Source(**saved["source"]), saved["labeled"], saved["test"]
        fingerprints = saved.get("test_fingerprints") or [None] * len(names)  # format 1 has none
        test = dict(zip(names, fingerprints, strict=False))
        folded = saved.get("cross_validated", False)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Copy the run's folder again.") from error
    _check_model(folder, saved)
    if not table and source.name not in DATASETS and not Path(source.name).is_file():
        raise InputError(f"The run's table was {source.name}. If it has moved, give --table.")

    options = dict(source.options)
    if saved["format_version"] == 1:
        options["roi"] = NO_ROI  # that release read none, so a faulty one must not stop its runs
    options["more_labels"] = [*_sheets(source, table), *more_labels]
    if images:
        options["images"] = images
    if codebook:
        options["codebook"] = codebook
    elif recorded := options.get("codebook"):
        options["codebook"] = _find(Path(recorded), table)
        if not options["codebook"]:
            raise InputError(
                f"The run's codebook was {recorded}. If it has moved, give --codebook."
            )
    return Record(find_source(str(table or source.name), options), labeled, test, folded)


def _check_model(folder: Path, record: dict[str, Any]) -> None:
    """A kill during --overwrite can leave a new model beside the record of the old one."""
    if not (folder / DESCRIPTION).exists():
        return
    model = read_description(folder)
    if "weights_sha256" in record:
        belongs = record["weights_sha256"] == model["weights_sha256"]
    else:  # format 1 names no model, but its model knows no training image either
        belongs = not model["trained_on"]
        if belongs and (folder / CHECKPOINT).exists():
            warnings.warn(
                f"{folder} holds an unfinished run, so its test images may be those of another "
                "model. Repeat the train command to finish it.",
                stacklevel=3,
            )
    if not belongs:
        raise InputError(
            f"{folder / RECORD} belongs to another model than the one beside it, so this model's "
            "test images are unknown. If training was interrupted, repeat its command."
        )


def _sheets(source: Source, table: Path | None) -> list[Path]:
    found = []
    for sheet in map(Path, source.options.get("more_labels", [])):
        if path := _find(sheet, table):
            found.append(path)
        else:
            message = f"{sheet} is gone, so its labels count only if they are now in the table."
            warnings.warn(message, stacklevel=3)
    return found


def _find(recorded: Path, table: Path | None) -> Path | None:
    """A file of the run: where it was, or else beside the moved table."""
    paths = [recorded, table.parent / recorded.name] if table else [recorded]
    return next((path for path in paths if path.is_file()), None)
