"""Columns such as age or scanner, by which a study groups its cases or predicts their class."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from cbmlib.errors import InputError
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.vocabulary import BLANK_WORDS, as_number
from cbmlib.workbench.tables.words import few, normalise, quote, spellings

NOT_GIVEN = "not given"
_MOST_GROUPS = 30
_MOST_CODES = 6  # more different numbers than that are measurements


def read_groups(table: Cells, columns: Sequence[str], study: Cells | None = None) -> pd.DataFrame:
    """Each image's group in each column. A measurement is cut into thirds, as in any `study`."""
    groups = {}
    for name in columns:
        cells = _cells(table, name, "to group by")
        group_of = _words(cells)
        values = _measurements(cells)
        if len(theirs := _measurements((study and study.column(name)) or [])):
            values = _numbers(cells)
        if len(values):  # any word among them, such as ">89", stays a group of its own
            edges = (theirs if len(theirs) else values).quantile([1 / 3, 2 / 3]).to_numpy()
            for _, third in values.groupby(edges.searchsorted(values.to_numpy())):
                group_of |= dict.fromkeys(third.index, f"{third.min():g} to {third.max():g}")
        groups[name] = _categories(name, cells, group_of)
    return pd.DataFrame(groups)


def read_covariates(table: Cells, columns: Sequence[str]) -> pd.DataFrame:
    """Each column as numbers, with NaN for a blank, if it is a measurement; else as categories."""
    covariates: dict[str, object] = {}
    for name in columns:
        cells = _cells(table, name, "to compare with")
        words = _words(cells)
        values = _measurements(cells)
        if len(words) < 2:
            raise InputError(f"Column {name!r} has fewer than two values. Drop that --covariate.")
        if values.empty:
            covariates[name] = _categories(name, cells, words)
            continue
        for cell, row_name in zip(cells, table.row_names, strict=True):
            if normalise(cell) in words and as_number(normalise(cell)) is None:
                raise InputError(
                    f"Column {name!r} holds measurements, but {quote(cell)} in {row_name} is no "
                    "number. Write a number there, or leave it blank."
                )
        covariates[name] = np.array([as_number(normalise(cell)) for cell in cells], dtype=float)
    return pd.DataFrame(covariates)


def by_case(variables: pd.DataFrame, units: Sequence[str] | None) -> pd.DataFrame:
    """Fill a view's blanks from the other views of its case."""
    if units is None or variables.empty:
        return variables
    given = variables.mask(variables.isin([NOT_GIVEN]))
    of_the_case = given.groupby(np.asarray(units), observed=True).transform("first")
    return variables.mask(given.isna() & of_the_case.notna(), of_the_case)


def _cells(table: Cells, name: str, purpose: str) -> list[str]:
    if (cells := table.column(name)) is None:
        titles = few(map(repr, table.names), 30)
        raise InputError(f"There is no column {name!r} {purpose}. The table has {titles}.")
    return cells


def _words(cells: list[str]) -> dict[str, str]:
    return spellings(cell for cell in cells if normalise(cell) not in BLANK_WORDS)


def _numbers(cells: list[str]) -> pd.Series:
    """The number in each cell that holds one, under the cell's normalised text."""
    words = list(map(normalise, cells))
    return pd.Series(map(as_number, words), words, dtype=float).dropna()


def _measurements(cells: list[str]) -> pd.Series:
    """Those numbers, unless they are so few that they must be codes."""
    numbers = _numbers(cells)
    return numbers if numbers.nunique() > _MOST_CODES else numbers[:0]


def _categories(name: str, cells: list[str], group_of: dict[str, str]) -> ExtensionArray:
    names = list(dict.fromkeys([*group_of.values(), NOT_GIVEN]))
    if len(names) > _MOST_GROUPS + 1:
        raise InputError(
            f"Column {name!r} has {len(names) - 1} different values, and at most {_MOST_GROUPS} "
            "can be groups. Add a column with fewer."
        )
    return pd.Categorical([group_of.get(normalise(cell), NOT_GIVEN) for cell in cells], names)
