"""Watch a run as it trains: measure each epoch, and draw it over a stored run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from IPython import get_ipython
from IPython.display import DisplayHandle, display
from torch import Tensor

from cbmlib._storage.files import write_file
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.metrics import concept_scores
from cbmlib.model import Model
from cbmlib.notebook.training_plots import plot_logs
from cbmlib.reading import Reading

_BOUND_EVERY = 4  # the ELBO reads every fourth training image, which is enough to see its course


def elbo_and_evidence(reading: Reading, phi: np.ndarray, labels: Tensor) -> tuple[float, float]:
    """ProCoSA's Eq. 5 and 2 for the mean image, summed over all 2^K ways to fill in the concepts.

    `phi` (N, K) is the E-step's posterior, and `labels` (N, K) is NaN where a concept is missing.
    """
    ways = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * len(reading.schema))  # (A, K)
    classes = torch.tensor(reading.class_logits(ways[None].numpy())).log_softmax(dim=2)
    of_class = classes[range(len(reading)), :, reading.known()[0]]  # log p(y | c), (N, A)
    z = reading.state.logits.cpu()[:, None]
    of_concepts = (ways * z - torch.nn.functional.softplus(z)).sum(dim=2)  # log p(c | x)
    joint = of_class + of_concepts

    means = torch.tensor(phi).where(labels.isnan(), labels)[:, None]
    q = torch.where(ways == 1, means, 1 - means).prod(dim=2)  # the mean field, (N, A)
    elbo = (q * joint - torch.xlogy(q, q)).sum(dim=1)
    contradicts = (ways == 1 - labels[:, None]).any(dim=2)
    evidence = joint.masked_fill(contradicts, -torch.inf).logsumexp(dim=1)
    return elbo.mean().item(), evidence.mean().item()


@dataclass
class Monitor:
    """Give it to `fit` as `after_epoch`. It only reads the model, so no label reaches training.

    Attributes:
        train: The training set with all its labels, which score the pseudo-labels.
        val: The validation set with all its labels.
        stored: The log of an earlier run, to draw under this one.
        stop_after: Interrupt the run after this epoch, as a notebook's stop button does.
        path: A CSV file that keeps the log, so that a resumed run can go on with it.
    """

    train: Dataset
    val: Dataset
    stored: pd.DataFrame | None = None
    stop_after: int | None = None
    path: Path | None = None
    rows: list[dict[Any, Any]] = field(default_factory=list, init=False)
    _pixels: dict[str, list[np.ndarray]] = field(default_factory=dict, init=False)
    _shown: DisplayHandle | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.path and self.path.exists():
            self.rows = pd.read_csv(self.path).to_dict("records")

    @property
    def log(self) -> pd.DataFrame:
        """A row for each epoch: the terms of the loss, and the scores."""
        return pd.DataFrame(self.rows)

    def __call__(self, model: Model) -> None:
        row: dict[Any, Any] = model.history.drop(columns=["stage", "kept"]).to_dict("records")[-1]
        row |= self.measure(model)
        self.rows = [earlier for earlier in self.rows if earlier["epoch"] < row["epoch"]] + [row]
        if self.path:
            write_file(self.path, self.log.to_csv(index=False).encode())
        if get_ipython():
            self.draw()
        if self.stop_after and row["epoch"] >= self.stop_after:
            raise KeyboardInterrupt

    def draw(self) -> None:
        """Show the figure, or replace the one that is shown."""
        figure = plot_logs({"stored run": self.stored, "your run": self.log})
        if self._shown is None:
            self._shown = display(figure, display_id=True)
        else:
            self._shown.update(figure)

    def measure(self, model: Model) -> dict[str, float]:
        """Score the model on the validation images, and its pseudo-labels on the hidden labels."""
        on_val = self._read(model, "val", self.val).scores()
        row = {f"val_{name}": on_val[name] for name in ("concept_auroc", "class_auroc")}
        if model.pseudo_labels is None:
            return row
        guesses = model.pseudo_labels.to_numpy()
        hidden = ~np.isnan(guesses)
        truth = np.where(hidden, self.train.concepts, MISSING)
        scores = concept_scores(model.schema, truth, np.nan_to_num(guesses), self.train.labels)
        for name in ("concept_auroc", "concept_accuracy", "floor_concept_accuracy"):
            row[name.replace("concept", "pseudo_label")] = scores[name]
        if model.method_name == "procosa":
            some = slice(None, None, _BOUND_EVERY)
            reading = self._read(model, "train", self.train.subset(some))
            labels = torch.tensor(np.where(hidden, np.nan, self.train.concepts)[some]).float()
            row["elbo"], row["evidence"] = elbo_and_evidence(reading, guesses[some], labels)
        return row

    @torch.no_grad()
    def _read(self, model: Model, name: str, data: Dataset) -> Reading:
        """As `model.read`, which would fill the cache with the features of every epoch."""
        if name not in self._pixels:
            self._pixels[name] = list(model.backbone.preprocessing.squares(data.images))
        method = model.concept_method()
        state = method.encode(torch.cat([*model.backbone.scan(self._pixels[name])]))
        return Reading(
            method,
            state,
            model.schema,
            model.classes,
            data.ids,
            labels=data.labels,
            truth=data.concepts,
        )
