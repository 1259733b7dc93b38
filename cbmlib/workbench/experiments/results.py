"""A sweep's results: a CSV file with one row for each finished run."""

import csv
import io
import json
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cbmlib._storage.files import locked, write_file
from cbmlib._storage.migrations import upgrade_settings
from cbmlib.errors import InputError
from cbmlib.metrics import CONCEPT_METRICS, WITHIN_CLASS
from cbmlib.workbench.experiments.grids import SweepRun

FORMAT_VERSION = 1  # raise it only when a column changes its meaning
_KEYS = ["dataset", "method", "backbone", "frozen", "labeled", "seed"]
_CONCEPT = [f"concept_{name}" for name in [*CONCEPT_METRICS, WITHIN_CLASS]]
MAIN_METRICS = [*_CONCEPT, "class_accuracy", "class_balanced_accuracy", "class_auroc"]
_COLUMNS = [
    *_KEYS,
    *MAIN_METRICS,
    "concept_auroc_coverage",
    *(prefix + name for prefix in ("val_", "floor_") for name in MAIN_METRICS),
    *(f"class_floor_{name}" for name in _CONCEPT),
    *["preset", "hide_by", "roi", "settings", "epochs_run", "device", "threads", "seconds"],
    *["cbmlib_version", "torch_version", "commit", "data", "format_version"],
]
_TEXT = dict.fromkeys(["preset", "roi", "cbmlib_version", "torch_version", "commit", "data"], str)
_LOCK_SECONDS = 60  # another sweep holds the table only while it adds a row

Row = dict[str, Any]


class ResultTable:
    """The CSV file. Cells stay text, so that whatever else it holds is written back unchanged."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".csv":
            raise InputError(f"A sweep writes a CSV file. End the name {path} with .csv.")
        self.path = path
        self._read()

    def _read(self) -> None:
        foreign = f"{self.path} is left as it is, because it is not a sweep's table"
        try:
            text = self.path.read_bytes().decode("utf-8-sig") if self.path.exists() else ""
            lines = [line for line in csv.reader(io.StringIO(text, newline="")) if any(line)]
        except (OSError, ValueError, csv.Error) as error:
            raise InputError(f"{foreign} in UTF-8 ({error}). Choose another file.") from error
        self.columns = lines[0] if lines else list(_COLUMNS)
        self.rows = [dict(zip(self.columns, line, strict=False)) for line in lines[1:]]
        versions = [row.get("format_version", "").partition(".")[0] for row in self.rows]
        if any(version.isdecimal() and int(version) > FORMAT_VERSION for version in versions):
            raise InputError(
                f"{self.path} is left as it is, because a later cbmlib wrote it. Upgrade cbmlib, "
                "or choose another file."
            )
        needed = ["format_version", *_KEYS, "hide_by", "settings"]
        if absent := [name for name in needed if name not in self.columns]:
            raise InputError(
                f"{foreign}: its first line has no column {absent[0]}. Choose another file or, "
                "if a spreadsheet saved this one, save it with commas between the columns."
            )
        if any(len(line) > len(set(self.columns)) for line in lines):
            raise InputError(f"Give each column of {self.path} a name of its own, and try again.")
        self.identities = [self._identity(row, n) for n, row in enumerate(self.rows, 1)]

    def _identity(self, row: Row, number: int) -> str:
        try:
            share = float(row["labeled"])
            settings = upgrade_settings(json.loads(row["settings"]), row["method"])
            options = json.loads(row.get("table_options") or "null")
            roi = row.get("roi") or None
            run = SweepRun(
                row["dataset"],
                row["method"],
                row["backbone"],
                share,
                row["hide_by"],
                settings,
                table_options=options,
                roi=roi,
            )
            # A spreadsheet, or pandas, may have saved 5 as 5.0.
            folds = {key: int(float(row[key])) for key in ("folds", "fold") if row.get(key)}
            return replace(run, folds=folds.get("folds"), fold=folds.get("fold")).identity
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"Run {number} in {self.path} is damaged: its labeled, fold or settings cell "
                "cannot be read. Mend or delete that row."
            ) from error

    def check_writable(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.path.parent).close()

    def data_of(self, runs: list[SweepRun]) -> dict[str, set[str]]:
        """The digests of the data that these runs' finished rows were trained on, by `data_key`."""
        keys = {run.identity: run.data_key for run in runs}
        digests = defaultdict(set)
        for identity, row in zip(self.identities, self.rows, strict=True):
            if identity in keys and row.get("data"):
                digests[keys[identity]].add(row["data"])
        return digests

    def add(self, row: Row, order: dict[str, int]) -> None:
        """Store a row. Those of this grid keep to its `order`, whenever they finished."""
        with locked(self.path, wait=_LOCK_SECONDS):
            self._read()  # a person may have added notes since, or another sweep its rows
            if self._identity(row, len(self.rows) + 1) not in self.identities:
                self._insert(row, order)

    def _insert(self, row: Row, order: dict[str, int]) -> None:
        self.columns += [name for name in row if name not in self.columns]
        self.identities.append(self._identity(row, len(self.rows) + 1))
        self.rows.append(row)
        ours = [position for position, identity in enumerate(self.identities) if identity in order]
        ranked = sorted(ours, key=lambda position: order[self.identities[position]])
        source = dict(zip(ours, ranked, strict=True))
        rows = [self.rows[source.get(position, position)] for position in range(len(self.rows))]
        write_file(self.path.resolve(), self._text(rows).encode())

    def frame(self, runs: list[SweepRun]) -> pd.DataFrame:
        stored = dict(zip(self.identities, self.rows, strict=True))
        text = self._text([stored[run.identity] for run in runs if run.identity in stored])
        return pd.read_csv(io.StringIO(text), dtype=_TEXT)

    def _text(self, rows: list[Row]) -> str:
        table = pd.DataFrame(rows, columns=self.columns, dtype=object)
        return table.to_csv(index=False, lineterminator="\n")
