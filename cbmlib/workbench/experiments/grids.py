"""Read a sweep's TOML file into a list of runs, every one of them checked."""

import itertools
import json
import math
import os
import tomllib
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from cbmlib.data.folds import check_folds
from cbmlib.datasets import DATASETS
from cbmlib.datasets._rois import check_offered
from cbmlib.errors import InputError, check_choice, check_share
from cbmlib.settings import TrainingSettings
from cbmlib.training import _arguments
from cbmlib.training._arguments import resolve, settings_classes
from cbmlib.workbench.runs.data_spec import DataSpec
from cbmlib.workbench.tables.options import TABLE_OPTIONS
from cbmlib.workbench.tables.vocabulary import NO_ROI

_MAX_RUNS = 10_000
_NAMES = ("dataset", "method", "backbone", "hide_by", "preset", "device", "roi")
_DEFAULTS = {"labeled": 1.0, "hide_by": "image", "roi": NO_ROI}  # the other keys default to None
_KEYS: dict[str, Any] = dict.fromkeys([*_NAMES, "labeled", "table", "folds"]) | _DEFAULTS
_TABLE_PATHS = ("images", "codebook", "more_labels")
_TABLE_OPTIONS = [name for name in TABLE_OPTIONS if name != "roi"]  # a named dataset has that too
_LISTS = ("concepts", "more_labels")  # for these a list is one value, and no axis


@dataclass(frozen=True)
class SweepRun:
    """One cell of a grid. `settings` holds every setting of `fit`, defaults included.

    With `table_options`, `dataset` is a table's path as the grid in `folder` writes it.
    `roi` is a named dataset's kind of ROI, or a table's column of them. With None, none are used.
    With `folds`, the run is tested on that `fold` of a cross-validation, counted from 1.
    """

    dataset: str
    method: str
    backbone: str
    labeled: float
    hide_by: str
    settings: dict[str, Any]
    preset: str | None = None
    device: str | None = None
    table_options: dict[str, Any] | None = None
    folder: Path = Path()
    roi: str | None = None
    folds: int | None = None
    fold: int | None = None

    def source(self) -> DataSpec:
        """Say where the run's data is on this machine."""
        roi = {"roi": self.roi or NO_ROI}
        if self.table_options is None:
            return DataSpec(self.dataset, roi)

        def locate(path: str | list[str]) -> Any:
            if isinstance(path, list):
                return [locate(each) for each in path]
            return str(self.folder / Path(os.path.expandvars(path)).expanduser())

        paths = {key: locate(v) for key, v in self.table_options.items() if key in _TABLE_PATHS}
        return DataSpec(locate(self.dataset), self.table_options | paths | roi)

    @property
    def data_key(self) -> str:
        """A text that two runs share if they read the same data."""
        return json.dumps([self.dataset, self.table_options, self.roi], sort_keys=True)

    @property
    def identity(self) -> str:
        """A text that two runs share if they ask for the same, by whatever preset or device.

        A setting that is absent counts as its default, so a stored run stays finished when a
        setting is added.
        """
        settings = _defaults(self.method) | self.settings
        parts = [self.data_key, self.method, self.backbone, self.labeled, self.hide_by, settings]
        return json.dumps([*parts, self.folds, self.fold], sort_keys=True)

    def __str__(self) -> str:
        plan = resolve(self.method, None, None, {})
        usual = asdict(plan.training) | asdict(plan.own) | {"seed": None}
        changed = [f"{name}={v}" for name, v in self.settings.items() if v != usual[name]]
        if self.roi:
            changed.insert(0, f"roi={self.roi}")
        if self.fold:
            changed.append(f"fold {self.fold} of {self.folds}")
        share = f"labeled={self.labeled:g} by {self.hide_by}"
        return ", ".join([f"{self.method} on {self.dataset}", self.backbone, share, *changed])


