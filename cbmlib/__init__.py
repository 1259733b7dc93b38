"""Concept bottleneck models trained with few concept labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cbmlib.errors import InputError as InputError
from cbmlib.errors import TrainingError as TrainingError

if TYPE_CHECKING:  # for editors
    from cbmlib import experiments as experiments
    from cbmlib import plots as plots
    from cbmlib import report as report
    from cbmlib import widgets as widgets
    from cbmlib.data.dataset import Dataset as Dataset
    from cbmlib.data.schema import Concept as Concept
    from cbmlib.data.schema import Schema as Schema
    from cbmlib.datasets import load_dataset as load_dataset
    from cbmlib.model import Model as Model
    from cbmlib.model import load as load
    from cbmlib.training.fit import fit as fit
    from cbmlib.workbench.expert.suggestion import suggest as suggest
    from cbmlib.workbench.study.folds import CrossValidation as CrossValidation
    from cbmlib.workbench.study.folds import cross_validate as cross_validate
    from cbmlib.workbench.tables.reader import read_table as read_table

__version__ = "0.3.0"

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "Concept": "data.schema",
    "Schema": "data.schema",
    "Dataset": "data.dataset",
    "load_dataset": "datasets",
    "fit": "training.fit",
    "Model": "model",
    "load": "model",
    "read_table": "workbench.tables.reader",
    "CrossValidation": "workbench.study.folds",
    "cross_validate": "workbench.study.folds",
    "suggest": "workbench.expert.suggestion",
}
_MODULES = [
    "explanation",
    "intervention",
    "methods",
    "metrics",
    "reading",
    "settings",
    "trust",
    "experiments",
    "plots",
    "report",
    "widgets",
]
__all__ = ["InputError", "TrainingError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"cbmlib.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'cbmlib' has no attribute {name!r}")
    return getattr(import_module(f"cbmlib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
