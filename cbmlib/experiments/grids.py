"""Read a sweep's TOML file into a list of runs, every one of them checked."""

import itertools
import json
import math
import tomllib
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from cbmlib.datasets import DATASETS
from cbmlib.errors import InputError, check_choice, check_share
from cbmlib.methods import METHODS
from cbmlib.settings import TrainingSettings
from cbmlib.training.fit import method_and_backbone, resolve

_MAX_RUNS = 10_000
_NAMES = ("dataset", "method", "backbone", "hide_by", "preset", "device")


@dataclass(frozen=True)
class Run:
    """One cell of a grid. `settings` holds every setting of `fit`, defaults included."""

    dataset: str
    method: str
    backbone: str
    labeled: float
    hide_by: str
    settings: dict[str, Any]
    preset: str | None = None
    device: str | None = None

    @property
    def identity(self) -> str:
        """Equal for two runs that ask for the same thing, by whatever preset or device.

        A setting that is absent counts as its default. So a stored run stays finished when a
        later release adds a setting, whose default must therefore keep the earlier behaviour.
        """
        settings = _defaults(self.method) | self.settings
        parts = [self.dataset, self.method, self.backbone, self.labeled, self.hide_by, settings]
        return json.dumps(parts, sort_keys=True)

    def __str__(self) -> str:
        usual = _defaults(self.method) | METHODS[self.method].defaults | {"seed": None}
        changed = [f"{name}={v}" for name, v in self.settings.items() if v != usual[name]]
        share = f"labeled={self.labeled:g} by {self.hide_by}"
        return ", ".join([f"{self.method} on {self.dataset}", self.backbone, share, *changed])


def read_grid(path: Path) -> list[Run]:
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
        {key: v if isinstance(v, list) else [v] for key, v in (shared | block).items()}
        for block in blocks
    ]
    if (count := sum(math.prod(map(len, axes.values())) for axes in grids)) > _MAX_RUNS:
        raise InputError(f"{path} holds {count:,} runs. Split it into grids of {_MAX_RUNS:,}.")

    runs: dict[str, Run] = {}
    for number, axes in enumerate(grids, 1):
        try:
            for run in _expand(axes):
                runs.setdefault(run.identity, run)
        except InputError as error:
            block = f", block {number}" * (blocks != [{}])
            raise InputError(f"In {path}{block}: {error}") from None
    return list(runs.values())


def _expand(axes: dict[str, list[Any]]) -> list[Run]:
    settings = dict.fromkeys(name for method in METHODS for name in _defaults(method))
    for key, values in axes.items():
        check_choice("key", key, [*_NAMES, "labeled", *settings])
        if not values:
            raise InputError(f"The list {key} is empty. Give it a value, or remove the line.")
        if key in _NAMES and not all(isinstance(value, str) for value in values):
            raise InputError(f"{key} must be a name in quotes, or a list of names.")
    if "dataset" not in axes:
        raise InputError('No dataset is named. Add a line such as dataset = "breast".')
    return [_run(dict(zip(axes, cell, strict=True))) for cell in itertools.product(*axes.values())]


def _run(given: dict[str, Any]) -> Run:
    labeled, hide_by = given.pop("labeled", 1.0), given.pop("hide_by", "image")
    dataset, preset, device = (given.pop(key, None) for key in ("dataset", "preset", "device"))
    check_choice("dataset", dataset, DATASETS)
    check_choice("hide_by", hide_by, ["image", "entry"])
    if type(labeled) not in (int, float):
        raise InputError(f"labeled must be a number (0.1 means 10%), not {labeled!r}.")
    check_share("labeled", labeled)

    method, named = method_and_backbone(
        given.pop("method", None), given.pop("backbone", None), preset, given
    )
    backbone = str(named)
    _check_backbone(backbone)
    if foreign := [name for name in given if name not in _defaults(method)]:
        owners = [other for other in METHODS if foreign[0] in _defaults(other)]
        raise InputError(
            f"{method} has no setting {foreign[0]}. Move it to a [[runs]] block that names only "
            f"methods that have it: {', '.join(owners)}."
        )
    *_, training, own = resolve(method, backbone, preset, given)
    settings = asdict(training) | asdict(own)
    return Run(dataset, method, backbone, float(labeled), hide_by, settings, preset, device)


def _check_backbone(name: str) -> None:
    """A name on the hub can only be checked by loading it."""
    import timm  # seconds to import

    if "/" not in name.removeprefix("timm/") and not timm.is_model(name.removeprefix("timm/")):
        raise InputError(
            f"Unknown backbone {name!r}. Give a timm name such as 'resnet18', or a transformers "
            "name such as 'facebook/dinov2-small'."
        )


def _defaults(method: str) -> dict[str, Any]:
    kinds = [TrainingSettings] + ([METHODS[method].Settings] if method in METHODS else [])
    return {setting.name: setting.default for kind in kinds for setting in fields(kind)}