def read_grid(path: Path) -> list[SweepRun]:
    """The runs in the file's order, the last axis changing fastest. None is listed twice."""
    try:
        shared = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the grid {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(
            f"The grid {path} is not valid TOML: {error}. Write lines such as "
            'method = ["cbm", "cem"] and frozen = true, and save the file as UTF-8.'
        ) from error
    blocks = shared.pop("runs", None) or [{}]
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise InputError(f"In {path}, start each block of runs with [[runs]], in double brackets.")
    grids = [
        {key: _axis(key, value) for key, value in (shared | block).items()} for block in blocks
    ]
    if (count := sum(map(_count, grids))) > _MAX_RUNS:
        raise InputError(f"{path} holds {count:,} runs. Split it into grids of {_MAX_RUNS:,}.")

    runs: dict[str, SweepRun] = {}
    for step in (_check, _runs):  # every quick check comes before any that must import torch
        for number, axes in enumerate(grids, 1):
            try:
                for cell in _expand(axes):
                    for run in step(cell) or []:
                        runs.setdefault(run.identity, replace(run, folder=path.absolute().parent))
            except InputError as error:
                block = "" if blocks == [{}] else f", block {number}"
                raise InputError(f"In {path}{block}: {error}") from None
    return list(runs.values())


def _axis(key: str, value: Any) -> list[Any]:
    return value if isinstance(value, list) and key not in _LISTS else [value]


def _count(axes: dict[str, list[Any]]) -> int:
    """How many runs a block holds. A number of folds that `_check` will refuse counts as one."""
    folds = sum(n if type(n) is int and n > 0 else 1 for n in axes.get("folds", [1]))
    return folds * math.prod(len(values) for key, values in axes.items() if key != "folds")


def _expand(axes: dict[str, list[Any]]) -> list[dict[str, Any]]:
    settings = dict.fromkeys(name for method in settings_classes() for name in _defaults(method))
    for key, values in axes.items():
        check_choice("key", key, [*_KEYS, *_TABLE_OPTIONS, *settings])
        if not values:
            raise InputError(f"The list {key} is empty. Give it a value, or remove the line.")
        names = values[0] if key in _LISTS and isinstance(values[0], list) else values
        is_text = key in (*_NAMES, "table", *_TABLE_OPTIONS) and key != "skip_missing"
        if is_text and not all(isinstance(name, str) for name in names):
            raise InputError(f"{key} must be a name in quotes, or a list of names.")
    if ("dataset" in axes) == ("table" in axes):
        raise InputError('Name the data in one line: dataset = "breast", or table = "cases.csv".')
    if "dataset" in axes and (options := [key for key in axes if key in _TABLE_OPTIONS]):
        raise InputError(f"{options[0]} is for a table, and not for a named dataset. Remove it.")
    cells = itertools.product(*axes.values())
    return [_KEYS | dict(zip(axes, cell, strict=True)) for cell in cells]


def _check(cell: dict[str, Any]) -> None:
    if cell["table"] is None:
        check_choice("dataset", cell["dataset"], DATASETS)
        check_offered(cell["dataset"], _roi_in(cell))
    check_choice("hide_by", cell["hide_by"], ["image", "entry"])
    _arguments.check_device_name(cell["device"])
    if type(cell["labeled"]) not in (int, float):
        raise InputError(f"labeled must be a number (0.1 means 10%), not {cell['labeled']!r}.")
    check_share("labeled", cell["labeled"])
    if cell["folds"] is not None:
        check_folds(cell["folds"], repeats=1)
    given = _settings_in(cell)
    method = _arguments.choose_method(cell["method"], cell["preset"])
    if foreign := [name for name in given if name not in _defaults(method)]:
        takers = [other for other in settings_classes() if foreign[0] in _defaults(other)]
        raise InputError(
            f"{method} has no setting {foreign[0]}. Move it to a [[runs]] block that names only "
            f"methods that have it: {', '.join(takers)}."
        )
    _arguments.check_settings(method, given)


def _runs(cell: dict[str, Any]) -> list[SweepRun]:
    from cbmlib._features.pretrained import check_backbone_name

    plan = resolve(cell["method"], cell["backbone"], cell["preset"], _settings_in(cell))
    check_backbone_name(plan.backbone)
    table_options = {key: cell[key] for key in _TABLE_OPTIONS if key in cell}
    run = SweepRun(
        cell["dataset"] or cell["table"],
        plan.method,
        plan.backbone,
        float(cell["labeled"]),
        cell["hide_by"],
        asdict(plan.training) | asdict(plan.own),
        cell["preset"],
        cell["device"],
        None if cell["table"] is None else table_options,
        roi=_roi_in(cell),
    )
    if (folds := cell["folds"]) is None:
        return [run]
    return [replace(run, folds=folds, fold=fold) for fold in range(1, folds + 1)]


def _roi_in(cell: dict[str, Any]) -> str | None:
    return None if cell["roi"] in (NO_ROI, "") else cell["roi"]


def _settings_in(cell: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in cell.items() if name not in (*_KEYS, *_TABLE_OPTIONS)}


def _defaults(method: str) -> dict[str, Any]:
    kinds: list[Any] = [TrainingSettings, settings_classes().get(method, TrainingSettings)]
    return {setting.name: setting.default for kind in kinds for setting in fields(kind)}
