"""Which images to label next."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from PIL import Image

from cbmlib._images.pixels import blanked
from cbmlib._storage.outputs import Output
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING, column_title
from cbmlib.data.splits import order_to_label
from cbmlib.errors import InputError, check_count
from cbmlib.workbench.tables.blind import blind_code, folder_of_copies
from cbmlib.workbench.tables.spreadsheet import SUFFIXES, as_spreadsheet

if TYPE_CHECKING:
    from cbmlib.model import Model


def suggest(
    model: "Model",
    data: Dataset,
    n: int = 20,
    out: str | Path | None = None,
    blind: bool = False,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Draw images to label next, at random, so that each class gets its share of the labels.

    Scores on such labels are fair. Chapter 10 measures what cleverer rules would gain.

    Args:
        model: A concept model. What it paints black is black in the copies of a blind sheet too.
        data: The training images. Any with a missing concept label may be chosen.
        n: How many to choose, if there are so many.
        out: An .xlsx, .csv or .tsv file for the sheet. Once it is filled in, give it to
            `read_table` as `more_labels`.
        blind: Keep the diagnosis from the expert. The sheet then has no class, has "?" for a label
            that exists, and names each image by a code, in the codes' order. The images are copied
            under those codes to a folder beside `out`: next-images beside next.xlsx.
        overwrite: Replace a sheet that has been filled in, or that names other images.

    Returns:
        The sheet, the first choice first: `image`, `label`, a blank `roi` if the data has ROIs,
        and a column for each concept. It holds the labels that exist and none of the model's
        guesses, which would sway an expert.
    """
    model.concept_method()
    if not isinstance(data, Dataset):
        raise InputError("suggest needs a dataset, to know which labels are missing.")
    return draw_sheet(data, n, out, blind, model.backbone.preprocessing.blank, overwrite)


def draw_sheet(
    data: Dataset,
    n: int,
    out: str | Path | None,
    blind: bool,
    blank: str,
    overwrite: bool,
    inputs: Sequence[str | Path] = (),
) -> pd.DataFrame:
    """`suggest`, with the setting `blank` in place of a model."""
    check_count("The number of images", n)
    waiting = (data.concepts == MISSING).any(axis=1)
    if not waiting.any():
        raise InputError("Every concept of these images is labelled, so none is left to suggest.")
    chosen = data.subset(order_to_label(data.labels, waiting)[:n])
    sheet = _sheet(chosen, with_rois=bool(data.rois))
    codes = list(map(blind_code, chosen.images, chosen.ids)) if blind or out else []
    sheet = _blinded(sheet, codes) if blind else sheet
    if out is None:
        return sheet
    output = Output.file(out, SUFFIXES, ["suggest", blind, codes], overwrite, inputs)
    if blind:
        copies = {  # in the codes' order, or the files' dates would show that of the draw
            f"{codes[row]}.png": _as_png(blanked(chosen.image(row), blank))
            for row in np.argsort(codes)
        }
        Output(folder_of_copies(output.path), list(copies), "copies", overwrite).write_all(copies)
    output.write(as_spreadsheet(sheet, output.path))
    return sheet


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


def _blinded(sheet: pd.DataFrame, codes: list[str]) -> pd.DataFrame:
    """A label could give the class away, so a "?" marks each cell that needs no answer."""
    blind = sheet.drop(columns="label").assign(image=codes)
    for title, labels in blind.select_dtypes("category").items():
        if labels.notna().any():
            marks = ["?" if known else None for known in labels.notna()]
            blind[title] = pd.Categorical(marks, labels.cat.categories.union(["?"], sort=False))
    return blind.sort_values("image", ignore_index=True)


def _as_png(pixels: np.ndarray) -> bytes:
    """Pixels alone, since a file's header may name the patient or the diagnosis."""
    Image.fromarray(pixels).save(content := io.BytesIO(), "png")
    return content.getvalue()
