"""PAS: placenta accreta spectrum ultrasound, from your own table in the HyperCBM paper's terms."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import Concept, Schema
from cbmlib.errors import InputError
from cbmlib.workbench.tables.cells import read_cells
from cbmlib.workbench.tables.codebook import Codebook, Column
from cbmlib.workbench.tables.reader import read_table
from cbmlib.workbench.tables.roi_column import ROI_TITLE, holds_rois
from cbmlib.workbench.tables.vocabulary import NOT_LABELLED
from cbmlib.workbench.tables.words import normalise, normalise_name

# Table 4 of the HyperCBM paper.
_SCHEMA = Schema(
    [
        Concept("placental location", ("normal location", "low-lying", "placenta previa")),
        Concept("placental thickness", ("< 30 mm", "30-50 mm", "> 50 mm")),
        Concept("retroplacental space", ("present", "absent", "none")),
        Concept("retroplacental myometrium", ("> 1 mm", "<= 1 mm", "absence")),
        Concept("bladder line", ("normal", "interrupted", "absence with bulge")),
        Concept("cervical morphology", ("normal", "incomplete", "disappeared")),
        Concept("retroplacental flow", ("none", "normal", "increased", "numerous/confluent")),
        Concept("global flow", ("none", "normal", "increased", "massive")),
        Concept("c-section history", ("none", "one", ">= 2")),
        Concept("cysts", ("none", "small", "numerous")),
        Concept("fluid", ("none", "small", "numerous")),
        Concept("vendor", ("GE", "Samsung", "Canon", "Mindray")),
    ]
)
_ROLES = ("image", "label", "patient", "split")
_PLAIN_SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "–": "-", " ": ""})


def load(folder: Path, download: bool) -> Dataset:
    """The table in the folder. Its authors have not released PAS, so nothing is downloaded."""
    tables = [path for kind in ("csv", "tsv", "xlsx") for path in folder.glob(f"pas.{kind}")]
    if len(tables) != 1:
        raise InputError(
            "PAS is private, so it cannot be downloaded. If you hold it, or scans like it, put "
            f"them in {folder} with exactly one table named pas.csv, pas.tsv or pas.xlsx. "
            f"Give it the columns image, label, {', '.join(_SCHEMA.names)}."
        )
    table = read_cells(tables[0], ["image", "label", *_SCHEMA.names])
    columns = [_column(concept, table.column(concept.name) or []) for concept in _SCHEMA]
    for title, cells in zip(table.names, table.columns, strict=True):
        name = normalise_name(title)
        has_role = name in _ROLES and any(cells) or name == ROI_TITLE and holds_rois(cells)
        if name not in _SCHEMA.names:
            columns.append(Column(title, name if has_role else "ignored"))
    codebook: Any = Codebook(columns, sorted(NOT_LABELLED))
    return replace(read_table(tables[0], codebook=codebook), name="pas")


def _column(concept: Concept, cells: list[str]) -> Column:
    """The paper's values, and the ways in which this table spells them."""
    values = {_plain(value): value for value in concept.values}
    synonyms = {cell: values[_plain(cell)] for cell in cells if _plain(cell) in values}
    return Column(concept.name, "concept", list(concept.values), synonyms)


def _plain(value: str) -> str:
    return normalise(value).translate(_PLAIN_SIGNS)
