"""Read the columns within which a model is scored, such as sex, age or scanner."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from cbmlib.errors import InputError
from cbmlib.workbench.tables.unlabeled import UnlabeledTable
from cbmlib.workbench.tables.vocabulary import BLANK_WORDS, as_number
from cbmlib.workbench.tables.words import few, normalise, spellings

NOT_GIVEN = "not given"
_MOST_GROUPS, _MOST_CODES = 30, 6  # more different numbers than that are measurements


def read_groups(table: UnlabeledTable, columns: Sequence[str]) -> pd.DataFrame:
    """Each image's group in each column. A measurement is cut into thirds."""
    groups = {}
    for name in columns:
        cells = table.column(name)
        if cells is None:
            raise InputError(
                f"There is no column {name!r} to group by. The table has "
                f"{few(map(repr, table.columns), 30)}."
            )
        groups[name] = _grouped(name, cells)
    return pd.DataFrame(groups, index=table.ids)


def _grouped(name: str, cells: list[str]) -> ExtensionArray:
    group_of = spellings(cell for cell in cells if normalise(cell) not in BLANK_WORDS)
    numbers = {word: number for word in group_of if (number := as_number(word)) is not None}
    if len(numbers) > _MOST_CODES:  # any word among them, such as ">89", stays a group of its own
        values = np.array([numbers[word] for word in map(normalise, cells) if word in numbers])
        edges = np.quantile(values, [1 / 3, 2 / 3])
        spans = pd.Series(values).groupby(edges.searchsorted(values)).agg(["min", "max"])
        titles = {third: f"{low:g} to {high:g}" for third, low, high in spans.itertuples()}
        group_of |= {word: titles[edges.searchsorted(n)] for word, n in numbers.items()}
    names = list(dict.fromkeys([*group_of.values(), NOT_GIVEN]))
    if len(names) > _MOST_GROUPS + 1:
        raise InputError(
            f"Column {name!r} has {len(names) - 1} different values, and at most {_MOST_GROUPS} "
            "can be groups. Add a column with fewer."
        )
    return pd.Categorical([group_of.get(normalise(cell), NOT_GIVEN) for cell in cells], names)
