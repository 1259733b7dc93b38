"""What every chapter of the book begins with. It serves the book, and may change with it."""

import inspect
import json
import os
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import pandas as pd
from IPython.display import Markdown, display
from matplotlib import pyplot as plt

from cbmlib.data.dataset import Dataset
from cbmlib.datasets import load_dataset
from cbmlib.errors import InputError, check_choice
from cbmlib.features.devices import choose_device

_SOURCES = {
    "phantom": "the **phantom**: synthetic ultrasound, drawn by a program",
    "breast": "**BrEaST**: real breast ultrasound (Pawłowska et al., 2024; CC BY 4.0)",
}
_DEVICES = {"cpu": "a CPU", "cuda": "an NVIDIA GPU", "mps": "an Apple GPU"}
_STYLE: Any = {
    "figure.dpi": 100,
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Lesson:
    """A chapter's data, and settings for `fit` that suit the data and the machine.

    Attributes:
        data: The whole dataset.
        frozen: Settings for a run of seconds on a frozen backbone.
        tuned: Settings for fine-tuning: brief on a CPU, in full on a GPU.
        quick: Whether this is the reduced form that the tests run.
    """

    data: Dataset
    frozen: dict[str, Any]
    tuned: dict[str, Any]
    quick: bool


def start(dataset: str | None = None) -> Lesson:
    """Load "breast" or "phantom", by default as CBMLIB_BOOK_DATA says, and report what runs."""
    name = dataset or os.environ.get("CBMLIB_BOOK_DATA") or "breast"
    check_choice("dataset for the book", name, _SOURCES)
    try:
        data = load_dataset(name)
    except InputError as error:
        raise InputError(f'{error}\nOr go on with synthetic scans: start("phantom").') from None
    quick, device = os.environ.get("CBMLIB_BOOK_QUICK") == "1", choose_device()
    real = name == "breast"
    size = 128 if quick else 224 if real else 160
    frozen = {"backbone": "resnet18", "frozen": True, "image_size": size, "seed": 1}
    tuned = frozen | {"frozen": False}
    if quick:
        tuned |= {"image_size": 64, "epochs": 2}
    elif device.type == "cpu":
        tuned |= {"epochs": 12} if real else {"image_size": 128, "epochs": 8}
    plt.rcParams.update(_STYLE)
    form = " This is the reduced form, with small images and short runs." if quick else ""
    where = _DEVICES[device.type]
    display(Markdown(f"The models on this page train on {_SOURCES[name]}, on {where}.{form}"))
    return Lesson(data, frozen, tuned, quick)


def start_without_data() -> None:
    """For a chapter that trains nothing."""
    plt.rcParams.update(_STYLE)
    where = _DEVICES[choose_device().type]
    display(Markdown(f"This page draws from stored results, and runs on {where}."))


def results(name: str) -> pd.DataFrame:
    """A table from the book's `results` folder. A sweep's settings get a column each."""
    with (files("cbmlib._results") / f"{name}.csv").open(encoding="utf-8") as file:
        table = pd.read_csv(file)
    if "settings" not in table:
        return table
    settings = pd.DataFrame(map(json.loads, table.pop("settings")))
    return table.join(settings.drop(columns=["frozen", "seed"]))


def show_source(*objects: Any) -> None:
    """Display the code of functions or classes, as the installed package has it."""
    code = "\n\n".join(inspect.cleandoc("\n" + inspect.getsource(item)) for item in objects)
    display(Markdown(f"```python\n{code}\n```"))
