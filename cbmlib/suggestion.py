"""Which images to label next."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING, column_title
from cbmlib.errors import InputError, check_count
from cbmlib.model import Model
from cbmlib.tables.spreadsheet import write_spreadsheet


def suggest(
    model: Model, data: Dataset, n: int = 20, out: str | Path | None = None
) -> pd.DataFrame:
    """Choose images whose concepts the model is unsure of, and which are unlike each other.

    Chapter 10 measures this against a random choice and against rules that cover the data.

    Args:
        model: A concept model.
        data: The training images. Any with a missing concept label may be chosen.
        n: How many to choose, if there are so many.
        out: A new .xlsx, .csv or .tsv file for the sheet. Once it is filled in, give it to
            `read_table` as `more_labels`.

    Returns:
        The sheet, the first choice first: `image`, `label`, a blank `roi` if the data has ROIs,
        and a column for each concept. It holds the labels that exist and none of the model's
        guesses, which would sway an expert.
    """
    if not isinstance(data, Dataset):
        raise InputError("suggest needs a dataset, to know which labels are missing.")
    check_count("The number of images", n)
    if out is not None and Path(out).expanduser().exists():
        raise InputError(f"{out} exists, and may hold an expert's work. Choose another name.")
    missing = data.concepts == MISSING
    if not missing.any():
        raise InputError("Every concept of these images is labelled, so none is left to suggest.")

    vectors, probabilities = _look(model, data)
    doubt = model.schema.entropies(probabilities).sum(axis=1)
    rows = choose(vectors, torch.as_tensor(doubt * missing.mean(axis=1)), missing.any(axis=1), n)
    sheet = _sheet(data.subset(rows), with_rois=bool(data.rois))
    if out is not None:
        write_spreadsheet(sheet, out)
    return sheet


@torch.no_grad()
def _look(model: Model, data: Dataset) -> tuple[Tensor, np.ndarray]:
    """Each image's pooled features (N, C) and its concepts' probabilities (N, T)."""
    method, vectors, probabilities = model.concept_method(), [], []
    for features in model.feature_maps(data, condensed=True):
        vectors.append(method.pool(features).cpu())
        probabilities.append(method.encode(features).probabilities.cpu())
    return torch.cat(vectors), torch.cat(probabilities).numpy()


def choose(vectors: Tensor, doubt: Tensor, open_: np.ndarray, n: int) -> list[int]:
    """Take the image of most doubt. Lower the doubt of those like it, and take the next."""
    unit, worth = F.normalize(vectors - vectors.mean(dim=0)), doubt.float().clone()
    left, chosen = torch.from_numpy(open_.copy()), []
    for _ in range(min(n, int(open_.sum()))):
        best = int(worth.masked_fill(~left, -1).argmax())
        worth *= 1 - (unit @ unit[best]).clamp(0, 1) ** 2
        left[best] = False
        chosen.append(best)
    return chosen


def _sheet(data: Dataset, with_rois: bool) -> pd.DataFrame:
    columns: dict[str, object] = {"image": list(data.ids)}
    columns["label"] = [data.classes[label] for label in data.labels]
    if with_rois:
        columns["roi"] = [None] * len(data)  # a blank leaves any that the table has
    own_titles = list(columns)
    for concept, codes in zip(data.schema, data.concepts.T, strict=True):
        title = column_title(concept.name, own_titles)
        columns[title] = pd.Categorical.from_codes(codes, pd.Index(concept.values or ["no", "yes"]))
    return pd.DataFrame(columns)
