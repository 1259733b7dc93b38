"""Concept bottleneck models trained with few concept labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cbmlib.errors import InputError, TrainingError

if TYPE_CHECKING:
    from cbmlib import report as report
    from cbmlib.data.dataset import Dataset
    from cbmlib.data.schema import Concept, Schema
    from cbmlib.datasets import load_dataset
    from cbmlib.model import Model, load
    from cbmlib.study.folds import CrossValidation, cross_validate
    from cbmlib.suggestion import suggest
    from cbmlib.tables.reader import read_table
    from cbmlib.training.fit import fit

__version__ = "0.1.0"
__all__ = [
    "Concept",
    "CrossValidation",
    "Dataset",
    "InputError",
    "Model",
    "Schema",
    "TrainingError",
    "cross_validate",
    "fit",
    "load",
    "load_dataset",
    "read_table",
    "suggest",
]

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "Concept": "data.schema",
    "Schema": "data.schema",
    "Dataset": "data.dataset",
    "read_table": "tables.reader",
    "load_dataset": "datasets",
    "CrossValidation": "study.folds",
    "cross_validate": "study.folds",
    "fit": "training.fit",
    "Model": "model",
    "load": "model",
    "suggest": "suggestion",
}
_MODULES = (
    "experiments",
    "explanation",
    "intervention",
    "methods",
    "metrics",
    "plots",
    "reading",
    "report",
    "settings",
    "trust",
    "widgets",
)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"cbmlib.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'cbmlib' has no attribute {name!r}")
    return getattr(import_module(f"cbmlib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
