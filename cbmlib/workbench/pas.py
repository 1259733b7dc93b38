"""PAS: placenta accreta spectrum ultrasound, from your own table in the HyperCBM paper's terms."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING, Concept, Schema
from cbmlib.errors import InputError
from cbmlib.workbench.tables.cells import Cells, read_cells
from cbmlib.workbench.tables.reader import read_table
from cbmlib.workbench.tables.vocabulary import count_words
from cbmlib.workbench.tables.words import few, normalise, normalise_name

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
    # The values are known here, so they need not be inferred from the few that a table shows.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The table has no concept")
        scans = read_table(tables[0], concepts=[])
    table = read_cells(tables[0], ["image", "label", *_SCHEMA.names], None, None)
    problems: list[str] = []
    codes = [_read_codes(table, concept, problems) for concept in _SCHEMA]
    if problems:
        raise InputError(f"{tables[0]} does not follow the PAS concept list: {few(problems, 30)}.")
    return replace(scans, concepts=np.column_stack(codes), schema=_SCHEMA, name="pas")


def _read_codes(table: Cells, concept: Concept, problems: list[str]) -> list[int]:
    names = [normalise_name(name) for name in table.names]
    if names.count(concept.name) != 1:
        problems.append(f"\n- give it one column {concept.name!r}, blank where not labelled")
        return []
    cells = table.columns[names.index(concept.name)]
    code_of = {_plain(value): code for code, value in enumerate(concept.values)}
    problems += [
        f"\n- {row_name}, column {concept.name!r}: {cell!r} is not one of {concept.values}"
        for cell, row_name in zip(cells, table.row_names, strict=True)
        if _plain(cell) not in code_of and count_words([cell])
    ]
    return [code_of.get(_plain(cell), MISSING) for cell in cells]


def _plain(value: str) -> str:
    return normalise(value).translate(_PLAIN_SIGNS)
