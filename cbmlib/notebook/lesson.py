"""What every chapter of the book begins with. It serves the book, and may change with it."""

import inspect
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
import torch
from IPython import get_ipython
from IPython.display import Markdown, display
from matplotlib import pyplot as plt
from matplotlib_inline.backend_inline import set_matplotlib_formats
from numpy.typing import ArrayLike
from scipy import stats
from torch import Tensor, nn

from cbmlib._features.cache import cached_features
from cbmlib._features.devices import choose_device
from cbmlib._features.hub import cached_first
from cbmlib._features.pretrained import create_backbone
from cbmlib.data.dataset import Dataset
from cbmlib.datasets import load_dataset, phantom
from cbmlib.errors import InputError, check_choice
from cbmlib.metrics import in_words
from cbmlib.model import Model
from cbmlib.settings import TrainingSettings
from cbmlib.training.fit import fit

_SOURCES = {
    "phantom": "the **phantom**: synthetic ultrasound, drawn by a program",
    "breast": "**BrEaST**: real breast ultrasound (Pawłowska et al., 2024; CC BY 4.0)",
}
_PREVIEW = " This is a **synthetic preview**. The text describes BrEaST, whose numbers differ."
_PHANTOM_SCANS = 250  # about as many as BrEaST has
_DEVICES = {"cpu": "a CPU", "cuda": "an NVIDIA GPU", "mps": "an Apple GPU"}
_STYLE: Any = {
    "figure.dpi": 100,
    "figure.constrained_layout.use": True,
    "figure.figsize": (5.2, 3.4),  # a phone shrinks a wider figure until its text cannot be read
    "font.size": 11,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Lesson:
    """A lesson is a chapter's data, with settings for `fit` that suit the data.

    Attributes:
        data: The whole dataset.
        frozen: Settings for a run of seconds on a frozen backbone.
        quick: Whether this is the reduced form that the tests run.
        description: What the page's models train on, in Markdown.
        device: The best one that works here.
    """

    data: Dataset
    frozen: dict[str, Any]
    quick: bool
    description: str = ""
    device: torch.device = torch.device("cpu")

    def feature_maps(self, data: Dataset) -> Tensor:
        """The frozen backbone's maps (N, C, H, W) on the CPU, from the cache if they are there."""
        settings = TrainingSettings(image_size=self.frozen["image_size"])
        backbone = create_backbone(self.frozen["backbone"], settings)
        backbone.move_to(torch.device("cpu"))
        return torch.from_numpy(np.concatenate(list(cached_features(data.images, backbone))))

    def copy_of(
        self, module: nn.Module, train: Dataset, names: Mapping[str, str] = {}, **settings: Any
    ) -> Model:
        """cbmlib's model of a method, with the backbone and the weights of the reader's `module`.

        Weights are matched by name. `names` has the reader's for any that cbmlib calls otherwise.
        """
        settings = self.frozen | {"backbone": module.backbone, "anchor": 0, "epochs": 1} | settings
        model = fit(train, progress=False, **settings)
        own = module.state_dict()
        for name, weight in model.method.state_dict().items():
            if name != "prevalence":
                weight.copy_(own[names.get(name, name.removeprefix("bottleneck."))])
        return model


def start(dataset: str | None = None) -> Lesson:
    """Load "breast" or "phantom", by default as CBMLIB_BOOK_DATA says, and report what runs."""
    name = dataset or os.environ.get("CBMLIB_BOOK_DATA") or "breast"
    check_choice("dataset for the book", name, _SOURCES)
    try:
        data = phantom.load(_PHANTOM_SCANS) if name == "phantom" else load_dataset(name)
    except InputError as error:
        advice = 'Or go on with synthetic scans: lesson = start("phantom")'
        raise InputError(f"{error}\n{advice}") from None
    quick = os.environ.get("CBMLIB_BOOK_QUICK") == "1"
    device = choose_device()
    torch.backends.cudnn.allow_tf32 = False  # so that the reader's own network rounds as cbmlib's
    real = name == "breast"
    size = 224 if real and not quick else 128
    frozen = {"backbone": "resnet18", "frozen": True, "image_size": size, "seed": 1}
    _style_figures()
    form = " This is the reduced form, with small images and short runs." if quick else ""
    source = f"The models on this page train on {_SOURCES[name]}, on {_DEVICES[device.type]}."
    description = source + ("" if real else _PREVIEW) + form
    display(Markdown(description))
    return Lesson(data, frozen, quick, description, device)


def start_without_data() -> None:
    """Set up a chapter that trains nothing."""
    _style_figures()
    where = _DEVICES[choose_device().type]
    display(Markdown(f"This page draws from stored results, and runs on {where}."))


def _style_figures() -> None:
    plt.rcParams.update(_STYLE)
    if get_ipython():
        set_matplotlib_formats("retina")  # twice the pixels, for a figure that is enlarged


def results(name: str) -> pd.DataFrame:
    """A table from the book's `results` folder. A sweep's settings get a column each."""
    path = files("cbmlib._results") / f"{name}.csv"
    with path.open(encoding="utf-8") as file:
        table = pd.read_csv(file)
    if "settings" not in table:
        return table
    settings = pd.DataFrame(map(json.loads, table.pop("settings")))
    return table.join(settings.drop(columns=["frozen", "seed"]))


def paired_gain(new: ArrayLike, old: ArrayLike, folds: int | None = None) -> tuple[float, float]:
    """The mean of the paired differences, and the half-width of its 95% interval.

    If the pairs come from cross-validation with this many `folds`, they share their images. The
    interval is then widened as Nadeau and Bengio (2003) propose.
    """
    differences = np.asarray(new) - np.asarray(old)
    overlap = 1 / (folds - 1) if folds else 0  # test images over training images
    variance = (1 / len(differences) + overlap) * differences.var(ddof=1)
    return differences.mean(), stats.t.ppf(0.975, len(differences) - 1) * variance**0.5


def confirmation(case: str, ours: str, metric: str) -> pd.DataFrame:
    """A designed case on fresh seeds: each model's mean, and the paired gain of `ours`."""
    runs = results("designed_cases").query("case == @case")
    scores = 100 * runs.pivot(index="seed", columns="model", values=metric)[runs["model"].unique()]
    table = pd.DataFrame({f"{in_words(metric)} (%)": scores.mean()})
    for rival in scores.columns.drop(ours):
        table.loc[rival, [f"gain of {ours}", "± (95%)"]] = paired_gain(scores[ours], scores[rival])
    return table.rename_axis(None).round(1).astype(object).fillna("")


def assert_same_predictions(logits: Tensor, library: Model, data: Dataset) -> None:
    """Check the reader's class logits for these images against cbmlib's."""
    own = logits.detach().softmax(dim=1).cpu().numpy()
    assert np.abs(own - library.class_probabilities(data)).mean() < 0.005  # a GPU rounds otherwise
    print("cbmlib gives the same loss and the same predictions.")


def load_published(kind: Any, name: str) -> Any:
    """Call `from_pretrained` of a class of transformers, without asking the hub if it is cached."""
    return cached_first(name, lambda: kind.from_pretrained(name))


def show_source(*objects: Any) -> None:
    """Display the code of functions or classes, as the installed package has it."""
    code = "\n\n".join(inspect.cleandoc("\n" + inspect.getsource(item)) for item in objects)
    display(Markdown(f"```python\n{code}\n```"))
